#include "tests/support/check.hpp"

#include <algorithm>

namespace rowjit::test {
namespace {

using Comparison = std::function<std::string(const Results&)>;

std::string describe(const Config& config) {
  const std::array kernels = {"automatic", "exact", "class"};
  return std::string(kernels.at(static_cast<std::size_t>(config.specialize))) + " kernels, " +
         std::to_string(config.num_threads) + " threads";
}

bool has_f64_operand(const Problem& problem) {
  return std::ranges::any_of(args_of(problem.op()), [&](Arg arg) {
    return problem.has(arg) && problem.dtype(arg) == DType::f64;
  });
}

Results solve_and_compare(const Problem& problem, const Context& context,
                          const Arrangement& arrangement, const Comparison& compare) {
  const Operands operands(problem, arrangement);
  INFO(problem.describe() << '\n' << operands.describe() << describe(context.config()));
  const std::uint64_t interpreted_before = context.stats().interpreted_calls;
  REQUIRE_NOTHROW(run(operands.call(), {.context = &context}));

  if (element_count(problem.shape()) > 0) {
    const Stats stats = context.stats();
    const bool interprets = context.isa() == Isa::portable || has_f64_operand(problem);
    REQUIRE(stats.interpreted_calls - interpreted_before == (interprets ? 1 : 0));
    if (!interprets) REQUIRE(stats.compiles > 0);
  }
  REQUIRE_NO_DIFFERENCE(operands.damage(problem));
  Results results = operands.results();
  if (compare) REQUIRE_NO_DIFFERENCE(compare(results));
  return results;
}

}  // namespace

Results solve(const Problem& problem, const Context& context, const Arrangement& arrangement) {
  return solve_and_compare(problem, context, arrangement, nullptr);
}

Results solve_and_check(const Problem& problem, const Context& context,
                        const Arrangement& arrangement) {
  return solve_and_compare(problem, context, arrangement, [&](const Results& results) {
    return compare_with_formula(problem, results);
  });
}

void check_same_bits(const Problem& problem, const Results& expected, const Context& context,
                     const Arrangement& arrangement) {
  solve_and_compare(problem, context, arrangement, [&](const Results& results) {
    return compare_bits(problem.op(), results, expected);
  });
}

Results solve_every_way(const Problem& problem, const Backend& backend) {
  const Context context = backend.context();
  Results results = solve_and_check(problem, context);
  check_same_bits(problem, results, backend.context(Specialize::always), {.edge = Edge::start});
  check_same_bits(problem, results, context, Arrangement().in_place(problem));
  check_same_bits(problem, results, context, Arrangement::transposed(problem).in_place(problem));
  check_same_bits(problem, results, context, Arrangement::scattered(problem));
  return results;
}

std::string error_of(const std::function<void()>& action, ErrorCode code) {
  try {
    action();
  } catch (const Error& error) {
    INFO(error.what());
    REQUIRE(error.code() == code);
    return error.what();
  }
  FAIL("no error was raised");
  return {};
}

}  // namespace rowjit::test
