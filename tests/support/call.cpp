#include "tests/support/call.hpp"

namespace rowjit::test {
namespace {

using enum Arg;

struct Signature {
  const char* name;
  std::vector<Arg> inputs;
  std::vector<Arg> outputs;
};

const std::array<Signature, kOps.size()> kSignatures = {{
    {"layer_norm", {x, weight, bias}, {y, mean, rstd}},
    {"layer_norm_backward", {dy, x, mean, rstd, weight}, {dx, dweight, dbias}},
    {"rms_norm", {x, weight}, {y, rstd}},
    {"rms_norm_backward", {dy, x, rstd, weight}, {dx, dweight}},
    {"softmax", {x}, {y}},
    {"softmax_backward", {dy, y}, {dx}},
    {"log_softmax", {x}, {y}},
    {"log_softmax_backward", {dy, y}, {dx}},
}};

const Signature& signature_of(Op op) { return kSignatures[static_cast<std::size_t>(op)]; }

/// Copies into `Args` the fields that it has.
template <class Args>
Args to_args(const Call& call) {
  Args args;
  if constexpr (requires { args.x; }) args.x = call.tensors[x];
  if constexpr (requires { args.weight; }) args.weight = call.tensors[weight];
  if constexpr (requires { args.bias; }) args.bias = call.tensors[bias];
  if constexpr (requires { args.y; }) args.y = call.tensors[y];
  if constexpr (requires { args.mean; }) args.mean = call.tensors[mean];
  if constexpr (requires { args.rstd; }) args.rstd = call.tensors[rstd];
  if constexpr (requires { args.dy; }) args.dy = call.tensors[dy];
  if constexpr (requires { args.dx; }) args.dx = call.tensors[dx];
  if constexpr (requires { args.dweight; }) args.dweight = call.tensors[dweight];
  if constexpr (requires { args.dbias; }) args.dbias = call.tensors[dbias];
  if constexpr (requires { args.eps; }) args.eps = call.eps;
  args.axis = call.axis;
  return args;
}

/// Calls `visit` with the library's function for `op`.
template <class Visit>
void with_function(Op op, Visit visit) {
  switch (op) {
    case Op::layer_norm:
      return visit(layer_norm);
    case Op::layer_norm_backward:
      return visit(layer_norm_backward);
    case Op::rms_norm:
      return visit(rms_norm);
    case Op::rms_norm_backward:
      return visit(rms_norm_backward);
    case Op::softmax:
      return visit(softmax);
    case Op::softmax_backward:
      return visit(softmax_backward);
    case Op::log_softmax:
      return visit(log_softmax);
    case Op::log_softmax_backward:
      return visit(log_softmax_backward);
  }
}

template <class Args>
using Function = void (*)(const Args&, const Exec&);

}  // namespace

const char* name_of(Op op) { return signature_of(op).name; }

const char* name_of(Arg arg) {
  static constexpr std::array kNames = {"x",    "weight", "bias", "y",       "mean",
                                        "rstd", "dy",     "dx",   "dweight", "dbias"};
  return kNames[static_cast<std::size_t>(arg)];
}

std::span<const Arg> inputs_of(Op op) { return signature_of(op).inputs; }
std::span<const Arg> outputs_of(Op op) { return signature_of(op).outputs; }

std::vector<Arg> args_of(Op op) {
  std::vector<Arg> args = signature_of(op).inputs;
  for (const Arg arg : outputs_of(op)) args.push_back(arg);
  return args;
}

bool is_norm(Op op) { return op <= Op::rms_norm_backward; }
bool is_backward(Op op) { return inputs_of(op).front() == dy; }
bool is_per_row(Arg arg) { return arg == mean || arg == rstd; }
bool is_per_column(Arg arg) {
  return arg == weight || arg == bias || arg == dweight || arg == dbias;
}
bool has_full_shape(Arg arg) { return !is_per_row(arg) && !is_per_column(arg); }

void run(const Call& call, const Exec& exec) {
  with_function(call.op,
                [&]<class Args>(Function<Args> function) { function(to_args<Args>(call), exec); });
}

std::size_t workspace_bytes_of(const Call& call, const Exec& exec) {
  std::size_t bytes = 0;
  with_function(call.op, [&]<class Args>(Function<Args>) {
    bytes = workspace_bytes(to_args<Args>(call), exec);
  });
  return bytes;
}

PreparedOp::PreparedOp(const Call& call, const Exec& exec) {
  with_function(call.op, [&]<class Args>(Function<Args>) {
    run_ = [prepared = prepare(to_args<Args>(call), exec)](const Call* other, const Exec& where) {
      if (other == nullptr) return prepared(where);
      prepared(to_args<Args>(*other), where);
    };
  });
}

void PreparedOp::operator()(const Exec& exec) const { run_(nullptr, exec); }
void PreparedOp::operator()(const Call& call, const Exec& exec) const { run_(&call, exec); }

}  // namespace rowjit::test
