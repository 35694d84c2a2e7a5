// What check.hpp has, for the ops that group keys. These functions assert, so they are for the main
// thread.
#pragma once

#include "tests/support/check.hpp"
#include "tests/support/keyed_operands.hpp"
#include "tests/support/keyed_reference.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_KEYED_OP_IN(op, list) \
  for (const ::rowjit::test::KeyedOp op : list) DYNAMIC_SECTION(name_of(op))
// NOLINTEND(bugprone-macro-parentheses)
#define FOR_EACH_KEYED_OP(op) FOR_EACH_KEYED_OP_IN(op, ::rowjit::test::kKeyedOps)

namespace rowjit::test {

/// Also throws what a GPU finds wrong with the data.
void run_and_wait(const KeyedCall& call, const Exec& exec);

/// Runs `problem` in guarded memory. Requires that nothing is written but the results, and that
/// generated code did the work if the context and the dtypes allow it.
KeyedResults solve(const KeyedProblem& problem, const Context& context,
                   const Placement& placement = {});
/// The same, and requires that the results agree with the reference.
KeyedResults solve_and_check(const KeyedProblem& problem, const Context& context,
                             const Placement& placement = {});
void check_same_bits(const KeyedProblem& problem, const KeyedResults& expected,
                     const Context& context, const Placement& placement = {});

/// For operands that something else has run on.
void check_results(const KeyedProblem& problem, const KeyedOperands& operands);

/// Requires ErrorCode::invalid_data, from the call on the CPU and once from check() on a GPU, and
/// that every table is as it was. So must the sums be, but on a GPU NaN. Gives the message.
std::string data_error_of(const KeyedProblem& problem, const Context& context,
                          const Placement& placement = {});

}  // namespace rowjit::test
