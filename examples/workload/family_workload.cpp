#include "workload/family_workload.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <string_view>
#include <utility>

#include "workload/reference.hpp"

namespace workload {
namespace {

using rowjit::DType;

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
constexpr std::string_view kWithNames[] = {
    "",        " channels-last", " bias", " mask",      " shared mask",
    " causal", " lengths",       " grad", " grad hits", " saved"};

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
      addend(DType::f32, problem.has_addend() ? problem.elements() : 1, 11, false),
      mask(DType::boolean, problem.with == With::mask ? problem.elements() : problem.cols, 12,
           false),
      per_row(DType::i64, problem.rows, 13, false),
      sum(DType::f32, problem.has_addend() ? problem.elements() : 1, 14, false),
      indices(DType::i64, problem.rows * std::max<std::int64_t>(problem.k, 2), 15, false) {
  const std::span<float> x = plain->x.as<float>();
  addend.as<float>()[0] = 1;
  if (problem.has_addend()) std::ranges::reverse_copy(x, addend.as<float>().begin());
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
  return [run = bind({}).run, exec = rowjit::Exec{.context = &context}] { run(exec); };
}

}  // namespace workload
