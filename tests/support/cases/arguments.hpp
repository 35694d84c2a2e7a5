// Fills the argument structs of <rowjit/ops.hpp> by the names of their fields. It does not use the
// library's tables, so a table that ties a name to the wrong field fails the tests.
#pragma once

#include <rowjit/ops.hpp>
#include <rowjit/prepared.hpp>

#include "tests/support/cases/call.hpp"

namespace rowjit::cases {

// Each leaves the field as it is unless the call has that name.
void take(Tensor& field, const Call& call, std::string_view name);
void take(Scalar& field, const Call& call, std::string_view name);
void take(double& field, const Call& call, std::string_view name);
void take(int& field, const Call& call, std::string_view name);
void take(bool& field, const Call& call, std::string_view name);
void take(std::int64_t& field, const Call& call, std::string_view name);
void take(std::optional<std::int64_t>& field, const Call& call, std::string_view name);
void take(Reduction& field, const Call& call, std::string_view name);
void take(std::array<double, 2>& betas, const Call& call, std::string_view name);

template <class Args>
[[gnu::noinline]] Args to_args(const Call& call) {
  Args args;
  // clang-format off
#define FIELD(name) if constexpr (requires { args.name; }) take(args.name, call, #name)
  FIELD(x); FIELD(residual); FIELD(weight); FIELD(bias); FIELD(y); FIELD(sum); FIELD(mean);
  FIELD(rstd); FIELD(dy); FIELD(dsum); FIELD(dx); FIELD(dweight); FIELD(dbias); FIELD(axis);
  FIELD(eps); FIELD(weight_offset); FIELD(round_before_weight); FIELD(groups);

  FIELD(mask); FIELD(lengths); FIELD(scale); FIELD(causal);

  FIELD(logits); FIELD(target); FIELD(loss); FIELD(loss_sum); FIELD(weight_sum); FIELD(count);
  FIELD(top1_hits); FIELD(topk_hits); FIELD(grad); FIELD(dloss); FIELD(dlogits); FIELD(top_k);
  FIELD(ignore_index); FIELD(label_smoothing); FIELD(reduction); FIELD(grad_scale);

  FIELD(values); FIELD(indices); FIELD(hits); FIELD(k); FIELD(largest);

  FIELD(uniform); FIELD(token); FIELD(logprob); FIELD(temperature); FIELD(top_p); FIELD(min_p);

  FIELD(keys); FIELD(ids); FIELD(rows); FIELD(grads); FIELD(table); FIELD(state); FIELD(m);
  FIELD(v); FIELD(sums); FIELD(unique_keys); FIELD(inverse); FIELD(counts); FIELD(first);
  FIELD(key_bound); FIELD(padding_idx); FIELD(segments); FIELD(sorted); FIELD(step); FIELD(lr);
  FIELD(betas); FIELD(offsets); FIELD(weights);
#undef FIELD
  // clang-format on
  return args;
}

template <class Args>
Args args_of_function(void (*)(const Args&, const Exec&));

template <auto kFunction>
PublicFunction public_function() {
  using Args = decltype(args_of_function(kFunction));
  return {
      [](const Call& call, const Exec& exec) { kFunction(to_args<Args>(call), exec); },
      [](const Call& call) -> BoundCall {
        return [args = to_args<Args>(call)](const Exec& exec) { kFunction(args, exec); };
      },
      [](const Call& call, const Exec& exec) { return workspace_bytes(to_args<Args>(call), exec); },
      [](const Call& call, const Exec& exec) -> PreparedOp::Run {
        return [prepared = prepare(to_args<Args>(call), exec)](const Call* other, const Exec& at) {
          other == nullptr ? prepared(at) : prepared(to_args<Args>(*other), at);
        };
      }};
}

}  // namespace rowjit::cases
