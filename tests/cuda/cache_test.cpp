// What a context compiles, loads and evicts for a GPU.
#include <deque>
#include <future>

#include "runtime/call/by_name.hpp"
#include "runtime/kernels/run.hpp"
#include "tests/cuda/driver.hpp"
#include "tests/cuda/samples.hpp"
#include "tests/support/process_state.hpp"
#include "tests/support/threads.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("the statistics count a GPU's kernels, apart from the CPU's", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context({.specialize = Specialize::never});
    solve_and_check(small_problem(5), context);
    const Stats first = context.stats();
    CHECK(first.hits == 0);
    CHECK(first.misses == 1);
    CHECK(first.compiles == 1);
    CHECK(first.entries == 1);
    CHECK(first.bytes > 0);
    CHECK(first.compile_seconds > 0);

    // Other rows, a length of the same class, and another alignment.
    const Problem other = small_problem(8).slice(0, 7);
    solve_and_check(other, context);
    solve_and_check(other, context, Placement().misaligned());
    const Stats second = context.stats();
    CHECK(second.hits == 2);
    CHECK(second.compiles == 1);
    CHECK(second.bytes == first.bytes);
    CHECK(second.evictions + second.disk_hits + second.interpreted_calls == 0);

    const ScopedDevice cpu({});
    solve_and_check(other, context);
    CHECK(context.stats().entries == (context.isa() == Isa::portable ? 1 : 2));
  }
}

TEST_CASE("the strides select the layout, and the log names it", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context({.max_isa = Isa::portable, .verbose = 1});
    const Problem problem = small_problem();
    const auto log_of = [&](const Placement& placement) {
      return standard_error_of([&] { solve_and_check(problem, context, placement); });
    };
    const std::string contiguous = log_of({});
    const std::string strided = log_of(Placement{Order::transposed});
    const std::string general = log_of(Placement{Order::scattered});
    CAPTURE(contiguous, strided, general);
    CHECK(contains(contiguous, "compiled softmax_backward"));
    CHECK(contains(contiguous, "sm_"));
    CHECK_FALSE(contains(contiguous, "layout="));
    CHECK(contains(strided, "layout=strided"));
    CHECK(contains(general, "layout=general"));
  }
}

TEST_CASE("an evicted kernel is not unloaded in flight, and is unloaded later", "[cuda]") {
  ON_THE_GPU(backend) {
    const Stream stream;
    for (const std::size_t capacity : {0, 1, 2}) {
      CAPTURE(capacity);
      load_a_module();
      std::deque<Operands> operands;
      const stand_in::Counts before = backend.simulated ? stand_in_counts() : stand_in::Counts();
      const Context context({.specialize = Specialize::always, .cache_capacity = capacity});
      constexpr std::int64_t kKernels = 4;
      for (std::int64_t i = 0; i < kKernels; ++i) operands.emplace_back(small_problem(2 + i));
      {
        const ScopedHold hold(stream);
        for (const Operands& each : operands) {
          run(each.call(), {.context = &context, .stream = stream.get()});
        }
        CHECK(context.stats().compiles == kKernels);
        CHECK(context.stats().entries == capacity);
        // The one that `load_a_module` left has gone.
        if (backend.simulated)
          CHECK(stand_in_counts().live_modules == before.live_modules - 1 + kKernels);
      }
      stream.wait();
      for (std::int64_t i = 0; i < kKernels; ++i) check_results(small_problem(2 + i), operands[i]);
      if (!backend.simulated) continue;

      operands.clear();
      load_a_module();
      const stand_in::Counts after = stand_in_counts();
      const auto cached = static_cast<std::int64_t>(capacity);
      CHECK(after.live_modules == before.live_modules + cached);
      CHECK(after.live_events <= before.live_events + cached);
      CHECK(after.live_allocations <= before.live_allocations);
    }
  }
}

TEST_CASE("events and buffers level off as streams come and go", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const Problem problem = summing_problem().slice(0, 40);
    const Operands operands(problem);
    const auto counts_after_streams = [&] {
      for (int round = 0; round < 100; ++round) {
        const Stream stream;
        run(operands.call(), {.context = &context, .stream = stream.get()});
        stream.wait();
      }
      return stand_in_counts();
    };
    const stand_in::Counts before = counts_after_streams();
    const stand_in::Counts after = counts_after_streams();
    CHECK(after.live_events <= before.live_events);
    CHECK(after.live_allocations <= before.live_allocations);
    CHECK(after.live_bytes <= before.live_bytes);
    check_results(problem, operands);
  }
}

TEST_CASE("threads that evict each other's kernels get right results", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context({.specialize = Specialize::always, .cache_capacity = 1});
    CHECK(failures_among_threads([&](int index) {
            const Problem problem = small_problem(2 + (index % 4));
            const Operands operands(problem);
            const Stream stream;
            run(operands.call(), {.context = &context, .stream = stream.get()});
            stream.wait();
            return compare_with_formula(problem, operands.results()).empty();
          }) == 0);
    CHECK(context.stats().entries == 1);
    CHECK(context.stats().evictions == context.stats().compiles - 1);
  }
}

/// Holds up the compile of `kGatedOp`.
struct Gate {
  std::promise<void> reached, opened;
  std::atomic<bool> armed = true;
  bool timed_out = false;
};
Gate* gate = nullptr;

constexpr auto kPatience = std::chrono::seconds(60);
constexpr auto kGatedParameters = std::to_array<ir::Parameter>({
    {"x", ir::Use::kInput, ir::kPerElement, ir::Precision::kAny},
    {"y", ir::Use::kOutput, ir::kPerElement, ir::Precision::kAny},
});

void gated_formula(ir::Formula& op) {
  if (gate->armed.exchange(false)) {
    gate->reached.set_value();
    gate->timed_out = gate->opened.get_future().wait_for(kPatience) != std::future_status::ready;
  }
  op.output("y", op.input("x") + 1);
}

constexpr ir::Op kGatedOp = {"gated", kGatedParameters,      {},
                             0,       ir::Reduces::kOneAxis, gated_formula};

TEST_CASE("a compile blocks the callers of its own kernel and no others", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context({.specialize = Specialize::never});
    solve(small_problem(), context);
    Gate own;
    gate = &own;
    const auto call_gated = [&] {
      const Array x(DType::f32, {1});
      write(x.tensor(), Values{1});
      runtime::Call call = runtime::usual_call(kGatedOp);
      call.tensors = {&x.tensor(), &x.tensor()};
      runtime::run(call, {.context = &context});
      return read(x.tensor());
    };
    auto first = std::async(std::launch::async, call_gated);
    REQUIRE(own.reached.get_future().wait_for(kPatience) == std::future_status::ready);
    auto second = std::async(std::launch::async, call_gated);

    solve_and_check(small_problem(), context);
    solve_and_check(small_problem(9), context);
    CHECK(second.wait_for(std::chrono::seconds(0)) == std::future_status::timeout);
    own.opened.set_value();
    CHECK(first.get() == Values{2});
    CHECK(second.get() == Values{2});
    CHECK_FALSE(own.timed_out);
    CHECK(context.stats().compiles == 3);
  }
}

}  // namespace
}  // namespace rowjit::test
