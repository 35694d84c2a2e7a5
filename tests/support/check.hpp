// What most tests need. A typical one reads:
//
//   FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
//     const Problem problem(op, {19, 100}, DType::bf16);
//     const Results results = solve_and_check(problem, backend.context());
//     check_same_bits(problem, results, backend.context(Specialize::always));
//   }
//
// These functions assert, so they are for the main thread.
#pragma once

#include <functional>
#include <rowjit/rowjit.hpp>
#include <string>

#include "tests/support/backend.hpp"
#include "tests/support/ops.hpp"

/// For the comparisons of cases/judge.hpp: fails with the difference that they describe.
#define REQUIRE_NO_DIFFERENCE(...) REQUIRE((__VA_ARGS__) == std::string())

namespace rowjit::test {

/// Also throws what a GPU finds wrong with the data.
void run_and_wait(const Call& call, const Exec& exec);

/// Runs `problem` in guarded memory. Requires that nothing but the outputs is written, and that
/// generated code did the work if the context and the dtypes allow it.
Results solve(const Problem& problem, const Context& context, const Placement& placement = {});
/// The same, and requires that the results agree with the op's reference.
Results solve_and_check(const Problem& problem, const Context& context,
                        const Placement& placement = {});
/// For operands that something else has run on.
void check_results(const Problem& problem, const Operands& operands);

/// Solves `problem` another way, and requires the bits of `expected`. If only one of the two ways
/// is a GPU's strided layout, it requires the reference instead, and the same bits at another
/// alignment.
Results check_same_bits(const Problem& problem, const Results& expected, const Context& context,
                        const Placement& placement = {});
/// Solves some rows of `problem` on their own, and requires the bits that they have in `whole`.
void check_slice(const Problem& problem, const Results& whole, const Context& context,
                 std::int64_t first, std::int64_t count);

/// Checks a problem against the reference, then requires the same bits in place, misaligned, from
/// an exact kernel and in other orders. A GPU and the emulator are spared some of these. It calls
/// `inspect` with each set of results that may have bits of its own.
Results solve_every_way(const Problem& problem, const Backend& backend,
                        const std::function<void(const Results&)>& inspect = {});

/// Values worked out elsewhere, to seven digits unless a tolerance follows. Shorter ones are
/// repeated.
struct Expected {
  std::string_view name;
  Values values;
  double tolerance = 2e-6;
};

void check_values(const Problem& problem, const Backend& backend,
                  const std::vector<Expected>& expected);

/// Runs with a null pointer for each tensor that has no elements, and checks the results.
void check_with_null_pointers(const Problem& problem, const Context& context);

/// Requires that `action` throws an Error with `code`, and gives its message.
std::string error_of(const std::function<void()>& action,
                     ErrorCode code = ErrorCode::invalid_argument);
/// Requires an argument error that names the op and has these words, also from `prepare`, and that
/// nothing is written.
void check_refused(const Problem& problem, const std::vector<std::string>& words);

/// Requires ErrorCode::invalid_data, from the call on the CPU and once from check() on a GPU, and
/// gives the message. The inputs and the tables must be as they were, even in place. On a GPU the
/// outputs must be NaN, and counts 0. On the CPU the sums of keyed rows must not be written.
std::string data_error_of(const Problem& problem, const Context& context,
                          const Placement& placement = {});
/// The same in place and not, with a message that names the op and has these words.
void check_bad_data(const Problem& problem, const Context& context,
                    const std::vector<std::string>& words, Order order = Order::dense);

}  // namespace rowjit::test
