// What a context compiles, keeps and evicts, as its statistics tell.
#include "tests/support/allocations.hpp"
#include "tests/support/check.hpp"
#include "tests/support/sanitizer.hpp"
#include "tests/support/threads.hpp"

namespace rowjit::test {
namespace {

/// Makes no assertion, so any thread may call it. Tells whether the result is right.
bool run_softmax(const Context& context, std::int64_t rows, std::int64_t cols) {
  std::vector<float> data(static_cast<std::size_t>(rows * cols), 1);
  const Tensor tensor(data.data(), {rows, cols});
  softmax({.x = tensor, .y = tensor}, {.context = &context});
  const double share = 1 / static_cast<double>(cols);
  return compare_near({data.front() / share, data.back() / share}, {1}, 1e-6).empty();
}

TEST_CASE("a second call hits the cache", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    CHECK(context.stats().entries == 0);
    CHECK(run_softmax(context, 3, 100));
    const Stats first = context.stats();
    CHECK(first.hits == 0);
    CHECK(first.misses == 1);
    CHECK(first.compiles == 1);
    CHECK(first.entries == 1);
    CHECK(first.bytes > 0);
    CHECK(first.compile_seconds > 0);

    CHECK(run_softmax(context, 3, 100));
    const Stats second = context.stats();
    CHECK(second.hits == 1);
    CHECK(second.misses == 1);
    CHECK(second.compiles == 1);
    CHECK(second.bytes == first.bytes);
    CHECK(second.evictions + second.disk_hits + second.interpreted_calls == 0);
  }
}

TEST_CASE("a hit allocates nothing", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    const Operands operands(Problem(op, {70, 100}));
    run(operands.call(), {.context = &context});
    const std::uint64_t before = allocation_count();
    run(operands.call(), {.context = &context});
    const std::uint64_t after = allocation_count();
    CHECK(after == before);
  }
}

TEST_CASE("copies of a context share its cache, and other contexts do not", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    const Context other = backend.context();
    CHECK(run_softmax(Context(context), 3, 100));
    CHECK(context.stats().compiles == 1);
    CHECK(other.stats().compiles == 0);
  }
}

TEST_CASE("a call that names no context uses the default one", "[runtime][context]") {
  const auto calls = [](const Stats& figures) {
    return figures.hits + figures.misses + figures.interpreted_calls;
  };
  const Problem problem("layer_norm", {3, 5});
  const Operands operands(problem);
  const std::uint64_t before = calls(stats());
  run(operands.call(), {});
  REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
  CHECK(calls(stats()) > before);
  CHECK(calls(default_context().stats()) == calls(stats()));
}

TEST_CASE("a context takes the best back end that its settings allow", "[runtime][context]") {
  CHECK(Context().isa() == native_backends().back().isa);
  for (const Config& config : {Config{.jit = Jit::off}, Config{.max_isa = Isa::portable}}) {
    const Context context(config);
    CHECK(context.isa() == Isa::portable);
    CHECK(context.config().jit == config.jit);
    CHECK(run_softmax(context, 3, 100));
    CHECK(context.stats().interpreted_calls == 1);
    CHECK(context.stats().compiles == 0);
  }
}

TEST_CASE("a negative thread count is refused", "[runtime][context]") {
  const std::string message =
      error_of([] { Context(Config{.num_threads = -2}); }, ErrorCode::invalid_setting);
  CAPTURE(message);
  CHECK(contains(message, "num_threads"));
  CHECK(contains(message, "-2"));
}

TEST_CASE("rows, strides, pointers and eps cause no compile", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    for (const Specialize specialize : {Specialize::never, Specialize::always}) {
      const Context context = backend.context(specialize);
      std::vector<float> data(std::size_t{10000} * 101);
      for (std::int64_t rows = 1; rows <= 10000; rows += rows < 300 ? 1 : 97) {
        const Tensor tensor(data.data() + (rows % 3), {rows, 100}, {100 + (rows % 2), 1});
        layer_norm({.x = tensor, .y = tensor, .eps = 1 / static_cast<double>(rows)},
                   {.context = &context});
      }
      CHECK(context.stats().compiles == 1);
      CHECK(context.stats().entries == 1);
    }
  }
}

TEST_CASE("the op, a dtype, an optional operand and the layout each select a kernel",
          "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    Problem problem("layer_norm", {40, 24});
    std::uint64_t compiles = 0;
    const auto check_compiles = [&](const Problem& variant, const Placement& placement = {}) {
      solve_and_check(variant, context, placement);
      CHECK(context.stats().compiles == ++compiles);
    };
    check_compiles(problem);
    check_compiles(Problem("rms_norm", {40, 24}));
    check_compiles(problem, Placement{Order::transposed});
    check_compiles(problem.retype("y", DType::f16));
    check_compiles(problem.retype("y", DType::bf16));
    check_compiles(problem.drop("bias"));
    check_compiles(problem.drop("mean"));
  }
}

TEST_CASE("a scan of lengths compiles only their classes", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const auto compiles_of_scan = [&](Specialize specialize) {
      const Context context = backend.context(specialize);
      for (std::int64_t cols = 1; cols <= 500; ++cols) REQUIRE(run_softmax(context, 4, cols));
      return context.stats().compiles;
    };
    const std::uint64_t classes = compiles_of_scan(Specialize::never);
    CHECK(classes < 25);
    CHECK(compiles_of_scan(Specialize::automatic) == classes);
    CHECK(compiles_of_scan(Specialize::always) == 500);
  }
}

TEST_CASE("a length gets its own kernel after much work, and the bits stay", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context automatic = backend.context(Specialize::automatic);
    const Context never = backend.context(Specialize::never);
    const Problem problem("softmax", {16, 11});
    const Results results = solve_and_check(problem, automatic);
    for (int call = 0; call < 4; ++call) solve(problem, automatic);
    CHECK(automatic.stats().compiles == 1);
    for (int call = 0; call < 1000; ++call) {
      run_softmax(automatic, 1000, 11);
      run_softmax(never, 1000, 11);
    }
    check_same_bits(problem, results, automatic);
    CHECK(automatic.stats().compiles == 2);
    CHECK(never.stats().compiles == 1);
  }
}

TEST_CASE("a full cache evicts the kernel that was used longest ago", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const auto stats_after_calls = [&](std::size_t capacity) {
      const Context context =
          backend.context({.specialize = Specialize::always, .cache_capacity = capacity});
      for (const std::int64_t cols : {10, 10, 20, 10, 30, 10, 20})
        REQUIRE(run_softmax(context, 3, cols));
      return context.stats();
    };
    const Stats off = stats_after_calls(0);
    CHECK(off.compiles == 7);
    CHECK(off.hits + off.entries + off.bytes + off.interpreted_calls == 0);
    const Stats one = stats_after_calls(1);
    CHECK(one.compiles == 6);
    CHECK(one.hits == 1);
    CHECK(one.evictions == 5);
    CHECK(one.entries == 1);
    const Stats two = stats_after_calls(2);
    CHECK(two.compiles == 4);
    CHECK(two.hits == 3);
    CHECK(two.evictions == 2);
    CHECK(two.entries == 2);
  }
}

TEST_CASE("the cache stays within its bytes", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    for (const std::size_t limit : {1, 100000}) {
      const Context context =
          backend.context({.specialize = Specialize::always, .cache_bytes = limit});
      for (std::int64_t cols = 1; cols <= 200; ++cols) {
        REQUIRE(run_softmax(context, 3, cols));
        REQUIRE(context.stats().bytes <= limit);
      }
      CHECK(context.stats().entries < 200);
    }
  }
}

TEST_CASE("a scan of lengths does not push out the hot kernels", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context({.cache_capacity = 64, .num_threads = 1});
    const auto use_hot = [&] {
      for (const std::int64_t cols : {5, 11, 23, 50}) REQUIRE(run_softmax(context, 30'000, cols));
    };
    for (int round = 0; round < 3; ++round) use_hot();
    for (std::int64_t cols = 1; cols <= 10'000; ++cols) run_softmax(context, 1, cols);
    const Stats scanned = context.stats();
    use_hot();
    CHECK(scanned.evictions == 0);
    CHECK(context.stats().compiles == scanned.compiles);
    CHECK(contains(explain("softmax cols=23", {}, {&context}),
                   "kernel    softmax dtype=f32 cols=23\n"));
  }
}

TEST_CASE("threads that miss on one kernel share one compile", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    for (int round = 0; round < 20; ++round) {
      const Context context = backend.context();
      CHECK(failures_among_threads([&](int) { return run_softmax(context, 3, 100); }) == 0);
      CHECK(context.stats().compiles == 1);
      CHECK(context.stats().hits + context.stats().misses == 8);
    }
  }
}

TEST_CASE("a kernel is not freed while another thread runs it", "[runtime][context]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context =
        backend.context({.specialize = Specialize::always, .cache_capacity = 2});
    CHECK(failures_among_threads([&](int index) {
            bool right = true;
            for (std::int64_t cols = 1 + index; cols <= 10000; cols += 37) {
              if (!short_run_skips(cols, 4)) right &= run_softmax(context, 8, cols);
            }
            return right;
          }) == 0);
    CHECK(context.stats().entries <= 2);
    CHECK(context.stats().evictions == context.stats().compiles - context.stats().entries);
  }
}

TEST_CASE("several threads may make threaded calls on one context", "[runtime][context]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Context context = backend.context(Specialize::automatic, 3);
    const Problem problem("layer_norm_backward", {700, 500});
    const Results expected = solve(problem, backend.context());
    CHECK(failures_among_threads([&](int) {
            const Operands operands(problem);
            for (int call = 0; call < 3; ++call) {
              if (backend.compiles() || !short_run_skips(call, 3))
                run(operands.call(), {.context = &context});
            }
            return compare_bits(operands.results(), expected).empty();
          }) == 0);
  }
}

}  // namespace
}  // namespace rowjit::test
