// The caller's floating-point mode is neither changed nor obeyed.
#if defined(__x86_64__)

#include "tests/support/mxcsr.hpp"

#include <utility>

#include "tests/support/check.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

constexpr unsigned kFlushToZero = 0x9fc0;
constexpr unsigned kRoundTowardsZero = 0x7f80;
// Invalid operations, division by zero and overflow raise SIGFPE.
constexpr unsigned kTrapping = 0x1900;
constexpr std::array kModes = {kFlushToZero, kDefaultMxcsr, kRoundTowardsZero, kTrapping};

/// The control bits after `action`, which starts in `mode`.
unsigned mode_after(unsigned mode, const std::function<void()>& action) {
  const ScopedMxcsr scope(mode);
  action();
  return read_mxcsr() & kMxcsrControlBits;
}

/// Some rows make subnormals or infinities on the way.
Problem sensitive_problem(std::string_view op, std::int64_t rows, std::int64_t cols) {
  Problem problem(op, {rows, cols});
  Values x = problem.input("x");
  const Values scales = {1, is_backward(op) ? 1e-20 : 1e-39, 40, 1e30};
  for (std::int64_t i = 0; i < rows * cols; ++i) x[i] *= scales[i / cols % 4];
  return problem.set_option("eps", 0).set("x", x);
}

void check_every_mode(const Problem& problem, const Results& expected, const Context& context) {
  for (const unsigned mode : kModes) {
    INFO(problem.describe() << " under MXCSR " << std::hex << mode);
    const Operands operands(problem);
    REQUIRE(mode_after(mode, [&] { run(operands.call(), {.context = &context}); }) == mode);
    REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), expected));
  }
}

TEST_CASE("loading the library leaves the default floating-point mode", "[runtime]") {
  CHECK((read_mxcsr() & kMxcsrControlBits) == kDefaultMxcsr);
}

TEST_CASE("a call gives the same bits in any mode and restores it", "[runtime]") {
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    for (const auto& [rows, cols] : {std::pair{19, 11}, {4, 300}}) {
      const Problem problem = sensitive_problem(op, rows, cols);
      const Results expected = solve_and_check(problem, backend.context());
      // Each mode compiles afresh, since constants might be rounded in it.
      check_every_mode(problem, expected,
                       backend.context({.specialize = Specialize::always, .cache_capacity = 0}));
    }
  }
}

TEST_CASE("workers compute as the caller does, whatever mode started them", "[runtime]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    // One pool for ops that flush subnormals and ops that keep them.
    const Context threaded = backend.context(Specialize::never, 4);
    std::int64_t turn = 0;
    for (const std::string_view op :
         {"softmax", "layer_norm", "softmax_backward", "rms_norm_backward"}) {
      for (const auto& [rows, cols] : {std::pair{5000, 100}, {2, 200000}}) {
        if (!backend.compiles() && short_run_skips(turn++, 7)) continue;
        const Problem problem = sensitive_problem(op, rows, cols);
        check_every_mode(problem, solve(problem, backend.context()), threaded);
      }
    }
  }
}

TEST_CASE("a refused call and a prepared call restore the mode", "[runtime]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    const Operands operands(Problem(op, {3, 5}));
    Call wrong = operands.call();
    wrong.options["axis"] = 2;
    for (const unsigned mode : kModes) {
      CHECK(mode_after(mode, [&] { error_of([&] { run(wrong, {.context = &context}); }); }) ==
            mode);
      CHECK(mode_after(mode, [&] { PreparedOp(operands.call(), {.context = &context})(); }) ==
            mode);
    }
  }
}

}  // namespace
}  // namespace rowjit::test

#endif
