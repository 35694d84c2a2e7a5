// The caller's stream, eagerly and under capture.
#include "runtime/cuda/tooling.hpp"
#include "tests/cuda/driver.hpp"
#include "tests/cuda/samples.hpp"
#include "tests/support/allocations.hpp"

namespace rowjit::test {
namespace {

/// A call between a producer of its first input and a consumer of its first output. Unless all
/// three run in order, poison comes out.
class Pipeline {
 public:
  explicit Pipeline(const Problem& problem)
      : problem_(problem),
        operands_(problem),
        source_(DType::f32, problem.shape()),
        sink_(DType::f32, problem.shape()) {
    write(source_.tensor(), problem.input(inputs_of(problem.op()).front()));
    poison();
  }

  [[nodiscard]] const Call& call() const { return operands_.call(); }

  void enqueue(const Stream& stream, const std::function<void()>& op) const {
    const std::size_t bytes = element_count(problem_.shape()) * sizeof(float);
    runtime::gpu_copy(0, input().data(), source_.tensor().data(), bytes, stream.get());
    op();
    runtime::gpu_copy(0, sink_.tensor().data(), output().data(), bytes, stream.get());
  }

  /// Whether nothing has run since the last check.
  [[nodiscard]] bool idle() const { return operands_.unwritten(); }

  /// Leaves it ready to run again.
  void check(const Stream& stream) const {
    INFO(problem_.describe());
    stream.wait();
    Results results = operands_.results();
    results[outputs_of(problem_.op()).front()] = read(sink_.tensor());
    REQUIRE_NO_DIFFERENCE(compare_with_formula(problem_, results));
    poison();
  }

 private:
  [[nodiscard]] const Tensor& input() const {
    return call().tensors[inputs_of(problem_.op()).front()];
  }
  [[nodiscard]] const Tensor& output() const {
    return call().tensors[outputs_of(problem_.op()).front()];
  }

  void poison() const {
    std::vector tensors = {input(), sink_.tensor()};
    for (const std::string_view arg : outputs_of(problem_.op()))
      tensors.push_back(call().tensors[arg]);
    for (const Tensor& tensor : tensors)
      write_integers(tensor, Integers(element_count(tensor.shape()), -1));
  }

  Problem problem_;
  Operands operands_;
  Array source_, sink_;
};

std::vector<Problem> with_empty_ones(std::vector<Problem> problems) {
  problems.emplace_back("layer_norm_backward", Dims{0, 100});
  problems.emplace_back("layer_norm", Dims{2, 0});
  return problems;
}

TEST_CASE("all of a call's work goes to the caller's stream", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    const Stream stream;
    const Exec exec = {.context = &context, .stream = stream.get()};
    for (const Problem& problem : sample_problems()) {
      const Pipeline pipeline(problem);
      pipeline.enqueue(stream, [&] { run(pipeline.call(), exec); });
      pipeline.check(stream);
    }
  }
}

TEST_CASE("nothing is written ahead of the caller's stream", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const Stream stream;
    for (const Problem& problem : with_empty_ones(sample_problems())) {
      const Operands operands(problem);
      {
        const ScopedHold hold(stream);
        run(operands.call(), {.context = &context, .stream = stream.get()});
        // These copies wait for the default stream alone.
        const ScopedContext primary;
        for (const std::string_view arg : outputs_of(problem.op())) {
          const Tensor& output = operands[arg];
          std::vector<std::byte> bytes(element_count(output.shape()) * sizeof(float));
          if (bytes.empty()) continue;
          CALL_DRIVER(cuMemcpyDtoH, 3020, bytes.data(),
                      reinterpret_cast<CUdeviceptr>(output.data()), bytes.size());
          CHECK(is_poison(bytes));
        }
      }
      stream.wait();
      check_results(problem, operands);
    }
  }
}

TEST_CASE("a warm call neither allocates on the device nor waits", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const Stream stream;
    const Exec exec = {.context = &context, .stream = stream.get()};
    for (const Problem& problem : sample_problems()) {
      INFO(problem.describe());
      const Operands operands(problem);
      const PreparedOp prepared(operands.call(), exec);
      run(operands.call(), exec);
      const stand_in::Counts before = stand_in_counts();
      for (int call = 0; call < 2; ++call) {
        run(operands.call(), exec);
        prepared(exec);
      }
      const stand_in::Counts after = stand_in_counts();
      CHECK(after.launches >= before.launches + 4);
      CHECK(after.allocations == before.allocations);
      CHECK(after.synchronizations == before.synchronizations);
      CHECK(after.module_loads == before.module_loads);
      CHECK(after.live_events == before.live_events);
      stream.wait();
      check_results(problem, operands);
    }
  }
}

TEST_CASE("a warm prepared call with a workspace allocates nothing on the host", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    const Stream stream;
    for (const Problem& problem : sample_problems()) {
      INFO(problem.describe());
      const Operands operands(problem);
      const DeviceBuffer workspace(workspace_bytes_of(operands.call(), {.context = &context}));
      const Exec exec = {
          .context = &context, .stream = stream.get(), .workspace = workspace.bytes()};
      const PreparedOp prepared(operands.call(), exec);
      prepared(exec);
      CHECK(allocations_outside_driver([&] {
              prepared(exec);
              prepared(operands.call(), exec);
            }) == 0);
      CHECK(allocations_outside_driver([&] { PreparedOp(operands.call(), exec); }) > 0);
      stream.wait();
      check_results(problem, operands);
    }
  }
}

TEST_CASE("a graph captures prepared and plain calls, with a workspace or without", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    const Stream stream, other;
    for (const Problem& problem : sample_problems()) {
      const Pipeline pipeline(problem);
      const PreparedOp prepared(pipeline.call(), {.context = &context});
      const DeviceBuffer workspace(workspace_bytes_of(pipeline.call(), {.context = &context}));
      for (const bool is_prepared : {true, false}) {
        for (const std::span<std::byte> memory : {workspace.bytes(), std::span<std::byte>()}) {
          CAPTURE(is_prepared, memory.size());
          const Exec exec = {.context = &context, .stream = stream.get(), .workspace = memory};
          const Graph graph(stream, [&] {
            pipeline.enqueue(stream,
                             [&] { is_prepared ? prepared(exec) : run(pipeline.call(), exec); });
          });
          stream.wait();
          CHECK(pipeline.idle());
          for (const Stream* const replaying : {&stream, &other}) {
            graph.launch(*replaying);
            pipeline.check(*replaying);
          }
        }
      }
    }
  }
}

TEST_CASE("a graph outlives its kernels' context, prepared call and place in the cache", "[cuda]") {
  ON_THE_GPU(backend) {
    const Stream stream;
    const Pipeline plain(split_problem()), ready(summing_problem());
    load_a_module();
    const std::int64_t modules = backend.simulated ? stand_in_counts().live_modules : 0;
    std::optional<Graph> graph;
    {
      const Context context({.cache_capacity = 1});
      const Exec exec = {.context = &context, .stream = stream.get()};
      const PreparedOp prepared(ready.call(), exec);
      graph.emplace(stream, [&] {
        ready.enqueue(stream, [&] { prepared(exec); });
        // This one is compiled and loaded during the capture.
        plain.enqueue(stream, [&] { run(plain.call(), exec); });
      });
      solve(small_problem(), context);
      CHECK(context.stats().evictions == 3);
    }
    for (int replay = 0; replay < 2; ++replay) {
      load_a_module();
      graph->launch(stream);
      plain.check(stream);
      ready.check(stream);
    }
    if (!backend.simulated) return;
    CHECK(stand_in_counts().live_modules == modules + 2);
    graph.reset();
    load_a_module();
    CHECK(stand_in_counts().live_modules == modules);
    CHECK(stand_in_counts().live_user_objects == 0);
  }
}

TEST_CASE("a cold call on one stream does not spoil a capture on another", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context context;
    const Stream captured, eager;
    const Pipeline pipeline(small_problem());
    const Problem problem = summing_problem();
    const Operands operands(problem);
    const Graph graph(captured, [&] {
      pipeline.enqueue(captured, [&] {
        run(pipeline.call(), {.context = &context, .stream = captured.get()});
        run(operands.call(), {.context = &context, .stream = eager.get()});
      });
    });
    eager.wait();
    check_results(problem, operands);
    graph.launch(captured);
    pipeline.check(captured);
  }
}

}  // namespace
}  // namespace rowjit::test
