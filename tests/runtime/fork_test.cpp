#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

/// Whether `work` gives true in a forked child. A child that hangs is ended by an alarm.
bool succeeds_in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    // Catch2's handlers would report a crash as if it were the parent's.
    for (const int number : {SIGSEGV, SIGABRT, SIGILL}) std::signal(number, SIG_DFL);
    alarm(60);
    try {
      _exit(work() ? EXIT_SUCCESS : EXIT_FAILURE);
    } catch (...) {
      _exit(EXIT_FAILURE);
    }
  }
  int status = 0;
  REQUIRE(child > 0);
  REQUIRE(waitpid(child, &status, 0) == child);
  return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS;
}

bool gives(const Problem& problem, const Context& context, const Results& expected) {
  const Operands operands(problem);
  run(operands.call(), {.context = &context});
  return compare_bits(problem.op(), operands.results(), expected).empty();
}

TEST_CASE("a child forked after a threaded call can call, compile and clean up",
          "[runtime][fork]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Problem cached(Op::layer_norm_backward, {1500, 300});
    const Problem uncached(Op::softmax, {1, 300000});
    const Results cached_results = solve(cached, backend.context());
    const Results uncached_results = solve(uncached, backend.context());
    std::optional<Context> context = backend.context(Specialize::never, 4);
    const Config config = context->config();
    for (int round = 0; round < 5; ++round) {
      // The parent's workers are still awake at the fork, and its kernels survive each child.
      REQUIRE(gives(cached, *context, cached_results));
      REQUIRE(succeeds_in_child([&] {
        const bool right =
            gives(cached, *context, cached_results) && gives(uncached, *context, uncached_results);
        context.reset();
        return right && gives(cached, Context(config), cached_results);
      }));
    }
  }
}

}  // namespace
}  // namespace rowjit::test
