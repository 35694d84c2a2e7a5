#include "tests/support/keyed_call.hpp"

namespace rowjit::test {
namespace {

using enum Part;

/// Copies into `Args` the fields that it has.
template <class Args>
Args to_args(const KeyedCall& call) {
  const auto& [op, tensors, options] = call;
  const auto scalar = [&](Part part, double number) {
    return call.tensors[part].defined() ? Scalar(call.tensors[part]) : Scalar(number);
  };
  Args args;
  if constexpr (requires { args.keys; }) args.keys = tensors[keys];
  if constexpr (requires { args.ids; }) args.ids = tensors[keys];
  if constexpr (requires { args.rows; }) args.rows = tensors[rows];
  if constexpr (requires { args.grads; }) args.grads = tensors[rows];
  if constexpr (requires { args.table; }) args.table = tensors[table];
  if constexpr (requires { args.m; }) args.m = tensors[m];
  if constexpr (requires { args.v; }) args.v = tensors[v];
  if constexpr (requires { args.state; }) args.state = tensors[v];
  if constexpr (requires { args.sums; }) args.sums = tensors[sums];
  if constexpr (requires { args.values; }) args.values = tensors[values];
  if constexpr (requires { args.unique_keys; }) args.unique_keys = tensors[values];
  if constexpr (requires { args.inverse; }) args.inverse = tensors[inverse];
  if constexpr (requires { args.counts; }) args.counts = tensors[counts];
  if constexpr (requires { args.first; }) args.first = tensors[first];
  if constexpr (requires { args.count; }) args.count = tensors[count];
  if constexpr (requires { args.step; }) args.step = scalar(step, options.step);
  if constexpr (requires { args.lr; }) args.lr = scalar(lr, options.lr);
  if constexpr (requires { args.key_bound; }) args.key_bound = options.key_bound;
  if constexpr (requires { args.padding_idx; }) args.padding_idx = options.padding_idx;
  if constexpr (requires { args.segments; }) args.segments = options.segments;
  if constexpr (requires { args.sorted; }) args.sorted = options.sorted;
  if constexpr (requires { args.eps; }) args.eps = options.eps;
  if constexpr (requires { args.betas; }) args.betas = options.betas;
  return args;
}

/// Calls `visit` with the library's function for `op`.
template <class Visit>
void with_function(KeyedOp op, Visit visit) {
  switch (op) {
    case KeyedOp::unique:
      return visit(rowjit::unique);
    case KeyedOp::segment_sum:
      return visit(segment_sum);
    case KeyedOp::dedup_sum:
      return visit(dedup_sum);
    case KeyedOp::sgd:
      return visit(sparse_sgd);
    case KeyedOp::adagrad:
      return visit(sparse_adagrad);
    case KeyedOp::adam:
      return visit(sparse_adam);
  }
}

template <class Args>
using Function = void (*)(const Args&, const Exec&);

}  // namespace

const char* name_of(KeyedOp op) {
  static constexpr std::array kNames = {"unique",     "segment_sum",    "dedup_sum",
                                        "sparse_sgd", "sparse_adagrad", "sparse_adam"};
  return kNames[static_cast<std::size_t>(op)];
}

const char* name_of(Part part) {
  static constexpr std::array kNames = {"keys", "rows",   "step",    "lr",     "table", "m",    "v",
                                        "sums", "values", "inverse", "counts", "first", "count"};
  return kNames[static_cast<std::size_t>(part)];
}

void run(const KeyedCall& call, const Exec& exec) {
  with_function(call.op,
                [&]<class Args>(Function<Args> function) { function(to_args<Args>(call), exec); });
}

std::size_t workspace_bytes_of(const KeyedCall& call, const Exec& exec) {
  std::size_t bytes = 0;
  with_function(call.op, [&]<class Args>(Function<Args>) {
    bytes = workspace_bytes(to_args<Args>(call), exec);
  });
  return bytes;
}

PreparedKeyedOp::PreparedKeyedOp(const KeyedCall& call, const Exec& exec) {
  with_function(call.op, [&]<class Args>(Function<Args>) {
    run_ = [prepared = prepare(to_args<Args>(call), exec)](const KeyedCall* other,
                                                           const Exec& where) {
      if (other == nullptr) return prepared(where);
      prepared(to_args<Args>(*other), where);
    };
  });
}

}  // namespace rowjit::test
