#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <rowjit/ir.hpp>
#include <thread>

#include "runtime/kernels/listing.hpp"
#include "tests/support/check.hpp"
#include "tests/support/child.hpp"
#include "tests/support/process_state.hpp"

namespace rowjit::test {
namespace {

bool gives(const Problem& problem, const Context& context, const Results& expected) {
  const Operands operands(problem);
  run(operands.call(), {.context = &context});
  return compare_bits(operands.results(), expected).empty();
}

TEST_CASE("a child forked after a threaded call can call, compile and clean up",
          "[runtime][fork]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Problem cached("layer_norm_backward", {1500, 300});
    const Problem uncached("softmax", {1, 300000});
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

/// Builds an op of its own, so that it takes every lock there is.
bool doubles_a_row(const Context& context, std::int64_t cols) {
  Builder op("twice");
  op.output("y", 2 * op.input("x"));
  std::vector<float> row(cols, 1);
  const Tensor tensor(row.data(), {cols});
  rowjit::run({op.build(), {{"x", tensor}, {"y", tensor}}}, {&context});
  return row.back() == 2;
}

TEST_CASE("a child forked while other threads compile and run can do both", "[runtime][fork]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    constexpr int kLengths = 4;
    const Context context =
        backend.context({.specialize = Specialize::always, .cache_capacity = 2});
    std::atomic<bool> right = true;
    {
      std::vector<std::jthread> threads;
      threads.reserve(3);
      for (int thread = 1; thread <= 3; ++thread) {
        threads.emplace_back([&, thread](const std::stop_token& stop) {
          for (int call = 0; !stop.stop_requested(); ++call) {
            if (!doubles_a_row(context, 1 + call * thread % kLengths)) right = false;
            if (thread == 1 && Context().stats().hits + context.stats().entries > 2) right = false;
          }
        });
      }
      for (int round = 0; round < 50; ++round) {
        REQUIRE(succeeds_in_child([&] {
          bool all = true;
          for (int cols = 1; cols <= kLengths; ++cols) all &= doubles_a_row(context, cols);
          return all && doubles_a_row(Context(), 9);
        }));
      }
    }
    CHECK(right);
  }
}

TEST_CASE("a child forked while another thread is in NVRTC is refused, and does not hang",
          "[runtime][fork]") {
  if (!nvrtc_available()) return;
  const auto compile = [] {
    runtime::compile_listing("softmax cols=3", {.arch = 90}, runtime::ListingDepth::kBinary);
  };
  const auto child_is_refused = [&] {
    return succeeds_in_child([&] {
      try {
        compile();
      } catch (const Error& error) {
        return contains(error.what(), "forked while its parent compiled");
      }
      return false;
    });
  };
  CHECK_FALSE(child_is_refused());
  const std::jthread thread([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) compile();
  });
  bool refused = false;
  for (int round = 0; round < 20 && !refused; ++round) refused = child_is_refused();
  CHECK(refused);
}

/// From here on, a call of `number` that asks for executable memory fails. Only for a child.
bool refuse_executable(unsigned number, unsigned error = EACCES) {
  std::array<sock_filter, 6> rules = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter = {rules.size(), rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

TEST_CASE("without executable pages a file is mapped, and without that the interpreter runs",
          "[runtime][fork]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Problem problem("softmax", {20, 100});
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
               context.stats().interpreted_calls == 2 &&
               contains(explain("softmax cols=100", {}, {&context}), "memory was refused");
      }));
    });
    CAPTURE(warnings);
    CHECK(contains(warnings, "executable memory was refused (Permission denied)"));
    CHECK(std::ranges::count(warnings, '\n') == 1);
  }
}

TEST_CASE("when mappings run out a call fails, and that is not remembered", "[runtime][fork]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    CHECK(succeeds_in_child([&] {
      try {
        if (refuse_executable(SYS_mprotect, ENOMEM) && refuse_executable(SYS_mmap, ENOMEM))
          doubles_a_row(context, 9);
      } catch (const Error& error) {
        return error.code() == ErrorCode::out_of_memory && context.stats().entries == 0;
      }
      return false;
    }));
  }
}

}  // namespace
}  // namespace rowjit::test
