// The public function of each op, and its prepared calls.
#include <rowjit/ir.hpp>
#include <rowjit/ops.hpp>
#include <rowjit/prepared.hpp>

#include "runtime/api/prepared_call.hpp"
#include "runtime/api/program.hpp"
#include "runtime/cuda/backend.hpp"
#include "runtime/kernels/run.hpp"

namespace rowjit {
namespace {

using runtime::call_of;

// NOLINTBEGIN(bugprone-macro-parentheses): Args is a type
#define ROWJIT_DEFINE_CALL_OF(function, Args, op_name) \
  runtime::Call call_of(const Args& args) {            \
    runtime::Call call;                                \
    call.op = &ir::op_name;                            \
    ir::op_name.read(args, call);                      \
    return call;                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)
ROWJIT_FOR_EACH_OP(ROWJIT_DEFINE_CALL_OF)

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
#define ROWJIT_DEFINE_OP(name, Args, op_name)                                          \
  void name(const Args& args, const Exec& exec) { runtime::run(call_of(args), exec); } \
  template class Prepared<Args>;                                                       \
  template Prepared<Args> prepare(const Args&, const Exec&);                           \
  template std::size_t workspace_bytes(const Args&, const Exec&);
// NOLINTEND(bugprone-macro-parentheses)

ROWJIT_FOR_EACH_OP(ROWJIT_DEFINE_OP)
ROWJIT_DEFINE_OP(run, ProgramArgs, )

}  // namespace rowjit
