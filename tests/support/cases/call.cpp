#include "tests/support/cases/call.hpp"

#include "tests/support/cases/op_cases.hpp"

namespace rowjit::cases {

BoundCall bind(const Call& call) { return cases_of(call.op).function.bind(call); }

void run(const Call& call, const Exec& exec) { cases_of(call.op).function.run(call, exec); }

std::size_t workspace_bytes_of(const Call& call, const Exec& exec) {
  return cases_of(call.op).function.workspace_bytes(call, exec);
}

PreparedOp::PreparedOp(const Call& call, const Exec& exec)
    : run_(cases_of(call.op).function.prepare(call, exec)) {}

}  // namespace rowjit::cases
