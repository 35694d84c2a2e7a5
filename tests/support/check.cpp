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

/// Only the stand-in counts them.
std::optional<std::int64_t> gpu_launches() {
  if (!is_gpu(current_device()) || stand_in_control() == nullptr) return {};
  return stand_in_counts().launches;
}

Results solve_and_compare(const Problem& problem, const Context& context,
                          const Arrangement& arrangement, const Comparison& compare) {
  const Operands operands(problem, arrangement);
  INFO(problem.describe() << '\n' << operands.describe() << describe(context.config()));
  const std::uint64_t interpreted_before = context.stats().interpreted_calls;
  const std::optional<std::int64_t> launches_before = gpu_launches();
  REQUIRE_NOTHROW(run(operands.call(), {.context = &context}));

  if (element_count(problem.shape()) > 0) {
    const Stats stats = context.stats();
    const bool interprets =
        !is_gpu(current_device()) && (context.isa() == Isa::portable || has_f64_operand(problem));
    REQUIRE(stats.interpreted_calls - interpreted_before == (interprets ? 1 : 0));
    if (!interprets) REQUIRE(stats.compiles + stats.disk_hits > 0);
    if (launches_before) REQUIRE(*gpu_launches() > *launches_before);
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

Results check_same_bits(const Problem& problem, const Results& expected, const Context& context,
                        const Arrangement& arrangement) {
  Results results = solve_and_compare(problem, context, arrangement, [&](const Results& actual) {
    return actual.strided_order == expected.strided_order
               ? compare_bits(problem.op(), actual, expected)
               : compare_with_formula(problem, actual);
  });
  if (results.strided_order != expected.strided_order) {
    check_same_bits(problem, results, context, arrangement.misaligned(problem));
  }
  return results;
}

Results solve_every_way(const Problem& problem, const Backend& backend,
                        const std::function<void(const Results&)>& inspect) {
  const Context context = backend.context();
  Results results = solve_and_check(problem, context);
  if (inspect) inspect(results);
  // Many hard cases have three columns of f32, and share these two kernels.
  const bool is_f32 = problem.dtype(outputs_of(problem.op()).front()) == DType::f32;
  const bool all_kernels = !backend.on_gpu() || (is_f32 && problem.cols() == 3);
  if (all_kernels) {
    check_same_bits(problem, results, backend.context(Specialize::always), {.edge = Edge::start});
    check_same_bits(problem, results, context, Arrangement::scattered(problem));
  }
  if (backend.on_gpu())
    check_same_bits(problem, results, context, Arrangement().misaligned(problem));
  check_same_bits(problem, results, context, Arrangement().in_place(problem));
  const Results transposed = check_same_bits(problem, results, context,
                                             Arrangement::transposed(problem).in_place(problem));
  if (inspect && transposed.strided_order) inspect(transposed);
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
