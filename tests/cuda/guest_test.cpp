// What a warm call asks of the driver, and where its workspace comes from.
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <deque>
#include <functional>
#include <utility>

#include "runtime/call/by_name.hpp"
#include "runtime/cuda/workspace.hpp"
#include "runtime/kernels/run.hpp"
#include "tests/cuda/driver.hpp"
#include "tests/cuda/samples.hpp"
#include "tests/support/process_state.hpp"

namespace {
thread_local int getpid_calls = 0;
}

extern "C" pid_t getpid() noexcept {
  ++getpid_calls;
  return static_cast<pid_t>(syscall(SYS_getpid));
}

namespace rowjit::test {
namespace {

/// Its memory is off a cache line, and ends at a guard.
class OneBlockFramework final : public runtime::Framework {
 public:
  explicit OneBlockFramework(const Call& call, const Context& context)
      : block_(workspace_bytes_of(call, {.context = &context}) + 1, Edge::start, 1) {}

  std::byte* allocate(std::int64_t bytes) override {
    REQUIRE(bytes <= std::ssize(block_.bytes()));
    ++requests_;
    return block_.bytes().data();
  }
  [[nodiscard]] int requests() const { return requests_; }

 private:
  DeviceBuffer block_;
  int requests_ = 0;
};

void run_for(runtime::Framework& framework, const Call& call, const Exec& exec) {
  runtime::Call named = runtime::usual_call(runtime::find_op(call.op));
  for (const auto& [name, tensor] : call.tensors) runtime::set_tensor(named, name, tensor);
  runtime::run(named, exec, &framework);
}

/// All that it makes, but for the launches and memsets after the first.
std::int64_t driver_calls_of(const std::function<void()>& call) {
  const auto read = [] {
    const stand_in::Counts counts = stand_in_counts();
    return std::pair(counts.calls,
                     counts.launches + stand_in_control()->count_calls("cuMemsetD32Async"));
  };
  const auto [calls, launches] = read();
  const int getpids = getpid_calls;
  call();
  CHECK(getpid_calls == getpids);
  const auto [calls_after, launches_after] = read();
  REQUIRE(launches_after > launches);
  return (calls_after - calls) - (launches_after - launches - 1);
}

TEST_CASE("a warm prepared call, or a framework's, makes at most five driver calls", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const ScopedContext current(0, ScopedContext::Kind::kOwn);
    const Stream one(current), other(current);
    for (const Problem& problem :
         {small_problem(), summing_problem().slice(0, 40), Problem("cross_entropy", {6, 9}),
          with_keys("dedup_sum", {1, 0, 1}, 2, 6)}) {
      INFO(problem.describe());
      const OwnOperands operands(problem);
      const Call& call = operands.call();
      const PreparedOp prepared(call, {.context = &context});
      const DeviceBuffer workspace(workspace_bytes_of(call, {.context = &context}));
      OneBlockFramework framework(call, context);
      for (const bool is_warm : {false, true}) {
        for (CUstream stream : {one.get(), other.get(), CUstream(), CU_STREAM_PER_THREAD}) {
          const Exec exec = {.context = &context, .stream = stream};
          const Exec with_memory = {.stream = stream, .workspace = workspace.bytes()};
          const std::array counts = {driver_calls_of([&] { prepared(exec); }),
                                     driver_calls_of([&] { prepared(call, with_memory); }),
                                     driver_calls_of([&] { run_for(framework, call, exec); })};
          CALL_DRIVER(cuStreamSynchronize, 2000, stream);
          if (!is_warm) continue;
          // A buffer of the library's gets an event.
          CHECK(counts[0] <= 5);
          CHECK(counts[1] == 4);
          CHECK(counts[2] == 4);
        }
      }
      REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
    }
  }
}

TEST_CASE("five are also enough on a thread that has no context", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const Stream stream;
    const Operands operands(small_problem());
    const PreparedOp prepared(operands.call(), {.context = &context, .stream = stream.get()});
    prepared();
    CHECK(driver_calls_of([&] { prepared(); }) == 5);
    CHECK(current_context() == nullptr);
    stream.wait();
    check_results(small_problem(), operands);
  }
}

TEST_CASE("a warm plain call asks the driver about each address", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const ScopedContext current;
    const Operands operands(small_problem());
    const auto call = [&] { run(operands.call(), {.context = &context}); };
    call();
    const std::int64_t before = stand_in_control()->count_calls("cuPointerGetAttributes");
    CHECK(driver_calls_of(call) == 4 + 3);
    CHECK(stand_in_control()->count_calls("cuPointerGetAttributes") == before + 3);
    check_results(small_problem(), operands);
  }
}

TEST_CASE("a framework's call takes no memory from the driver, even in a graph", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const Stream stream;
    const Exec exec = {.context = &context, .stream = stream.get()};
    const Problem problem = summing_problem();
    const Operands eager(problem), captured(problem);
    OneBlockFramework framework(eager.call(), context);
    const std::int64_t allocations = stand_in_counts().allocations;
    run_for(framework, eager.call(), exec);
    const Graph graph(stream, [&] { run_for(framework, captured.call(), exec); });
    CHECK(framework.requests() == 2);
    CHECK(stand_in_counts().allocations == allocations);
    graph.launch(stream);
    stream.wait();
    check_results(problem, eager);
    check_results(problem, captured);
  }
}

TEST_CASE("a known stream may take a first call while another is captured", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    const ScopedContext primary;
    const Stream captured;
    const Operands in_graph(small_problem());
    const ScopedContext own(0, ScopedContext::Kind::kOwn);
    const Stream eager(own);
    const Exec exec = {.context = &context, .stream = eager.get()};
    const Problem problem("cross_entropy", {6, 9});
    const OwnOperands first(small_problem()), second(problem);
    run(first.call(), exec);
    const Graph graph(captured, [&] {
      run(in_graph.call(), {.context = &context, .stream = captured.get()});
      // It loads a module, and allocates a workspace and the records of faults.
      CALL_DRIVER(cuCtxPushCurrent, 4000, own.get());
      run(second.call(), exec);
      CALL_DRIVER(cuCtxPopCurrent, 4000, nullptr);
    });
    REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, second.results()));
  }
}

TEST_CASE("the pool holds a large buffer, and frees it when it is outgrown", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const ScopedContext own(0, ScopedContext::Kind::kOwn);
    const Stream stream(own);
    const auto borrow = [&](std::int64_t mib) {
      const runtime::cuda::Scope scope(0, stream.get());
      runtime::cuda::BorrowedMemory(scope, nullptr, mib << 20).give_back();
    };
    const stand_in::Counts before = stand_in_counts();
    const auto mib_held = [&] { return (stand_in_counts().live_bytes - before.live_bytes) >> 20; };
    for (const std::int64_t mib : {300, 300, 257, 320}) borrow(mib);
    CHECK(stand_in_counts().allocations == before.allocations + 1);
    CHECK(mib_held() == 320);
    borrow(321);
    CHECK(mib_held() == 352);
    borrow(3);
    CHECK(mib_held() == 352 + 4);
  }
}

/// Launches a kernel twice on the stream, so that its last launch has no fence, and evicts it.
void launch_twice(const Call& call, const Context& uncached, const Stream& stream) {
  const PreparedOp prepared(call, {.context = &uncached, .stream = stream.get()});
  prepared();
  prepared();
}

TEST_CASE("a kernel with no fence stays loaded until a later call on its stream is done",
          "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context(), uncached = backend.context({.cache_capacity = 0});
    const ScopedContext own(0, ScopedContext::Kind::kOwn);
    const Stream stream(own), other(own);
    const OwnOperands operands(small_problem()), elsewhere(small_problem());
    const auto unloads_at_a_load = [&] {
      const std::int64_t before = stand_in_counts().module_unloads;
      const PreparedOp loads(elsewhere.call(), {.context = &uncached, .stream = other.get()});
      return stand_in_counts().module_unloads - before;
    };
    const auto later_call = [&] {
      run(operands.call(), {.context = &context, .stream = stream.get()});
    };
    later_call();
    launch_twice(operands.call(), uncached, stream);
    stream.wait();
    // Only the kernel for any strides, and from then on the two that the load before has left.
    CHECK(unloads_at_a_load() == 1);
    {
      const ScopedHold hold(stream);
      later_call();
      CHECK(unloads_at_a_load() == 2);
    }
    stream.wait();
    CHECK(unloads_at_a_load() == 3);
    REQUIRE_NO_DIFFERENCE(compare_with_formula(small_problem(), operands.results()));
  }
}

TEST_CASE("kernels that were last used on streams that are gone do not pile up", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const TemporaryFolder folder;  // A store spares the compiles.
    const Context uncached = backend.context({.cache_capacity = 0, .cache_dir = folder / "store"});
    const ScopedContext own(0, ScopedContext::Kind::kOwn);
    const Problem problem = small_problem().slice(0, 1);
    std::deque<OwnOperands> operands;
    for (int round = 0; round < 70; ++round) operands.emplace_back(problem);
    const stand_in::Counts before = stand_in_counts();
    for (const OwnOperands& each : operands) launch_twice(each.call(), uncached, Stream(own));
    CHECK(stand_in_counts().synchronizations == before.synchronizations + 1);
    CHECK(stand_in_counts().live_modules <= before.live_modules + 8);
    for (const OwnOperands& each : operands)
      REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, each.results()));
  }
}

}  // namespace
}  // namespace rowjit::test
