// What a call of an op with steps needs, as far as its dtypes decide that.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <vector>

#include "ir/user/op.hpp"
#include "runtime/kernels/descriptor.hpp"

namespace rowjit::runtime {

class StepNeeds {
 public:
  using Operands = std::bitset<ir::kMaxOperands>;

  /// `apart` has the operands whose strides keep them from standing in for a temporary. With
  /// `in_f64`, floats pass between the steps in f64.
  StepNeeds(const ir::Op& op, const ir::Signature& signature, Operands apart, bool in_f64);

  [[nodiscard]] DType dtype(int temporary) const { return dtypes_[temporary]; }
  /// Whether its operand takes its place.
  [[nodiscard]] bool is_replaced(int temporary) const { return replaced_[temporary]; }
  [[nodiscard]] bool has_memory(int temporary) const {
    return needed_[temporary] && !replaced_[temporary];
  }

  /// The op of a step, and the place of each of its tensors.
  struct Form {
    const ir::Op* op;
    std::array<ir::Place, ir::kMaxOperands> places;
    ir::Signature signature;  ///< Without the outputs that nothing needs.
  };
  /// Nothing if no output is left.
  [[nodiscard]] std::optional<Form> form_of(const ir::Step& step) const;

 private:
  [[nodiscard]] std::optional<DType> dtype_at(ir::Place place, bool output) const;

  const ir::Op& op_;
  ir::Signature signature_;
  std::array<DType, ir::kMaxTemporaries> dtypes_ = {};
  std::bitset<ir::kMaxTemporaries> replaced_, needed_;
  Operands filled_;  // The outputs that take a temporary's place.
};

struct StepKernel {
  Descriptor descriptor;
  bool has_any_strides;  ///< Whatever those of the call are.
};

/// The kernels behind a descriptor of an op with steps, in order. Where k is an option, a step
/// along the ranks has all the lengths that k may be.
std::vector<StepKernel> step_kernels(const Descriptor& whole, bool on_gpu);
/// The same with k at its default, or else at 1.
std::vector<Descriptor> typical_step_kernels(const Descriptor& whole, bool on_gpu);

}  // namespace rowjit::runtime
