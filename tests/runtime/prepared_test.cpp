#include "tests/support/check.hpp"
#include "tests/support/sanitizer.hpp"
#include "tests/support/threads.hpp"

namespace rowjit::test {
namespace {

void check_prepared(const PreparedOp& prepared, const Problem& problem,
                    const Placement& placement = {}) {
  const Operands operands(problem, placement);
  prepared(operands.call());
  check_results(problem, operands);
}

TEST_CASE("prepare touches no tensor, and its call gives the bits of a plain one",
          "[runtime][prepared]") {
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context(Specialize::automatic);
    const Problem problem(op, {70, 21});
    const Operands operands(problem);
    const PreparedOp prepared(operands.call(), {.context = &context});
    CHECK(operands.unwritten());
    CHECK((context.stats().compiles > 0) == backend.compiles());
    prepared();
    REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), solve_and_check(problem, context)));
  }
}

TEST_CASE("a prepared call reads what its tensors hold at the time", "[runtime][prepared]") {
  std::array<float, 2> x = {0, 0};
  std::array<float, 2> y = {};
  const Context context;
  const auto prepared =
      prepare(SoftmaxArgs{.x = {x.data(), {2}}, .y = {y.data(), {2}}}, {.context = &context});
  prepared();
  CHECK(y == std::array{0.5F, 0.5F});
  x[1] = -1000;
  prepared();
  CHECK(y == std::array{1.0F, 0.0F});
}

TEST_CASE("pointers, scalars, rows and strides may change without a visit to the cache",
          "[runtime][prepared]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Problem first(op, {40, 21});
    for (const Placement& at_first : {Placement(), Placement{Order::transposed}}) {
      const Context context = backend.context(Specialize::automatic, 2);
      const PreparedOp prepared(Operands(first, at_first).call(), {.context = &context});
      const Stats before = context.stats();
      for (const std::int64_t rows : {40, 0, 1, 333, 20000}) {
        if (rows == 20000 && short_run_skips(turn_of(op), 4)) continue;
        const Problem problem = Problem(op, {rows, 21}).set_option("eps", 0.5);
        check_prepared(prepared, problem);
        if (rows == 0 || rows == 20000) continue;
        check_prepared(prepared, problem, Placement{.data_strides = {-25, 1}}.overwriting());
        check_prepared(prepared, problem, Placement{Order::transposed});
        check_prepared(prepared, problem, Placement{Order::scattered});
      }
      check_prepared(prepared, Problem(op, {2, 3, 21}));
      const Stats after = context.stats();
      CHECK(after.compiles == before.compiles);
      CHECK(after.hits + after.misses == before.hits + before.misses);
      CHECK((after.interpreted_calls == 0) == backend.compiles());
    }
  }
}

TEST_CASE("a call prepared for few long rows takes many, and the reverse", "[runtime][prepared]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    for (const std::string_view op : {"softmax", "layer_norm_backward"}) {
      const Context context = backend.context(Specialize::automatic, 4);
      const std::array problems = {Problem(op, {1, 270000}), Problem(op, {5, 270000})};
      for (const Problem& first : problems) {
        const PreparedOp prepared(Operands(first).call(), {.context = &context});
        const std::uint64_t compiles = context.stats().compiles;
        for (const Problem& problem : problems) check_prepared(prepared, problem);
        CHECK(context.stats().compiles == compiles);
      }
    }
  }
}

TEST_CASE("a prepared call refuses another dtype, length or set of tensors",
          "[runtime][prepared]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Context context = backend.context();
    const Problem first = Problem("layer_norm", {3, 21}).drop("bias");
    const PreparedOp prepared(Operands(first).call(), {.context = &context});
    const auto check_refused = [&](const Problem& problem, const std::vector<std::string>& parts) {
      const Operands operands(problem);
      const std::string message = error_of([&] { prepared(operands.call()); });
      CAPTURE(message);
      CHECK(message.starts_with("layer_norm: "));
      for (const std::string& part : parts) CHECK(contains(message, part));
      CHECK(operands.unwritten());
    };
    check_refused(Problem(first).retype("y", DType::bf16), {"f32", "bf16"});
    // This length is in the same size class.
    check_refused(Problem("layer_norm", {3, 22}).drop("bias"), {"21", "22"});
    check_refused(Problem("layer_norm", {3, 21}), {"bias"});
    check_refused(Problem(first).drop("weight"), {"weight"});
    check_refused(Problem(first).drop("rstd"), {"rstd"});
    check_refused(Problem(first).set_option("eps", -1), {"eps"});
    check_prepared(prepared, first);
  }
}

TEST_CASE("a prepared call outlives eviction and its context", "[runtime][prepared]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Problem problem("layer_norm_backward", {3000, 100});
    const PreparedOp prepared = [&] {
      const Context context = backend.context({.cache_capacity = 1, .num_threads = 2});
      PreparedOp result(Operands(problem).call(), {.context = &context});
      for (const std::string_view op : kPlainOps) solve(Problem(op, {3, 5}), context);
      CHECK((context.stats().evictions > 0) == backend.compiles());
      return result;
    }();
    check_prepared(prepared, problem);
  }
}

TEST_CASE("threads may share a prepared call", "[runtime][prepared]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    const Problem problem(op, {140, 150});
    const PreparedOp prepared(Operands(problem).call(), {.context = &context});
    CHECK(failures_among_threads([&](int index) {
            const Problem own = problem.slice(index, 130);
            const Operands operands(own,
                                    index % 2 == 0 ? Placement() : Placement{Order::scattered});
            for (int call = 0; call < 20; ++call) {
              if (backend.compiles() || !short_run_skips(call, 10)) prepared(operands.call());
            }
            return compare_with_formula(own, operands.results()).empty();
          }) == 0);
  }
}

}  // namespace
}  // namespace rowjit::test
