#include "tests/support/cases/operands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace rowjit::cases {
namespace {

constexpr std::int64_t kUnwritten = 0x5a5a5a5a;

std::int64_t unwritten_integer(DType dtype) {
  return dtype == DType::boolean ? kUnwritten & 0xff : kUnwritten;
}

bool has_data_shape(const Problem& problem, const Operand& operand) {
  return operand.span == Span::element && operand.shape == problem.shape();
}

Dims strides_in(const Placement& placement, const Problem& problem, const Operand& operand) {
  if (placement.strides.contains(operand.name)) return placement.strides[operand.name];
  if (placement.data_strides.size() > 0 && has_data_shape(problem, operand))
    return placement.data_strides;
  const bool follows =
      operand.span == Span::element || placement.order == Order::scattered || problem.is_keyed();
  return strides_of(operand.shape,
                    placement.orders.get(operand.name, follows ? placement.order : Order::dense));
}

/// Whether the operands of the data's shape are all dense along one row axis, and not along the
/// columns, and no rows are summed for each column.
bool suits_strided_layout(const Problem& problem, const Call& call) {
  const bool trailing = problem.table().reduces == ir::Reduces::kTrailingAxes;
  if (!trailing && problem.table().reduces != ir::Reduces::kOneAxis) return false;
  const auto is_sum = [](const Operand& own) { return own.is_output && own.span == Span::column; };
  if (std::ranges::any_of(problem.operands, is_sum)) return false;
  const auto all_step = [&](int axis, std::int64_t stride) {
    return std::ranges::all_of(problem.operands, [&](const Operand& operand) {
      return !has_data_shape(problem, operand) ||
             call.tensors[operand.name].strides()[axis] == stride;
    });
  };
  const Dims& shape = problem.shape();
  bool dense_rows = false;
  bool dense_columns = true;
  std::int64_t cols = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (axis == problem.axis() || (axis > problem.axis() && trailing)) {
      dense_columns &= shape[axis] == 1 || all_step(axis, cols);
      cols *= shape[axis];
    } else {
      dense_rows |= all_step(axis, 1);
    }
  }
  return dense_rows && !dense_columns;
}

bool holds(const Tensor& tensor, const Problem& problem, const Operand& input) {
  if (input.is_option) return same_bits(read(tensor), Values{problem.number(input.name)});
  return is_float(input.dtype) ? same_bits(read(tensor), input.values)
                               : read_integers(tensor) == input.integers;
}

}  // namespace

Dims strides_of(const Dims& shape, Order order) {
  const int rank = shape.size();
  Dims strides = shape;
  std::int64_t step = order == Order::scattered ? 2 : 1;
  for (int turn = 0; turn < rank; ++turn) {
    int axis = order == Order::transposed ? turn : rank - 1 - turn;
    if (order == Order::channels_last && axis > 0) axis = turn == 0 ? 1 : axis + 1;
    strides[axis] = axis == 0 && order >= Order::scattered ? -step : step;
    step *= std::max<std::int64_t>(shape[axis], 1);
    if (order == Order::scattered || order == Order::padded ||
        (order == Order::gapped && turn == 0))
      step += 3;
  }
  return strides;
}

Operands::Operands(const Problem& problem, const Placement& placement, const Allocate& allocate)
    : call_{problem.op(), problem.options} {
  slots_.reserve(problem.operands.size());
  std::vector<Slot*> replaceable;
  std::size_t turn = placement.in_place - 1;
  for (const Operand& operand : problem.operands) {
    Slot& slot = slots_.emplace_back(Slot{operand.name, operand.is_output, operand.is_written()});
    const bool is_full = has_data_shape(problem, operand) && is_float(operand.dtype);
    if (is_full && !operand.is_output) replaceable.push_back(&slot);
    if (is_full && operand.is_output && placement.in_place > 0) {
      Slot& input = *replaceable[turn++ % replaceable.size()];
      const Tensor& view = input.array->tensor();
      if (size_of(view.dtype()) == size_of(operand.dtype)) {
        call_.tensors[operand.name] =
            Tensor(view.data(), operand.dtype, view.shape(), view.strides(), view.device());
        input.is_replaced = true;
        continue;
      }
    }
    const Dims strides = strides_in(placement, problem, operand);
    const std::int64_t shift = placement.shifts.get(operand.name, placement.shift);
    slot.array = allocate ? allocate(operand, strides, shift)
                          : Array(operand.dtype, operand.shape, strides, placement.edge, shift);
    const Tensor& view = slot.array->tensor();
    call_.tensors[operand.name] = operand.is_written()
                                      ? view
                                      : Tensor(static_cast<const void*>(view.data()), view.dtype(),
                                               view.shape(), view.strides(), view.device());
    // Guarded memory starts as poison.
    if (allocate || !operand.is_output || !is_float(operand.dtype)) load(problem, operand.name);
  }
  strided_order_ = is_gpu(current_device()) && suits_strided_layout(problem, call_);
}

void Operands::load(const Problem& problem) const {
  for (const Slot& slot : slots_) {
    if (slot.array) load(problem, slot.name);
  }
}

void Operands::load(const Problem& problem, std::string_view name) const {
  const Operand& operand = problem.at(name);
  const Tensor& tensor = call_.tensors[name];
  const auto size = static_cast<std::size_t>(element_count(tensor.shape()));
  if (operand.is_option) return write(tensor, Values(size, problem.number(name)));
  if (operand.is_output) {
    return write_integers(tensor, Integers(size, is_float(operand.dtype) ? -1 : kUnwritten));
  }
  is_float(operand.dtype) ? write(tensor, operand.values)
                          : write_integers(tensor, operand.integers);
}

Results Operands::results() const {
  Results results;
  results.strided_order = strided_order_;
  for (const Slot& slot : slots_) {
    if (!slot.is_written) continue;
    const Tensor& tensor = call_.tensors[slot.name];
    if (is_float(tensor.dtype())) {
      results[slot.name] = read(tensor);
    } else {
      const Integers& integers = results.integers[slot.name] = read_integers(tensor);
      results[slot.name].assign(integers.begin(), integers.end());
    }
  }
  return results;
}

std::string Operands::damage(const Problem& problem, bool failed) const {
  for (const Slot& slot : slots_) {
    if (!slot.array) continue;
    if (!slot.array->gaps_intact())
      return fmt::format("a write fell beside the elements of {}", slot.name);
    if (slot.is_output || (!failed && (slot.is_written || slot.is_replaced))) continue;
    if (!holds(slot.array->tensor(), problem, problem.at(slot.name)))
      return fmt::format("the input {} changed", slot.name);
  }
  return {};
}

bool Operands::replaces_input(std::string_view output) const {
  return !std::ranges::find(slots_, output, &Slot::name)->array;
}

bool Operands::unwritten() const {
  return std::ranges::all_of(slots_, [](const Slot& slot) {
    if (!slot.is_output || !slot.array) return true;
    const Tensor& tensor = slot.array->tensor();
    const std::int64_t first = is_float(tensor.dtype()) ? -1 : unwritten_integer(tensor.dtype());
    return std::ranges::all_of(read_integers(tensor), [&](auto bits) { return bits == first; });
  });
}

std::string Operands::describe() const {
  std::string text;
  for (const auto& [name, tensor] : call_.tensors)
    text += fmt::format("{} at {}, strides {}\n", name, tensor.data(), to_string(tensor.strides()));
  return text;
}

}  // namespace rowjit::cases
