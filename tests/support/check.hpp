// What most tests need. A typical one reads:
//
//   FOR_EACH_BACKEND(backend) FOR_EACH_OP(op) {
//     const Problem problem(op, {19, 100}, DType::bf16);
//     const Results results = solve_and_check(problem, backend.context());
//     check_same_bits(problem, results, backend.context(Specialize::always));
//   }
//
// These functions assert, so they are for the main thread.
#pragma once

#include <functional>
#include <string>

#include "tests/support/backend.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/compare.hpp"
#include "tests/support/operands.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_OP_IN(op, list) \
  for (const ::rowjit::test::Op op : list) DYNAMIC_SECTION(name_of(op))
// NOLINTEND(bugprone-macro-parentheses)
#define FOR_EACH_OP(op) FOR_EACH_OP_IN(op, ::rowjit::test::kOps)

/// For the functions of compare.hpp: fails with the difference that they describe.
#define REQUIRE_NO_DIFFERENCE(...) REQUIRE((__VA_ARGS__) == std::string())

namespace rowjit::test {

/// Runs `problem` in guarded memory. Requires that nothing but the outputs is written, and that
/// generated code did the work if the context and the dtype allow it.
Results solve(const Problem& problem, const Context& context, const Arrangement& arrangement = {});

/// The same, and requires that the results agree with the reference formulas.
Results solve_and_check(const Problem& problem, const Context& context,
                        const Arrangement& arrangement = {});

/// Solves `problem` another way, and requires the bits of `expected`. If only one of the two ways
/// is a GPU's strided layout, it requires the formulas instead, and the same bits at another
/// alignment.
Results check_same_bits(const Problem& problem, const Results& expected, const Context& context,
                        const Arrangement& arrangement = {});

/// For a problem of rank 2: checks it against the formulas, then requires the same bits from an
/// exact kernel, in place, transposed and scattered. It calls `inspect` with each set of results
/// that may have bits of its own. A GPU is spared the exact and the scattered kernel for most
/// problems.
Results solve_every_way(const Problem& problem, const Backend& backend,
                        const std::function<void(const Results&)>& inspect = {});

/// Requires that `action` throws an Error with `code`, and gives its message.
std::string error_of(const std::function<void()>& action,
                     ErrorCode code = ErrorCode::invalid_argument);

}  // namespace rowjit::test
