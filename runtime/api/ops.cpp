// The public ops: each argument struct, in the order of its op's parameters.
#include <rowjit/ir.hpp>
#include <rowjit/ops.hpp>
#include <rowjit/prepared.hpp>

#include "runtime/api/prepared_call.hpp"
#include "runtime/api/program.hpp"
#include "runtime/kernels/run.hpp"

namespace rowjit {
namespace {

using runtime::by_value;
using runtime::Call;
using runtime::call_of;

const Tensor* given(const std::optional<std::int64_t>& integer) {
  return by_value(integer.has_value());
}
double number(const std::optional<std::int64_t>& integer) {
  return integer ? static_cast<double>(*integer) : ir::kNoDefault;
}

Call call_of(const LayerNormArgs& a) {
  return {&ir::kLayerNorm, {&a.x, &a.weight, &a.bias, &a.y, &a.mean, &a.rstd}, {a.eps}, a.axis};
}
Call call_of(const LayerNormBackwardArgs& a) {
  return {&ir::kLayerNormBackward,
          {&a.dy, &a.x, &a.mean, &a.rstd, &a.weight, &a.dx, &a.dweight, &a.dbias},
          {},
          a.axis};
}
Call call_of(const AddLayerNormArgs& a) {
  return {&ir::kAddLayerNorm,
          {&a.x, &a.residual, &a.weight, &a.bias, &a.y, &a.sum, &a.mean, &a.rstd},
          {a.eps},
          a.axis};
}
Call call_of(const AddLayerNormBackwardArgs& a) {
  return {&ir::kAddLayerNormBackward,
          {&a.dy, &a.dsum, &a.sum, &a.mean, &a.rstd, &a.weight, &a.dx, &a.dweight, &a.dbias},
          {},
          a.axis};
}
Call call_of(const RmsNormArgs& a) {
  return {&ir::kRmsNorm,
          {&a.x, &a.weight, by_value(a.weight_offset != 0), by_value(a.round_before_weight), &a.y,
           &a.rstd},
          {a.eps, a.weight_offset},
          a.axis};
}
Call call_of(const RmsNormBackwardArgs& a) {
  return {&ir::kRmsNormBackward,
          {&a.dy, &a.x, &a.rstd, &a.weight, by_value(a.weight_offset != 0), &a.dx, &a.dweight},
          {a.weight_offset},
          a.axis};
}
Call call_of(const AddRmsNormArgs& a) {
  return {&ir::kAddRmsNorm,
          {&a.x, &a.residual, &a.weight, by_value(a.weight_offset != 0),
           by_value(a.round_before_weight), &a.y, &a.sum, &a.rstd},
          {a.eps, a.weight_offset},
          a.axis};
}
Call call_of(const AddRmsNormBackwardArgs& a) {
  return {&ir::kAddRmsNormBackward,
          {&a.dy, &a.dsum, &a.sum, &a.rstd, &a.weight, by_value(a.weight_offset != 0), &a.dx,
           &a.dweight},
          {a.weight_offset},
          a.axis};
}
Call call_of(const GroupNormArgs& a) {
  return {&ir::kGroupNorm,
          {&a.x, &a.weight, &a.bias, &a.y, &a.mean, &a.rstd},
          {number(a.groups), a.eps},
          0};
}
Call call_of(const GroupNormBackwardArgs& a) {
  return {&ir::kGroupNormBackward,
          {&a.dy, &a.x, &a.mean, &a.rstd, &a.weight, &a.dx, &a.dweight, &a.dbias},
          {number(a.groups)},
          0};
}
Call call_of(const L2NormalizeArgs& a) {
  return {&ir::kL2Normalize, {&a.x, &a.y}, {a.eps}, a.axis};
}
Call call_of(const L2NormalizeBackwardArgs& a) {
  return {&ir::kL2NormalizeBackward, {&a.dy, &a.x, &a.dx}, {a.eps}, a.axis};
}

template <class Args>
Call forward_call(const ir::Op& op, const Args& a) {
  return {&op,
          {&a.x, by_value(a.scale != 1), &a.bias, &a.mask, &a.lengths, by_value(a.causal), &a.y},
          {a.scale},
          a.axis};
}
template <class Args>
Call backward_call(const ir::Op& op, const Args& a) {
  return {&op,
          {&a.dy, &a.y, by_value(a.scale != 1), &a.mask, &a.lengths, by_value(a.causal), &a.dx},
          {a.scale},
          a.axis};
}
Call call_of(const SoftmaxArgs& a) { return forward_call(ir::kSoftmax, a); }
Call call_of(const SoftmaxBackwardArgs& a) { return backward_call(ir::kSoftmaxBackward, a); }
Call call_of(const LogSoftmaxArgs& a) { return forward_call(ir::kLogSoftmax, a); }
Call call_of(const LogSoftmaxBackwardArgs& a) { return backward_call(ir::kLogSoftmaxBackward, a); }

Call call_of(const CrossEntropyArgs& a) {
  return {
      &ir::kCrossEntropy,
      {&a.logits, &a.target, &a.weight, &a.grad_scale.tensor(), by_value(a.label_smoothing != 0),
       runtime::chosen(ir::kCrossEntropy, static_cast<int>(a.reduction)), given(a.top_k), &a.loss,
       &a.loss_sum, &a.weight_sum, &a.count, &a.top1_hits, &a.topk_hits, &a.grad},
      {number(a.ignore_index), a.label_smoothing, number(a.top_k), a.grad_scale.number()},
      a.axis};
}
Call call_of(const CrossEntropyBackwardArgs& a) {
  return {&ir::kCrossEntropyBackward,
          {&a.dloss, &a.logits, &a.target, &a.weight, by_value(a.label_smoothing != 0),
           runtime::chosen(ir::kCrossEntropyBackward, static_cast<int>(a.reduction)), &a.dlogits},
          {number(a.ignore_index), a.label_smoothing},
          a.axis};
}
Call call_of(const TopKArgs& a) {
  return {&ir::kTopK,
          {&a.x, runtime::chosen(ir::kTopK, a.largest ? 0 : 1), &a.values, &a.indices},
          {number(a.k)},
          a.axis};
}
Call call_of(const ArgmaxArgs& a) { return {&ir::kArgmax, {&a.x, &a.indices}, {}, a.axis}; }
Call call_of(const InTopKArgs& a) {
  return {&ir::kInTopK, {&a.x, &a.target, &a.hits}, {number(a.k)}, a.axis};
}

Call call_of(const UniqueArgs& a) {
  return {&ir::kUnique,
          {&a.keys, given(a.key_bound), by_value(a.sorted), &a.values, &a.inverse, &a.counts,
           &a.first, &a.count},
          {},
          0,
          {a.key_bound.value_or(0)}};
}
Call call_of(const SegmentSumArgs& a) {
  return {&ir::kSegmentSum,
          {&a.rows, &a.ids, given(a.segments), &a.sums},
          {},
          0,
          {a.segments.value_or(0)}};
}
Call call_of(const DedupSumArgs& a) {
  return {&ir::kDedupSum,
          {&a.keys, &a.rows, given(a.key_bound), given(a.padding_idx), &a.unique_keys, &a.sums,
           &a.count},
          {},
          0,
          {a.key_bound.value_or(0), a.padding_idx.value_or(0)}};
}
Call call_of(const SparseSgdArgs& a) {
  return {&ir::kSparseSgd,
          {&a.table, &a.keys, &a.grads, &a.lr.tensor(), given(a.padding_idx)},
          {a.lr.number()},
          0,
          {a.padding_idx.value_or(0)}};
}
Call call_of(const SparseAdagradArgs& a) {
  return {&ir::kSparseAdagrad,
          {&a.table, &a.state, &a.keys, &a.grads, &a.lr.tensor(), given(a.padding_idx)},
          {a.lr.number(), a.eps},
          0,
          {a.padding_idx.value_or(0)}};
}
Call call_of(const SparseAdamArgs& a) {
  return {&ir::kSparseAdam,
          {&a.table, &a.m, &a.v, &a.keys, &a.grads, &a.step.tensor(), &a.lr.tensor(),
           given(a.padding_idx)},
          {a.step.number(), a.lr.number(), a.betas[0], a.betas[1], a.eps},
          0,
          {a.padding_idx.value_or(0)}};
}

}  // namespace

void check(void* stream) { runtime::cuda::check_stream(stream); }

template <class Args>
Prepared<Args> prepare(const Args& args, const Exec& exec) {
  return Prepared<Args>(std::make_shared<const detail::PreparedCall>(call_of(args), exec));
}

template <class Args>
std::size_t workspace_bytes(const Args& args, const Exec& exec) {
  return runtime::workspace_bytes(call_of(args), exec);
}

template <class Args>
void Prepared<Args>::operator()(const Exec& exec) const {
  call_->run(exec);
}

template <class Args>
void Prepared<Args>::operator()(const Args& args, const Exec& exec) const {
  call_->run(call_of(args), exec);
}

// NOLINTBEGIN(bugprone-macro-parentheses): Args is a type
#define ROWJIT_DEFINE_OP(name, Args)                                                   \
  void name(const Args& args, const Exec& exec) { runtime::run(call_of(args), exec); } \
  template class Prepared<Args>;                                                       \
  template Prepared<Args> prepare(const Args&, const Exec&);                           \
  template std::size_t workspace_bytes(const Args&, const Exec&)
// NOLINTEND(bugprone-macro-parentheses)

ROWJIT_DEFINE_OP(layer_norm, LayerNormArgs);
ROWJIT_DEFINE_OP(layer_norm_backward, LayerNormBackwardArgs);
ROWJIT_DEFINE_OP(rms_norm, RmsNormArgs);
ROWJIT_DEFINE_OP(rms_norm_backward, RmsNormBackwardArgs);
ROWJIT_DEFINE_OP(add_layer_norm, AddLayerNormArgs);
ROWJIT_DEFINE_OP(add_layer_norm_backward, AddLayerNormBackwardArgs);
ROWJIT_DEFINE_OP(add_rms_norm, AddRmsNormArgs);
ROWJIT_DEFINE_OP(add_rms_norm_backward, AddRmsNormBackwardArgs);
ROWJIT_DEFINE_OP(group_norm, GroupNormArgs);
ROWJIT_DEFINE_OP(group_norm_backward, GroupNormBackwardArgs);
ROWJIT_DEFINE_OP(l2_normalize, L2NormalizeArgs);
ROWJIT_DEFINE_OP(l2_normalize_backward, L2NormalizeBackwardArgs);
ROWJIT_DEFINE_OP(softmax, SoftmaxArgs);
ROWJIT_DEFINE_OP(softmax_backward, SoftmaxBackwardArgs);
ROWJIT_DEFINE_OP(log_softmax, LogSoftmaxArgs);
ROWJIT_DEFINE_OP(log_softmax_backward, LogSoftmaxBackwardArgs);
ROWJIT_DEFINE_OP(cross_entropy, CrossEntropyArgs);
ROWJIT_DEFINE_OP(cross_entropy_backward, CrossEntropyBackwardArgs);
ROWJIT_DEFINE_OP(top_k, TopKArgs);
ROWJIT_DEFINE_OP(argmax, ArgmaxArgs);
ROWJIT_DEFINE_OP(in_top_k, InTopKArgs);
ROWJIT_DEFINE_OP(unique, UniqueArgs);
ROWJIT_DEFINE_OP(segment_sum, SegmentSumArgs);
ROWJIT_DEFINE_OP(dedup_sum, DedupSumArgs);
ROWJIT_DEFINE_OP(sparse_sgd, SparseSgdArgs);
ROWJIT_DEFINE_OP(sparse_adagrad, SparseAdagradArgs);
ROWJIT_DEFINE_OP(sparse_adam, SparseAdamArgs);
ROWJIT_DEFINE_OP(run, ProgramArgs);

}  // namespace rowjit
