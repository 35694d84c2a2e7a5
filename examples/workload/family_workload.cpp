#include "workload/family_workload.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <rowjit/ops.hpp>
#include <string_view>
#include <utility>

#include "workload/reference.hpp"

namespace workload {
namespace {

using rowjit::DType;
using rowjit::Tensor;

/// The name and the plain op of each FamilyOp.
constexpr std::pair<std::string_view, Op> kFamily[] = {
    {"add_layer_norm", Op::layer_norm},
    {"add_layer_norm_backward", Op::layer_norm_backward},
    {"add_rms_norm", Op::rms_norm},
    {"add_rms_norm_backward", Op::rms_norm_backward},
    {"derived layer_norm_backward", Op::layer_norm_backward},
    {"group_norm", Op::layer_norm},
    {"group_norm_backward", Op::layer_norm_backward},
    {"l2_normalize", Op::rms_norm},
    {"l2_normalize_backward", Op::rms_norm_backward},
    {"softmax", Op::softmax},
    {"softmax_backward", Op::softmax_backward},
    {"log_softmax", Op::log_softmax},
    {"cross_entropy", Op::softmax},
    {"cross_entropy_backward", Op::softmax},
    {"top_k", Op::softmax},
    {"argmax", Op::softmax},
    {"in_top_k", Op::softmax},
};
constexpr std::string_view kWithNames[] = {"",         " channels-last", " bias",
                                           " mask",    " shared mask",   " causal",
                                           " lengths", " grad",          " grad hits"};

bool has_addend(const FamilyCase& problem) {
  return problem.op <= FamilyOp::add_rms_norm_backward || problem.with == With::bias;
}

/// Half are among the largest of their rows, so that hits and misses both occur.
void choose_targets(FamilyWorkload& work, std::mt19937& generator) {
  const std::int64_t cols = work.problem.cols;
  for (std::int64_t row = 0; row < work.problem.rows; ++row) {
    auto values = work.plain->x.as<float>().subspan(row * cols, cols);
    values = values.first(row % 2 == 0 ? 1 + generator() % cols : 1);
    work.per_row.as<std::int64_t>()[row] = std::ranges::max_element(values) - values.begin();
  }
}

void save_group_statistics(FamilyWorkload& work) {
  Workload& plain = *work.plain;
  Row x(plain.problem.cols);
  for (std::int64_t row = 0; row < plain.problem.rows; ++row) {
    for (std::int64_t col = 0; col < std::ssize(x); ++col) {
      x[col] = plain.x.as<float>()[work.offset_of(row, col)];
    }
    const Statistics stats = statistics_of(Op::layer_norm, x);
    plain.mean.write(row, 1, {&stats.mean, 1});
    plain.rstd.write(row, 1, {&stats.rstd, 1});
    plain.variance.write(row, 1, {&stats.variance, 1});
  }
}

Tensor view(const Array& array, const rowjit::Dims& shape, const rowjit::Dims& strides = {}) {
  return {array.data(), DType::f32, shape, strides};
}

template <class Args>
Work bind(void (*op)(const Args&, const rowjit::Exec&), const Args& args,
          const rowjit::Context& context) {
  return [op, args, exec = rowjit::Exec{.context = &context}] { op(args, exec); };
}

Work group_norm_call(const FamilyWorkload& work, const rowjit::Context& context) {
  const auto& [op, rows, cols, with, channels, data] = work.problem;
  const Workload& plain = *work.plain;
  const rowjit::Dims shape = {rows, channels, cols};
  const rowjit::Dims strides =
      with == With::channels_last ? rowjit::Dims{channels * cols, 1, channels} : rowjit::Dims{};
  const Tensor x = view(plain.x, shape, strides);
  const Tensor result = view(plain.result, shape, strides);
  const Tensor weight = view(plain.weight, {channels});
  if (op == FamilyOp::group_norm) {
    return bind(rowjit::group_norm,
                {x, weight, view(plain.bias, {channels}), result, {}, {}, kGroups, kEps}, context);
  }
  return bind(rowjit::group_norm_backward,
              {view(plain.dy, shape, strides), x, view(plain.mean, {rows, kGroups}),
               view(plain.rstd, {rows, kGroups}), weight, result, view(plain.dweight, {channels}),
               view(plain.dbias, {channels}), kGroups},
              context);
}

Work softmax_call(const FamilyWorkload& work, const rowjit::Context& context) {
  const auto& [op, rows, cols, with, k, data] = work.problem;
  const bool causal = with == With::causal;
  const rowjit::Dims shape =
      causal ? rowjit::Dims{rows / cols, cols, cols} : rowjit::Dims{rows, cols};
  const Tensor x = view(work.plain->x, shape);
  const Tensor result = view(work.plain->result, shape);
  Tensor bias, mask, lengths;
  if (with == With::bias) bias = view(work.addend, shape);
  if (with == With::mask) mask = {work.mask.data(), DType::boolean, shape};
  if (with == With::shared_mask) mask = {work.mask.data(), DType::boolean, {cols}};
  if (with == With::lengths) lengths = {work.per_row.data(), DType::i64, {rows, 1}};
  if (op == FamilyOp::softmax) {
    return bind(rowjit::softmax, {x, result, -1, 1, bias, mask, lengths, causal}, context);
  }
  if (op == FamilyOp::log_softmax) {
    return bind(rowjit::log_softmax, {x, result, -1, 1, bias, mask, lengths, causal}, context);
  }
  return bind(rowjit::softmax_backward,
              {view(work.plain->dy, shape), x, result, -1, 1, mask, lengths, causal}, context);
}

}  // namespace

Case FamilyCase::plain() const {
  const Op nearest = kFamily[static_cast<std::size_t>(op)].second;
  if (is_group_norm()) return {nearest, rows * kGroups, k / kGroups * cols};
  return {.op = nearest, .rows = rows, .cols = cols, .data = data};
}

std::string name_of(const FamilyCase& problem) {
  const auto& [op, rows, cols, with, k, data] = problem;
  const bool grouped = problem.is_group_norm();
  return fmt::format("{} {}x{}{}{}{}{}", kFamily[static_cast<std::size_t>(op)].first, rows,
                     grouped ? fmt::format("{}x", k) : "", cols,
                     kWithNames[static_cast<std::size_t>(with)],
                     k > 0 && !grouped ? fmt::format(" k={}", k) : "",
                     data == Data::normal ? "" : " " + name_of(data));
}

FamilyWorkload::FamilyWorkload(const FamilyCase& case_to_fill, std::shared_ptr<Workload> shared)
    : problem(case_to_fill),
      plain(shared ? std::move(shared) : std::make_shared<Workload>(problem.plain())),
      addend(DType::f32, has_addend(problem) ? problem.elements() : 0, 11, false),
      mask(DType::boolean, problem.with == With::mask ? problem.elements() : problem.cols, 12,
           false),
      per_row(DType::i64, problem.rows, 13, false),
      sum(DType::f32, has_addend(problem) ? problem.elements() : 1, 14, false),
      indices(DType::i64, problem.rows * std::max<std::int64_t>(problem.k, 2), 15, false) {
  const std::span<float> x = plain->x.as<float>();
  if (has_addend(problem)) std::ranges::reverse_copy(x, addend.as<float>().begin());
  std::mt19937 generator(1);
  std::ranges::generate(mask.as<bool>(), [&] { return generator() % 4 != 0; });
  std::ranges::fill(per_row.as<std::int64_t>(), problem.cols / 4);
  if (problem.op >= FamilyOp::cross_entropy) choose_targets(*this, generator);
  if (problem.op == FamilyOp::group_norm_backward) save_group_statistics(*this);
  if (problem.op != FamilyOp::softmax_backward) return;
  for (std::int64_t i = 0; i < std::ssize(x); ++i) {
    if (!keeps(i / problem.cols, i % problem.cols)) x[i] = 0;
  }
}

bool FamilyWorkload::keeps(std::int64_t row, std::int64_t col) const {
  if (problem.with == With::mask) return mask.as<bool>()[row * problem.cols + col];
  if (problem.with == With::shared_mask) return mask.as<bool>()[col];
  if (problem.with == With::lengths) return col < per_row.as<std::int64_t>()[row];
  return problem.with != With::causal || col <= row % problem.cols;
}

std::int64_t FamilyWorkload::offset_of(std::int64_t row, std::int64_t col) const {
  if (problem.with != With::channels_last) return row * plain->problem.cols + col;
  const std::int64_t channel = row % kGroups * (problem.k / kGroups) + col / problem.cols;
  return (row / kGroups * problem.cols + col % problem.cols) * problem.k + channel;
}

Work FamilyWorkload::call(const rowjit::Context& context) const {
  const auto& [op, rows, cols, with, k, data] = problem;
  const rowjit::Dims shape = {rows, cols};
  const Tensor x = view(plain->x, shape), dy = view(plain->dy, shape);
  const Tensor result = view(plain->result, shape), added = view(addend, shape);
  const Tensor weight = view(plain->weight, {cols}), bias = view(plain->bias, {cols});
  const Tensor dweight = view(plain->dweight, {cols}), dbias = view(plain->dbias, {cols});
  const Tensor mean = view(plain->mean, {rows, 1}), rstd = view(plain->rstd, {rows, 1});
  const Tensor target(per_row.data(), DType::i64, {rows});
  std::int64_t* const integers = indices.as<std::int64_t>().data();
  switch (op) {
    case FamilyOp::add_layer_norm:
      return bind(rowjit::add_layer_norm,
                  {x, added, weight, bias, result, view(sum, shape), {}, {}, kEps}, context);
    case FamilyOp::add_layer_norm_backward:
      return bind(rowjit::add_layer_norm_backward,
                  {dy, added, x, mean, rstd, weight, result, dweight, dbias}, context);
    case FamilyOp::add_rms_norm:
      return bind(rowjit::add_rms_norm, {x, added, weight, result, view(sum, shape), {}, kEps},
                  context);
    case FamilyOp::add_rms_norm_backward:
      return bind(rowjit::add_rms_norm_backward, {dy, added, x, rstd, weight, result, dweight},
                  context);
    case FamilyOp::derived_layer_norm_backward:
      return plain->call(context);  // DERIVED
    case FamilyOp::group_norm:
    case FamilyOp::group_norm_backward:
      return group_norm_call(*this, context);
    case FamilyOp::l2_normalize:
      return bind(rowjit::l2_normalize, {x, result}, context);
    case FamilyOp::l2_normalize_backward:
      return bind(rowjit::l2_normalize_backward, {dy, x, result}, context);
    case FamilyOp::cross_entropy: {
      rowjit::CrossEntropyArgs args = {.logits = x, .target = target, .loss = view(sum, {})};
      if (with != With::nothing) args.grad = result;
      if (with == With::metrics) {
        args.top1_hits = {integers, {}};
        args.topk_hits = {integers + 1, {}};
        args.top_k = k;
      }
      return bind(rowjit::cross_entropy, args, context);
    }
    case FamilyOp::cross_entropy_backward: {
      static constexpr float kDloss = 1;
      return bind(rowjit::cross_entropy_backward, {Tensor(&kDloss, {}), x, target, {}, result},
                  context);
    }
    case FamilyOp::top_k:
      return bind(rowjit::top_k, {x, view(plain->result, {rows, k}), {integers, {rows, k}}, k},
                  context);
    case FamilyOp::argmax:
      return bind(rowjit::argmax, {x, {integers, {rows}}}, context);
    case FamilyOp::in_top_k:
      return bind(rowjit::in_top_k, {x, target, {indices.data(), DType::boolean, {rows}}, k},
                  context);
    default:
      return softmax_call(*this, context);
  }
}

}  // namespace workload
