#include "ir/interpret/rank_interpreter.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/elements.hpp"

namespace rowjit::ir {
namespace {

template <class Float>
void spread_row(const RankBinding& binding, const RankBinding::Row& row) {
  const std::int64_t cols = binding.cols, step = binding.x.step;
  if (step == sizeof(Float)) {
    std::memset(row.x, 0, cols * step);
  } else {
    for (std::int64_t column = 0; column < cols; ++column)
      std::memset(row.x + column * step, 0, sizeof(Float));
  }
  for (std::int64_t rank = 0; rank < binding.k; ++rank) {
    std::int64_t column = 0;
    std::memcpy(&column, row.indices + rank * binding.indices.step, sizeof column);
    if (column < 0 || column >= cols) continue;
    Float value = 0, sum = 0;
    std::memcpy(&value, row.values + rank * binding.values.step, sizeof value);
    std::memcpy(&sum, row.x + column * step, sizeof sum);
    sum += value;
    std::memcpy(row.x + column * step, &sum, sizeof sum);
  }
}

}  // namespace

RankBinding::RankBinding(const Ranking& ranking, const Binding& binding)
    : k(static_cast<std::int64_t>(ranking.k.opcode == Opcode::kScalar
                                      ? binding.scalars[ranking.k.index]
                                      : ranking.k.number)),
      element_bytes(size_of(ranking.dtype)) {
  const std::array operands = {ranking.x, ranking.values, ranking.indices};
  const std::array views = {&x, &values, &indices};
  const auto stride = [&](int i, int d) {
    const std::int64_t bytes = views[i] == &indices ? 8 : element_bytes;
    return operands[i] < 0 ? 0 : binding.operands[operands[i]].strides[d] * bytes;
  };
  std::array<int, kMaxDimensions> order = {};
  int count = 0;
  for (int d = binding.rank - 1; d >= 0; --d) {
    if (binding.has(kPerColumn, d)) {
      cols = binding.extents[d];
      for (int i = 0; i < 3; ++i) views[i]->step = stride(i, d);
    } else if (binding.extents[d] != 1) {
      int place = count++;
      for (; place > 0 && std::abs(stride(0, order[place - 1])) > std::abs(stride(0, d)); --place)
        order[place] = order[place - 1];
      order[place] = d;
    }
  }
  for (const int d : std::span(order).first(count)) {
    add_axis(rank, extents, binding.extents[d], [&](auto set_stride) {
      for (int i = 0; i < 3; ++i) set_stride(views[i]->strides, stride(i, d));
    });
    rows *= binding.extents[d];
  }
  for (int i = 0; i < 3; ++i) {
    if (operands[i] >= 0) views[i]->data = binding.operands[operands[i]].data;
  }
  if (cols == 1) x.step = element_bytes;
}

RankBinding::Row RankBinding::row(std::int64_t number) const {
  Row found = {x.data, values.data, indices.data};
  for (int axis = 0; number > 0; ++axis) {
    const std::int64_t outer = axis + 1 < rank ? number / extents[axis] : 0;
    const std::int64_t position = number - outer * extents[axis];
    found.x += position * x.strides[axis];
    found.values += position * values.strides[axis];
    found.indices += position * indices.strides[axis];
    number = outer;
  }
  return found;
}

void spread_rows(const RankBinding& binding, std::int64_t begin, std::int64_t end) {
  for (std::int64_t number = begin; number < end && binding.cols > 0; ++number) {
    binding.element_bytes == 4 ? spread_row<float>(binding, binding.row(number))
                               : spread_row<double>(binding, binding.row(number));
  }
}

void interpret(const Ranking& ranking, const RankBinding& binding) {
  if (ranking.spreads) return spread_rows(binding, 0, binding.rows);
  if (binding.rows == 0 || binding.k == 0) return;
  struct Element {
    double value;
    std::int64_t column;
  };
  const auto comes_first = [&](const Element& a, const Element& b) {
    return ranking.prefers(a.value, b.value) ||
           (!ranking.prefers(b.value, a.value) && a.column < b.column);
  };
  std::vector<Element> elements(binding.cols);
  for (std::int64_t number = 0; number < binding.rows; ++number) {
    const auto [x, values, indices] = binding.row(number);
    for (std::int64_t column = 0; column < binding.cols; ++column)
      elements[column] = {load_element(ranking.dtype, x + column * binding.x.step), column};
    std::partial_sort(elements.begin(), elements.begin() + binding.k, elements.end(), comes_first);
    for (std::int64_t rank = 0; rank < binding.k; ++rank) {
      const std::int64_t column = elements[rank].column;
      if (indices != nullptr)
        store_integer(DType::i64, indices + rank * binding.indices.step, column);
      if (values == nullptr) continue;
      std::memcpy(values + rank * binding.values.step, x + column * binding.x.step,
                  binding.element_bytes);
    }
  }
}

}  // namespace rowjit::ir
