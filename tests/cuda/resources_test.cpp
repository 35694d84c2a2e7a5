// What a call takes from a GPU that it shares: a stream, memory, multiprocessors and kernels.
#include "tests/cuda/driver.hpp"
#include "tests/cuda/samples.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("a prepared call keeps its stream, unless a call names another", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const Stream kept, other;
    const Operands operands(small_problem());
    const PreparedOp prepared(operands.call(), {.context = &context, .stream = kept.get()});
    // The stand-in runs the work of a stream only when something waits for that stream.
    const auto has_work = [](const Stream& stream) {
      const std::int64_t before = stand_in_counts().warp_instructions;
      stream.wait();
      return stand_in_counts().warp_instructions > before;
    };
    prepared();
    CHECK((!has_work(other) && has_work(kept)));
    prepared(operands.call());
    CHECK((!has_work(other) && has_work(kept)));
    prepared({.stream = other.get()});
    CHECK((!has_work(kept) && has_work(other)));
    check_results(small_problem(), operands);
  }
}

TEST_CASE("the library's workspace needs no memory pool, and ends with its context", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const Problem problem = summing_problem();
    const ScopedConfig without_pools([](stand_in::Config& config) { config.memory_pools = 0; });
    const std::int64_t bytes_before = stand_in_counts().live_bytes;
    {
      const ScopedContext own(0, ScopedContext::Kind::kOwn);
      const OwnOperands operands(problem);
      const std::int64_t with_operands = stand_in_counts().live_bytes;
      run(operands.call(), {.context = &context});
      REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
      CHECK(stand_in_counts().live_bytes - with_operands == 1 << 20);
    }
    CHECK(stand_in_counts().live_bytes == bytes_before);
  }
}

TEST_CASE("without memory pools, a captured call asks for a workspace", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const Stream stream;
    const Operands operands(summing_problem());
    const ScopedConfig without_pools([](stand_in::Config& config) { config.memory_pools = 0; });
    std::string message;
    const Graph graph(stream, [&] {
      message =
          error_of([&] { run(operands.call(), {.context = &context, .stream = stream.get()}); },
                   ErrorCode::unsupported);
      stand_in_control()->clear_fault();
    });
    CAPTURE(message);
    CHECK(contains(message, "Exec::workspace"));
  }
}

TEST_CASE("each width of keyed rows gets a kernel of its own, unless that is off", "[cuda]") {
  ON_THE_GPU(backend)
  for (const Specialize specialize : {Specialize::automatic, Specialize::never}) {
    const Context context = backend.context(specialize);
    solve_and_check(with_keys("segment_sum", {1, 0, 1}, 2, 6), context);
    const std::uint64_t compiles = kernels_made(context);
    solve_and_check(with_keys("segment_sum", {1, 0, 1}, 2, 7), context);
    solve_and_check(with_keys("segment_sum", {4, 4}, 5, 7), context);
    CHECK(kernels_made(context) - compiles == (specialize == Specialize::never ? 0 : 1));
  }
}

}  // namespace
}  // namespace rowjit::test
