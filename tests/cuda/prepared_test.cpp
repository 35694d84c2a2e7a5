// Prepared calls and workspaces on a GPU.
#include "tests/cuda/driver.hpp"
#include "tests/cuda/samples.hpp"
#include "tests/support/threads.hpp"
#include "tests/support/workspace.hpp"
#if defined(__x86_64__)
#include "tests/support/mxcsr.hpp"
#endif

namespace rowjit::test {
namespace {

TEST_CASE("prepare touches no tensor on a GPU, and gives the bits of a plain call", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context(Specialize::automatic);
    for (const Problem& problem : {small_problem(), summing_problem()}) {
      const Operands operands(problem);
      const PreparedOp prepared(operands.call(), {.context = &context});
      CHECK(operands.unwritten());
      prepared();
      REQUIRE_NO_DIFFERENCE(
          compare_bits(operands.results(), solve_and_check(problem, backend.context())));
    }
  }
}

TEST_CASE("a call prepared for a GPU takes other pointers, scalars, rows and strides", "[cuda]") {
  constexpr std::array kSample = {"layer_norm", "layer_norm_backward"};
  ON_THE_GPU(backend) FOR_EACH_OP_IN(op, kSample) {
    const Context context = backend.context();
    const Problem first(op, {40, 100});
    for (const Placement& at_first : {Placement(), Placement{Order::transposed}}) {
      const PreparedOp prepared(Operands(first, at_first).call(), {.context = &context});
      const Stats before = context.stats();
      for (const std::int64_t rows : {40, 0, 1, 333}) {
        const Problem problem = Problem(op, {rows, 100}).set_option("eps", 0.5);
        for (const Placement& placement :
             {Placement(), Placement().misaligned(),
              Placement{.data_strides = {-104, 1}}.overwriting(), Placement{Order::transposed},
              Placement{Order::scattered}}) {
          const Operands operands(problem, placement);
          prepared(operands.call());
          check_results(problem, operands);
        }
      }
      const Stats after = context.stats();
      CHECK(after.compiles + after.disk_hits == before.compiles + before.disk_hits);
      CHECK(after.hits + after.misses == before.hits + before.misses);
      CHECK(after.interpreted_calls == 0);
    }
  }
}

TEST_CASE("threads may share a call prepared for a GPU, after its context is gone", "[cuda]") {
  ON_THE_GPU(backend) {
    const Problem problem = summing_problem();
    const PreparedOp prepared = [&] {
      const Context context = backend.context({.cache_capacity = 0});
      return PreparedOp(Operands(problem).call(), {.context = &context});
    }();
    load_a_module();
    CHECK(failures_among_threads([&](int index) {
            const Problem own = problem.slice(index, 130);
            const Operands operands(own);
            const Stream stream;
            for (int call = 0; call < 3; ++call)
              prepared(operands.call(), {.stream = stream.get()});
            stream.wait();
            return compare_with_formula(own, operands.results()).empty();
          }) == 0);
  }
}

TEST_CASE("a GPU's workspace of the size asked for serves any smaller number of rows", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    for (const Problem& problem :
         {Problem("layer_norm_backward", {1100, 100}), Problem("layer_norm", {9, 70000}),
          Problem("rms_norm_backward", {19, 9001}), Problem("softmax", {5, 131080})}) {
      const std::size_t bytes = bytes_for(problem, context);
      CHECK(bytes > 0);
      const Operands operands(problem);
      for (std::int64_t rows = 0; rows < problem.rows(); ++rows) {
        Call call = operands.call();
        for (const std::string_view arg : args_of(call.op)) {
          Tensor& tensor = call.tensors[arg];
          if (problem.at(arg).span == Span::column) continue;
          tensor = Tensor(tensor.data(), tensor.dtype(), {rows, tensor.shape()[1]}, {}, gpu());
        }
        REQUIRE(workspace_bytes_of(call, {.context = &context}) <= bytes);
      }
      for (const std::int64_t rows : {problem.rows(), std::int64_t{1}, std::int64_t{0}}) {
        check_with_workspace(problem.slice(0, rows), context, {}, bytes);
      }
    }
  }
}

TEST_CASE("a GPU's workspace of the size asked for is enough in every layout", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    for (const Problem& problem : {summing_problem(), Problem("softmax_backward", {8, 9001})}) {
      for (const Placement& placement :
           {Placement{Order::transposed}, Placement{Order::scattered}}) {
        check_with_workspace(problem, context, placement, bytes_for(problem, context, placement));
      }
    }
  }
}

#if defined(__x86_64__)
TEST_CASE("the host's floating-point mode changes no bit on a GPU, and is restored", "[cuda]") {
  ON_THE_GPU(backend) {
    const Problem problem = Problem("layer_norm", {19, 100}).set_option("eps", 0.1);
    const Results expected = solve_and_check(problem, backend.context());
    // Rounding towards zero with subnormals flushed, and then with traps.
    for (const unsigned mode : {0xffc0, 0x1900}) {
      CAPTURE(mode);
      const Context context = backend.context({.specialize = Specialize::always});
      const Operands operands(problem);
      const unsigned after = [&] {
        const ScopedMxcsr scope(mode);
        run(operands.call(), {.context = &context});
        return read_mxcsr() & kMxcsrControlBits;
      }();
      CHECK(after == mode);
      REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), expected));
    }
  }
}
#endif

}  // namespace
}  // namespace rowjit::test
