// The ops that do more than a plain norm or softmax, in f32, on the buffers of the plain one.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "workload/arguments.hpp"

namespace workload {

enum class FamilyOp {
  add_layer_norm,
  add_layer_norm_backward,
  add_rms_norm,
  add_rms_norm_backward,
  derived_layer_norm_backward,  ///< What rowjit::grad makes of a user's layer norm.
  group_norm,
  group_norm_backward,
  l2_normalize,
  l2_normalize_backward,
  softmax,
  softmax_backward,
  log_softmax,
  cross_entropy,
  cross_entropy_backward,
  top_k,
  argmax,
  in_top_k,
};

enum class With {
  nothing,
  channels_last,
  bias,  ///< Of the shape of x; likewise `mask`, which drops a quarter at random.
  mask,
  shared_mask,  ///< One for all rows.
  causal,       ///< As many queries as keys.
  lengths,      ///< Every row keeps its first quarter.
  grad,
  metrics,  ///< And the gradient.
  saved,    ///< The statistics of the forward op are not computed again.
};

inline constexpr std::int64_t kGroups = 32;

struct FamilyCase {
  FamilyOp op = FamilyOp::softmax;
  std::int64_t rows = 1;
  std::int64_t cols = 1;
  With with = With::nothing;
  std::int64_t k = 0;  ///< A group norm has so many channels: it is of [rows, k, cols].
  Data data = Data::normal;

  [[nodiscard]] bool is_group_norm() const {
    return op == FamilyOp::group_norm || op == FamilyOp::group_norm_backward;
  }
  [[nodiscard]] bool has_addend() const {
    return op <= FamilyOp::add_rms_norm_backward || with == With::bias;
  }
  /// The norm or softmax that is nearest to it, with as many elements.
  [[nodiscard]] Case plain() const;
  [[nodiscard]] std::int64_t elements() const { return plain().elements(); }
};

/// Such as "top_k 64x50257 k=50 sorted".
std::string name_of(const FamilyCase& problem);

/// An op with its arguments.
struct BoundOp {
  std::function<void(const rowjit::Exec&)> run;
  std::function<std::size_t(const rowjit::Exec&)> workspace_bytes;
};

/// Its functions are as those of Workload.
struct FamilyWorkload {
  /// `shared`, if given, is of the same plain case.
  explicit FamilyWorkload(const FamilyCase& case_to_fill, std::shared_ptr<Workload> shared = {});

  [[nodiscard]] BoundOp bind(const Placement& placement) const;
  [[nodiscard]] Work call(const rowjit::Context& context) const;
  [[nodiscard]] Work copy() const { return plain->copy(); }
  double error_of(const Work& work);
  [[nodiscard]] double tolerance() const { return plain->tolerance(); }

  /// Whether the softmax keeps that element.
  [[nodiscard]] bool keeps(std::int64_t row, std::int64_t col) const;
  /// Where an element of a row of the plain case lies, which for a group norm is a group.
  [[nodiscard]] std::int64_t offset_of(std::int64_t row, std::int64_t col) const;

  FamilyCase problem;
  std::shared_ptr<Workload> plain;
  Array addend;   ///< The residual, `dsum`, the bias of a softmax, or a `dloss` of 1.
  Array mask;     ///< Boolean.
  Array per_row;  ///< i64: lengths or targets.
  // Outputs, beside those of `plain`.
  Array sum;      ///< Or the loss.
  Array indices;  ///< i64. Or the two counts of hits, or a boolean for each row.
};

}  // namespace workload
