// The one list of the built-in ops.
#pragma once

#include <rowjit/ops.hpp>
#include <span>

#include "ir/ops/op.hpp"

/// Calls OP(public function, its struct of arguments, the Op) for each.
#define ROWJIT_FOR_EACH_OP(OP)                                                 \
  OP(layer_norm, LayerNormArgs, kLayerNorm)                                    \
  OP(layer_norm_backward, LayerNormBackwardArgs, kLayerNormBackward)           \
  OP(rms_norm, RmsNormArgs, kRmsNorm)                                          \
  OP(rms_norm_backward, RmsNormBackwardArgs, kRmsNormBackward)                 \
  OP(add_layer_norm, AddLayerNormArgs, kAddLayerNorm)                          \
  OP(add_layer_norm_backward, AddLayerNormBackwardArgs, kAddLayerNormBackward) \
  OP(add_rms_norm, AddRmsNormArgs, kAddRmsNorm)                                \
  OP(add_rms_norm_backward, AddRmsNormBackwardArgs, kAddRmsNormBackward)       \
  OP(group_norm, GroupNormArgs, kGroupNorm)                                    \
  OP(group_norm_backward, GroupNormBackwardArgs, kGroupNormBackward)           \
  OP(l2_normalize, L2NormalizeArgs, kL2Normalize)                              \
  OP(l2_normalize_backward, L2NormalizeBackwardArgs, kL2NormalizeBackward)     \
  OP(softmax, SoftmaxArgs, kSoftmax)                                           \
  OP(softmax_backward, SoftmaxBackwardArgs, kSoftmaxBackward)                  \
  OP(log_softmax, LogSoftmaxArgs, kLogSoftmax)                                 \
  OP(log_softmax_backward, LogSoftmaxBackwardArgs, kLogSoftmaxBackward)        \
  OP(cross_entropy, CrossEntropyArgs, kCrossEntropy)                           \
  OP(cross_entropy_backward, CrossEntropyBackwardArgs, kCrossEntropyBackward)  \
  OP(top_k, TopKArgs, kTopK)                                                   \
  OP(argmax, ArgmaxArgs, kArgmax)                                              \
  OP(in_top_k, InTopKArgs, kInTopK)                                            \
  OP(sample, SampleArgs, kSample)                                              \
  OP(unique, UniqueArgs, kUnique)                                              \
  OP(segment_sum, SegmentSumArgs, kSegmentSum)                                 \
  OP(dedup_sum, DedupSumArgs, kDedupSum)                                       \
  OP(sparse_sgd, SparseSgdArgs, kSparseSgd)                                    \
  OP(sparse_adagrad, SparseAdagradArgs, kSparseAdagrad)                        \
  OP(sparse_adam, SparseAdamArgs, kSparseAdam)

namespace rowjit::ir {

/// An Op with its public struct. table.hpp makes one.
template <class Args>
struct BuiltInOp : Op {
  void (*read)(const Args& args, Arguments& arguments);  ///< The result points into `args`.
  Args (*args_of)(const Arguments& arguments);
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): Args is a type
#define ROWJIT_DECLARE_OP(function, Args, op) extern const BuiltInOp<Args> op;
ROWJIT_FOR_EACH_OP(ROWJIT_DECLARE_OP)
#undef ROWJIT_DECLARE_OP

/// A step of the gradient of top_k. It has a name in manifests, but no function.
extern const Op kSpread;

inline std::span<const Op* const> all_ops() {
#define ROWJIT_OP_ADDRESS(function, Args, op) &(op),
  static constexpr auto kOps = std::to_array<const Op*>({ROWJIT_FOR_EACH_OP(ROWJIT_OP_ADDRESS)});
#undef ROWJIT_OP_ADDRESS
  return kOps;
}

}  // namespace rowjit::ir
