#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "tests/support/check.hpp"
#include "tests/support/child.hpp"
#include "tests/support/process_state.hpp"

namespace rowjit::test {
namespace {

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

/// From here on, a call of `number` that asks for executable memory fails. Only for a child.
bool refuse_executable(unsigned number) {
  std::array<sock_filter, 6> rules = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter = {rules.size(), rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

TEST_CASE("without executable pages a file is mapped, and without that the interpreter runs",
          "[runtime][fork]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Problem problem(Op::softmax, {20, 100});
    const Results compiled = solve(problem, backend.context());
    const Results interpreted = solve(problem, Context({.jit = Jit::off}));
    const Context context = backend.context();
    CHECK(succeeds_in_child([&] {
      return refuse_executable(SYS_mprotect) && gives(problem, context, compiled) &&
             context.stats().interpreted_calls == 0;
    }));
    const std::string warnings = standard_error_of([&] {
      CHECK(succeeds_in_child([&] {
        return refuse_executable(SYS_mprotect) && refuse_executable(SYS_mmap) &&
               gives(problem, context, interpreted) && gives(problem, context, interpreted) &&
               context.stats().interpreted_calls == 2;
      }));
    });
    CAPTURE(warnings);
    CHECK(contains(warnings, "executable memory was refused (Permission denied)"));
    CHECK(std::ranges::count(warnings, '\n') == 1);
  }
}

}  // namespace
}  // namespace rowjit::test
