// The driver's contexts, and several threads and devices.
#include <deque>
#include <future>

#include "runtime/cuda/tooling.hpp"
#include "tests/cuda/driver.hpp"
#include "tests/cuda/samples.hpp"
#include "tests/support/child.hpp"
#include "tests/support/threads.hpp"

namespace rowjit::test {
namespace {

using enum ScopedContext::Kind;

bool has_second_gpu() {
  if (gpu_count() < 2) WARN("Skipping a test that needs two GPUs");
  return gpu_count() >= 2;
}

TEST_CASE("a new thread needs no context, and is left without one", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    for (const Problem& problem : sample_problems()) {
      const Operands operands(problem);
      const auto call = [&] {
        run(operands.call(), {.context = &context});
        return current_context();
      };
      CHECK(std::async(std::launch::async, call).get() == nullptr);
      check_results(problem, operands);
    }
  }
}

TEST_CASE("a second device shares the compile, and the caller's context stays current", "[cuda]") {
  ON_THE_GPU(backend) {
    if (!has_second_gpu()) return;
    const Context context = backend.context();
    const std::vector<runtime::GpuSummary> gpus = runtime::list_gpus();
    for (const Problem& problem : sample_problems()) {
      const Results results = solve_and_check(problem, context);
      const std::uint64_t compiles = kernels_made(context);
      for (const int device : {0, 1}) {
        const ScopedDevice tensors(gpu(device));
        const ScopedContext other(1 - device);
        solve_and_check(problem, context);
        CHECK(current_context() == other.get());
      }
      if (gpus[0].arch == gpus[1].arch) CHECK(kernels_made(context) == compiles);
      check_same_bits(problem, results, context);
    }
  }
}

TEST_CASE("a kernel runs in the caller's own context, also when that is made anew", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    for (const Problem& problem : {summing_problem(), split_problem()}) {
      const Results expected = solve_and_check(problem, context);
      const std::uint64_t compiles = kernels_made(context);
      for (int round = 0; round < 3; ++round) {
        const ScopedContext own(0, kOwn);
        const OwnOperands operands(problem);
        run(operands.call(), {.context = &context});
        CHECK(current_context() == own.get());
        REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), expected));
      }
      check_same_bits(problem, expected, context);
      CHECK(kernels_made(context) == compiles);
    }
  }
}

TEST_CASE("a stream's context goes before the current one", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    const Problem problem = summing_problem();
    const ScopedContext own(0, kOwn);
    const Stream stream(own);
    const OwnOperands operands(problem);
    {
      const ScopedContext primary;
      run(operands.call(), {.context = &context, .stream = stream.get()});
      CHECK(current_context() == primary.get());
    }
    REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
  }
}

TEST_CASE("a prepared call survives a reset of the primary context", "[cuda]") {
  if (!is_fresh_process()) {
    ON_THE_GPU(backend) rerun_in_fresh_process();
    return;
  }
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    const Problem problem = summing_problem();
    std::optional<PreparedOp> prepared;
    for (int round = 0; round < 3; ++round) {
      {
        const ScopedContext primary;
        const OwnOperands operands(problem);
        if (!prepared) prepared.emplace(operands.call(), Exec{.context = &context});
        // This thread has no context, so the library falls back on the one that it retained.
        std::async(std::launch::async, [&] { (*prepared)(operands.call()); }).get();
        REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
      }
      CALL_DRIVER(cuDevicePrimaryCtxReset, 11000, 0);
    }
    // Its own kernel, and the one for any strides.
    CHECK(kernels_made(context) == 2);
  }
}

TEST_CASE("a stream of another device is refused", "[cuda]") {
  ON_THE_GPU(backend) {
    if (!has_second_gpu()) return;
    const Context context = backend.context();
    const Operands operands(small_problem());
    const Stream stream(1);
    const std::string message =
        error_of([&] { run(operands.call(), {.context = &context, .stream = stream.get()}); });
    CAPTURE(message);
    CHECK(message.starts_with("softmax_backward: "));
    CHECK(contains(message, "stream"));
    stream.wait();
    CHECK(operands.unwritten());
  }
}

TEST_CASE("threads may share a context, on streams and devices of their own or not", "[cuda]") {
  enum class Sharing : std::uint8_t { kOwnStreams, kOneStream, kDefaultStream, kThreadStreams };
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    for (const Sharing sharing : {Sharing::kOwnStreams, Sharing::kOneStream,
                                  Sharing::kDefaultStream, Sharing::kThreadStreams}) {
      CAPTURE(sharing);
      // No two threads have the same rows, so one that took another's scratch would be wrong.
      std::vector<Problem> problems;
      std::deque<Operands> operands;
      std::deque<Stream> streams;
      std::vector<int> devices;
      for (int index = 0; index < kThreads; ++index) {
        problems.push_back(index < 6 ? summing_problem().slice(index, 140)
                                     : split_problem().slice(index % 2, 1));
        devices.push_back(sharing == Sharing::kOwnStreams ? index % gpu_count() : 0);
        const ScopedDevice device(gpu(devices.back()));
        operands.emplace_back(problems.back());
        streams.emplace_back(devices.back());
      }
      CHECK(failures_among_threads([&](int index) {
              const std::array<CUstream, 4> choices = {streams[index].get(), streams[0].get(),
                                                       nullptr, CU_STREAM_PER_THREAD};
              const auto stream = choices.at(static_cast<std::size_t>(sharing));
              for (int call = 0; call < (backend.simulated ? 4 : 200); ++call) {
                run(operands[index].call(), {.context = &context, .stream = stream});
              }
              const ScopedContext current(devices[index]);
              CALL_DRIVER(cuStreamSynchronize, 2000, stream);
              return compare_with_formula(problems[index], operands[index].results()).empty();
            }) == 0);
    }
  }
}

TEST_CASE("a forked child gets an error from the GPU and results from the CPU", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context;
    const Problem problem = small_problem();
    const Operands operands(problem);
    const PreparedOp prepared(operands.call(), {.context = &context});
    solve_and_check(problem, context);
    const Operands cold(summing_problem());
    const std::uint64_t misses = context.stats().misses;
    auto compiling =
        std::async(std::launch::async, [&] { run(cold.call(), {.context = &context}); });
    const auto names_the_fork = [](const std::function<void()>& action) {
      try {
        action();
      } catch (const Error& error) {
        return contains(error.what(), "fork");
      }
      return false;
    };
    // The other thread has begun its compile, which takes far longer than the fork.
    for (int wait = 0; wait < 50 && context.stats().misses == misses; ++wait) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    CHECK(succeeds_in_child([&] {
      const ScopedDevice cpu({});
      const Operands on_cpu(problem);
      run(on_cpu.call(), {.context = &context});
      return compare_with_formula(problem, on_cpu.results()).empty() &&
             names_the_fork([&] { run(operands.call(), {.context = &context}); }) &&
             names_the_fork([&] { run(cold.call(), {.context = &context}); }) &&
             names_the_fork(prepared);
    }));
    compiling.get();
    check_results(summing_problem(), cold);
    prepared();
    check_results(problem, operands);
  }
}

}  // namespace
}  // namespace rowjit::test
