#include "tests/support/family_call.hpp"

#include <stdexcept>

namespace rowjit::test {
namespace {

[[gnu::noinline]] void take(Tensor& field, const FamilyCall& call, std::string_view name) {
  if (const auto found = call.tensors.find(name); found != call.tensors.end())
    field = found->second;
}

/// Copies into `Args` the fields that it has.
template <class Args>
[[gnu::noinline]] Args to_args(const FamilyCall& call) {
  Args args;
  // clang-format off
#define TENSOR(name) if constexpr (requires { args.name; }) take(args.name, call, #name)
#define OPTION(name) if constexpr (requires { args.name; }) args.name = call.options.name
  TENSOR(x); TENSOR(residual); TENSOR(weight); TENSOR(bias); TENSOR(y); TENSOR(sum); TENSOR(mean);
  TENSOR(rstd); TENSOR(dy); TENSOR(dsum); TENSOR(dx); TENSOR(dweight); TENSOR(dbias); TENSOR(mask);
  TENSOR(lengths); TENSOR(logits); TENSOR(target); TENSOR(loss); TENSOR(loss_sum);
  TENSOR(weight_sum); TENSOR(count); TENSOR(top1_hits); TENSOR(topk_hits); TENSOR(grad);
  TENSOR(dloss); TENSOR(dlogits); TENSOR(hits);
  OPTION(axis); OPTION(eps); OPTION(weight_offset); OPTION(round_before_weight); OPTION(groups);
  OPTION(scale); OPTION(causal); OPTION(ignore_index); OPTION(label_smoothing); OPTION(reduction);
  OPTION(k); OPTION(grad_scale);
#undef TENSOR
#undef OPTION
  // clang-format on
  if constexpr (requires { args.top_k; }) {
    args.top_k = call.options.k;
    if (call.tensors.contains("grad_scale")) args.grad_scale = call.tensors.at("grad_scale");
  }
  return args;
}

/// Calls `visit` with the library's function for `op`.
template <class Visit>
auto with_function(std::string_view op, Visit visit) {
  if (op == "rms_norm") return visit(rms_norm);
  if (op == "rms_norm_backward") return visit(rms_norm_backward);
  if (op == "add_layer_norm") return visit(add_layer_norm);
  if (op == "add_layer_norm_backward") return visit(add_layer_norm_backward);
  if (op == "add_rms_norm") return visit(add_rms_norm);
  if (op == "add_rms_norm_backward") return visit(add_rms_norm_backward);
  if (op == "group_norm") return visit(group_norm);
  if (op == "group_norm_backward") return visit(group_norm_backward);
  if (op == "l2_normalize") return visit(l2_normalize);
  if (op == "l2_normalize_backward") return visit(l2_normalize_backward);
  if (op == "softmax") return visit(softmax);
  if (op == "softmax_backward") return visit(softmax_backward);
  if (op == "log_softmax") return visit(log_softmax);
  if (op == "log_softmax_backward") return visit(log_softmax_backward);
  if (op == "cross_entropy") return visit(cross_entropy);
  if (op == "cross_entropy_backward") return visit(cross_entropy_backward);
  if (op == "in_top_k") return visit(in_top_k);
  throw std::logic_error("no op is called " + std::string(op));
}

template <class Args>
using Function = void (*)(const Args&, const Exec&);

}  // namespace

void run(const FamilyCall& call, const Exec& exec) {
  with_function(call.op,
                [&]<class Args>(Function<Args> function) { function(to_args<Args>(call), exec); });
}

std::size_t workspace_bytes_of(const FamilyCall& call, const Exec& exec) {
  return with_function(call.op, [&]<class Args>(Function<Args>) {
    return workspace_bytes(to_args<Args>(call), exec);
  });
}

PreparedFamilyOp prepare_op(const FamilyCall& call, const Exec& exec) {
  return with_function(call.op, [&]<class Args>(Function<Args>) -> PreparedFamilyOp {
    return [prepared = prepare(to_args<Args>(call), exec)](const FamilyCall* other,
                                                           const Exec& where) {
      if (other == nullptr) return prepared(where);
      prepared(to_args<Args>(*other), where);
    };
  });
}

}  // namespace rowjit::test
