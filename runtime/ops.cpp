// The public ops: each argument struct, in the order of its op's parameters.
#include <rowjit/ops.hpp>
#include <rowjit/prepared.hpp>

#include "runtime/dispatch.hpp"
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

}  // namespace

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

}  // namespace rowjit
