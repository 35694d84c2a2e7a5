// The public ops: each argument struct, in the order of its op's parameters.
#include <rowjit/ops.hpp>
#include <rowjit/prepared.hpp>

#include "runtime/dispatch.hpp"
#include "runtime/keyed/call.hpp"
#include "runtime/prepared_call.hpp"

namespace rowjit {
namespace {

using runtime::Call;

Call call_of(const LayerNormArgs& a) {
  return {&ir::kLayerNorm, {&a.x, &a.weight, &a.bias, &a.y, &a.mean, &a.rstd}, {a.eps}, a.axis};
}
Call call_of(const LayerNormBackwardArgs& a) {
  return {&ir::kLayerNormBackward,
          {&a.dy, &a.x, &a.mean, &a.rstd, &a.weight, &a.dx, &a.dweight, &a.dbias},
          {},
          a.axis};
}
Call call_of(const RmsNormArgs& a) {
  return {&ir::kRmsNorm, {&a.x, &a.weight, &a.y, &a.rstd}, {a.eps}, a.axis};
}
Call call_of(const RmsNormBackwardArgs& a) {
  return {&ir::kRmsNormBackward, {&a.dy, &a.x, &a.rstd, &a.weight, &a.dx, &a.dweight}, {}, a.axis};
}
Call call_of(const SoftmaxArgs& a) { return {&ir::kSoftmax, {&a.x, &a.y}, {}, a.axis}; }
Call call_of(const SoftmaxBackwardArgs& a) {
  return {&ir::kSoftmaxBackward, {&a.dy, &a.y, &a.dx}, {}, a.axis};
}
Call call_of(const LogSoftmaxArgs& a) { return {&ir::kLogSoftmax, {&a.x, &a.y}, {}, a.axis}; }
Call call_of(const LogSoftmaxBackwardArgs& a) {
  return {&ir::kLogSoftmaxBackward, {&a.dy, &a.y, &a.dx}, {}, a.axis};
}

using runtime::keyed::by_value;

const Tensor* given(const std::optional<std::int64_t>& integer) {
  return by_value(integer.has_value());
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
ROWJIT_DEFINE_OP(softmax, SoftmaxArgs);
ROWJIT_DEFINE_OP(softmax_backward, SoftmaxBackwardArgs);
ROWJIT_DEFINE_OP(log_softmax, LogSoftmaxArgs);
ROWJIT_DEFINE_OP(log_softmax_backward, LogSoftmaxBackwardArgs);
ROWJIT_DEFINE_OP(unique, UniqueArgs);
ROWJIT_DEFINE_OP(segment_sum, SegmentSumArgs);
ROWJIT_DEFINE_OP(dedup_sum, DedupSumArgs);
ROWJIT_DEFINE_OP(sparse_sgd, SparseSgdArgs);
ROWJIT_DEFINE_OP(sparse_adagrad, SparseAdagradArgs);
ROWJIT_DEFINE_OP(sparse_adam, SparseAdamArgs);

}  // namespace rowjit
