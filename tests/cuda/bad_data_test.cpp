// A call that meets bad data on a GPU leaves NaN in its outputs, and a later call raises the fault.
#include "tests/cuda/driver.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("a stopped call fills its outputs however threads share a row", "[variants]") {
  ON_THE_GPU(backend) {
    struct Stopped {
      const char* op;
      Dims shape;
      DType dtype;
      Order order = Order::dense;
      Options options = {{"top_k", 2}};
    };
    const Options each_row = {{"axis", 1}, {"reduction", "none"}, {"top_k", 2}};
    for (const auto& [op, shape, dtype, order, options] : std::initializer_list<Stopped>{
             {"softmax", {5, 1000}, DType::f16, Order::gapped},
             {"softmax_backward", {3, 5, 13}, DType::bf16, Order::scattered},
             {"cross_entropy", {3, 20, 9}, DType::f32, Order::dense, each_row},
             {"cross_entropy", {3, 0}, DType::f32},
             {"cross_entropy_backward", {2, 9000}, DType::f32},
             {"cross_entropy_backward", {19, 16500}, DType::f32},
             {"cross_entropy_backward", {1, 131080}, DType::bf16}}) {
      Problem problem = with_all_inputs(op, shape, dtype, options);
      const char* const name = problem.has("target") ? "target" : "lengths";
      problem.at(name).integers.back() = -7;
      check_bad_data(problem, backend.context(), {name, "got -7"}, order);
    }
  }
}

/// A loss with a bad target, and a sound call to follow it. Their kernels are loaded.
struct BadThenSound {
  explicit BadThenSound(const Backend& backend) : context(backend.context()) {
    run(bad.call(), exec);
    fault = error_of([&] { check(stream.get()); }, ErrorCode::invalid_data);
    run_and_wait(sound.call(), exec);
    sound.load(update);
  }

  /// Requires that `call` raises the fault without any work on the GPU, and then works.
  void check_raises_once(const std::function<void()>& call) const {
    const Results before = sound.results();
    const stand_in::Counts counts = stand_in_counts();
    CHECK(error_of(call, ErrorCode::invalid_data) ==
          fault + ", in an earlier call on the GPU; this call of sparse_sgd did not run");
    CHECK(stand_in_counts().synchronizations == counts.synchronizations);
    CHECK(stand_in_counts().launches == counts.launches);
    REQUIRE_NOTHROW(check(stream.get()));
    REQUIRE_NO_DIFFERENCE(compare_bits(sound.results(), before));
    REQUIRE_NOTHROW(call());
    REQUIRE_NOTHROW(check(stream.get()));
    check_results(update, sound);
    sound.load(update);
  }

  Context context;
  Stream stream;
  Exec exec = {.context = &context, .stream = stream.get()};
  Operands bad{with_all_inputs("cross_entropy", {4, 7}, DType::f32, {{"top_k", 2}})
                   .set("target", {0, 1, 7, 2})};
  Problem update = with_keys("sparse_sgd", {1, 0, 1}, 2, 4);
  Operands sound{update};
  std::string fault;
};

TEST_CASE("once the kernel has finished, the next call on its stream raises the fault") {
  ON_THE_STAND_IN(backend) {
    const BadThenSound test(backend);
    CHECK(test.fault ==
          "cross_entropy: target: expected ignore_index or classes from 0 to 6, got 7 at "
          "position 2");
    run(test.bad.call(), test.exec);
    test.stream.wait();
    test.check_raises_once([&] { run(test.sound.call(), test.exec); });

    run(test.bad.call(), test.exec);
    test.stream.wait();
    CHECK_NOTHROW(workspace_bytes_of(test.sound.call(), test.exec));
    const PreparedOp prepared(test.sound.call(), test.exec);
    test.check_raises_once([&] { prepared(); });
  }
}

TEST_CASE("no call waits for a fault, or raises one of another stream") {
  ON_THE_STAND_IN(backend) {
    const BadThenSound test(backend);
    const stand_in::Counts before = stand_in_counts();
    {
      const ScopedHold hold(test.stream);
      run(test.bad.call(), test.exec);
      CHECK_NOTHROW(run(test.sound.call(), test.exec));
    }
    CHECK(stand_in_counts().synchronizations == before.synchronizations);
    test.stream.wait();
    check_results(test.update, test.sound);
    const Stream other;
    CHECK_NOTHROW(
        run_and_wait(test.sound.call(), {.context = &test.context, .stream = other.get()}));
    CHECK(error_of([&] { check(test.stream.get()); }, ErrorCode::invalid_data) == test.fault);
    CHECK_NOTHROW(run_and_wait(test.sound.call(), test.exec));
  }
}

TEST_CASE("a capture raises no fault, and the next call outside one raises a graph's") {
  ON_THE_STAND_IN(backend) {
    const BadThenSound test(backend);
    const auto next_call = [&] { run(test.sound.call(), test.exec); };
    const Graph graph(test.stream, [&] { run(test.bad.call(), test.exec); });
    for (const bool replays : {false, true}) {
      write(test.bad["loss"], Values{1});
      replays ? graph.launch(test.stream) : run(test.bad.call(), test.exec);
      test.stream.wait();
      CHECK(same_bits(test.bad.results()["loss"], Values{kNan}));
      const Graph another(test.stream, [&] { CHECK_NOTHROW(next_call()); });
      test.check_raises_once(next_call);
    }
  }
}

}  // namespace
}  // namespace rowjit::test
