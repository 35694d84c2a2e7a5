#include "tests/support/keyed_check.hpp"

#include <algorithm>

namespace rowjit::test {
namespace {

bool interprets(const KeyedProblem& problem, const Context& context) {
  const auto is_f64 = [&](Part part) {
    return part != Part::step && part != Part::lr && problem.dtypes[part] == DType::f64;
  };
  return !is_gpu(current_device()) &&
         (context.isa() == Isa::portable || std::ranges::any_of(kParts, is_f64));
}

KeyedResults solve_and_compare(const KeyedProblem& problem, const Context& context,
                               const Placement& placement,
                               const std::function<std::string(const KeyedResults&)>& difference) {
  const KeyedOperands operands(problem, placement);
  INFO(problem.describe() << '\n' << operands.describe());
  const std::uint64_t interpreted_before = context.stats().interpreted_calls;
  REQUIRE_NOTHROW(run_and_wait(operands.call(), {.context = &context}));
  if (!problem.keys.empty() && problem.width > 0) {
    const Stats stats = context.stats();
    REQUIRE(stats.interpreted_calls - interpreted_before == (interprets(problem, context) ? 1 : 0));
    if (!interprets(problem, context)) REQUIRE(stats.compiles + stats.disk_hits > 0);
  }
  REQUIRE_NO_DIFFERENCE(operands.damage(problem));
  KeyedResults results = operands.results();
  if (difference) REQUIRE_NO_DIFFERENCE(difference(results));
  return results;
}

}  // namespace

void run_and_wait(const KeyedCall& call, const Exec& exec) {
  run(call, exec);
  if (is_gpu(call.tensors[Part::keys].device())) rowjit::check(exec.stream);
}

KeyedResults solve(const KeyedProblem& problem, const Context& context,
                   const Placement& placement) {
  return solve_and_compare(problem, context, placement, nullptr);
}

KeyedResults solve_and_check(const KeyedProblem& problem, const Context& context,
                             const Placement& placement) {
  return solve_and_compare(problem, context, placement, [&](const KeyedResults& results) {
    return compare(problem, results, expectation_of(problem));
  });
}

void check_same_bits(const KeyedProblem& problem, const KeyedResults& expected,
                     const Context& context, const Placement& placement) {
  solve_and_compare(problem, context, placement,
                    [&](const KeyedResults& results) { return compare_bits(results, expected); });
}

void check_results(const KeyedProblem& problem, const KeyedOperands& operands) {
  INFO(problem.describe() << '\n' << operands.describe());
  REQUIRE_NO_DIFFERENCE(operands.damage(problem));
  REQUIRE_NO_DIFFERENCE(compare(problem, operands.results(), expectation_of(problem)));
}

std::string data_error_of(const KeyedProblem& problem, const Context& context,
                          const Placement& placement) {
  const KeyedOperands operands(problem, placement);
  INFO(problem.describe() << '\n' << operands.describe());
  KeyedResults expected = {operands.results().floats, {}};
  if (problem.has(Part::sums)) {
    const Values ones(expected.floats[Part::sums].size(), 1);
    write(operands.call().tensors[Part::sums], ones);
    expected.floats[Part::sums].assign(ones.size(), is_gpu(current_device()) ? kNan : 1);
  }
  const auto call = [&] { run(operands.call(), {.context = &context}); };
  std::string message;
  if (is_gpu(current_device())) {
    REQUIRE_NOTHROW(call());
    message = error_of([] { rowjit::check(); }, ErrorCode::invalid_data);
    REQUIRE_NOTHROW(rowjit::check());
  } else {
    message = error_of(call, ErrorCode::invalid_data);
  }
  REQUIRE_NO_DIFFERENCE(operands.damage(problem));
  const KeyedResults after = operands.results();
  if (is_gpu(current_device()) && problem.has(Part::count)) {
    REQUIRE(after.integers[Part::count] == Integers{0});
  }
  REQUIRE_NO_DIFFERENCE(compare_bits(KeyedResults{after.floats, {}}, expected));
  return message;
}

}  // namespace rowjit::test
