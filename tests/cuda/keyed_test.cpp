// The ops that group keys stay on the device: streams, graphs, and errors that come later.
#include <sstream>

#include "runtime/kernels/listing.hpp"
#include "tests/cuda/driver.hpp"
#include "tests/support/cases/ops/keys.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

/// Long enough for several blocks, and for a tree above the chains.
Problem sample(std::string_view op) { return with_keys(op, skewed_keys(2100, 300), 300, 4); }

std::string error_on(const Stream& stream) {
  return error_of([&] { rowjit::check(stream.get()); }, ErrorCode::invalid_data);
}

TEST_CASE("a warm call is a kernel each for keys and rows, and a memset for many keys", "[keyed]") {
  ON_THE_STAND_IN(backend) FOR_EACH_KEYED_OP(op) for (const bool many : {false, true}) {
    const Context context = backend.context();
    const Stream stream;
    const Exec exec = {.context = &context, .stream = stream.get()};
    const Problem problem = many ? sample(op) : with_keys(op, skewed_keys(200, 300), 300, 4);
    const Operands operands(problem);
    run_and_wait(operands.call(), exec);
    operands.load(problem);
    const auto calls_of = [](std::initializer_list<const char*> names) {
      std::int64_t calls = 0;
      for (const char* name : names) calls += stand_in_control()->count_calls(name);
      return calls;
    };
    const auto memsets = [&] { return calls_of({"cuMemsetD32Async", "cuMemsetD8Async"}); };
    const auto copies = [&] {
      return calls_of({"cuMemcpyDtoH", "cuMemcpyDtoHAsync", "cuMemcpyHtoD", "cuMemcpyHtoDAsync",
                       "cuMemcpyDtoD", "cuMemcpyDtoDAsync"});
    };
    const std::int64_t memsets_before = memsets(), copies_before = copies();
    const stand_in::Counts before = stand_in_counts();
    {
      const ScopedHold hold(stream);
      run(operands.call(), exec);
    }
    const stand_in::Counts after = stand_in_counts();
    CHECK(after.launches - before.launches == (op == "unique" ? 1 : 2));
    CHECK(memsets() - memsets_before == (many ? 1 : 0));
    CHECK(copies() == copies_before);
    CHECK(after.synchronizations == before.synchronizations);
    CHECK(after.allocations == before.allocations);
    CHECK(after.warp_instructions == before.warp_instructions);
    rowjit::check(stream.get());
    check_results(problem, operands);
  }
}

TEST_CASE("no bit of a sum depends on the GPU's size or on the order of its blocks", "[keyed]") {
  ON_THE_STAND_IN(backend) {
    const Problem problem = with_keys("dedup_sum", skewed_keys(9000, 3000), 3000, 3);
    const Context context = backend.context();
    const Results expected = solve_and_check(problem, context);
    for (const int multiprocessors : {1, 2}) {
      const ScopedConfig other([&](stand_in::Config& config) {
        config.reverse = 1;
        config.multiprocessors = multiprocessors;
      });
      // The library asks for the size of a device in each of its contexts.
      const ScopedContext own(0, ScopedContext::Kind::kOwn);
      const Stream stream(own);
      const Operands operands(problem);
      run_and_wait(operands.call(), {.context = &context, .stream = stream.get()});
      REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), expected));
    }
  }
}

// Other tests have room for one block, which then does the work of all.
TEST_CASE("keys are grouped alike by however many blocks the GPU has room for", "[keyed]") {
  ON_THE_STAND_IN(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    Problem problem = with_keys(op, skewed_keys(7000, 300), 300, 4);
    if (op == "unique") problem.set_option("sorted", 1);
    const Results expected = solve_and_check(problem, context);
    for (const int room : {2, 4}) {
      const ScopedConfig several([&](stand_in::Config& config) {
        config.resident_blocks = room;
        config.reverse = room / 4;
      });
      check_same_bits(problem, expected, context);
      if (op != "sparse_sgd") continue;
      Problem bad = problem;
      bad.keys()[6500] = bad.keys()[3000] = 300;
      const Operands operands(bad);
      const Results before = operands.results();
      CHECK(contains(error_of([&] { run_and_wait(operands.call(), {.context = &context}); },
                              ErrorCode::invalid_data),
                     "got 300 at position 3000"));
      REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), before));
    }
  }
}

TEST_CASE("a graph captures a call with keys, and takes new keys at each launch", "[keyed]") {
  ON_THE_GPU(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    const Stream stream;
    Problem problem = with_keys(op, skewed_keys(400, 50), 50, 4);
    const Operands operands(problem);
    const DeviceBuffer workspace(workspace_bytes_of(operands.call(), {.context = &context}));
    for (const std::span<std::byte> memory : {workspace.bytes(), std::span<std::byte>()}) {
      const Graph graph(stream, [&] {
        run(operands.call(), {.context = &context, .stream = stream.get(), .workspace = memory});
      });
      for (const std::int64_t bound : {50, 2}) {
        problem.keys() = skewed_keys(400, bound);
        operands.load(problem);
        graph.launch(stream);
        rowjit::check(stream.get());
        check_results(problem, operands);
      }
    }
  }
}

/// Enough keys for several blocks. Each form has a kernel of its own.
std::vector<Problem> steps_on_bags() {
  std::vector<Problem> problems;
  for (const std::string words : {"sparse_sgd mean=1", "sparse_adam +weights",
                                  "sparse_adagrad state[300]", "dedup_sum sorted=1"}) {
    problems.emplace_back(parse_case(words + " 7000x4 of 300 varied offsets[200]"));
  }
  return problems;
}

TEST_CASE("a graph captures a step on bags, and takes new offsets at each launch",
          "[keyed][bags][cuda]") {
  ON_THE_GPU(backend) for (Problem& problem : steps_on_bags()) {
    const Context context = backend.context();
    const Stream stream;
    const Operands operands(problem);
    const Graph graph(stream,
                      [&] { run(operands.call(), {.context = &context, .stream = stream.get()}); });
    Integers& offsets = problem.at("offsets").integers;
    offsets[198] = 6999;
    operands.load(problem);
    graph.launch(stream);
    rowjit::check(stream.get());
    check_results(problem, operands);

    offsets[198] = 7001;
    operands.load(problem);
    graph.launch(stream);
    CHECK(contains(error_on(stream), "from 0 to 7000, got 7001 at position 198"));
    REQUIRE_NO_DIFFERENCE(operands.damage(problem, true));
  }
}

TEST_CASE("a step on bags waits for nothing, and needs no room for all its blocks",
          "[keyed][bags][cuda]") {
  ON_THE_STAND_IN(backend) for (const Problem& problem : steps_on_bags()) {
    const Context context = backend.context();
    const Results expected = solve_and_check(problem, context);
    const ScopedConfig several([&](stand_in::Config& config) {
      config.resident_blocks = 4;
      config.reverse = 1;
    });
    const Stream stream;
    const Exec exec = {.context = &context, .stream = stream.get()};
    const Operands operands(problem);
    run_and_wait(operands.call(), exec);
    operands.load(problem);
    const stand_in::Counts before = stand_in_counts();
    run(operands.call(), exec);
    const stand_in::Counts after = stand_in_counts();
    CHECK(after.launches - before.launches == (problem.has("state") ? 3 : 2));
    CHECK(after.synchronizations == before.synchronizations);
    CHECK(after.allocations == before.allocations);
    rowjit::check(stream.get());
    REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), expected));
  }
}

TEST_CASE("a captured step of Adam follows its tensors, and reports each bad launch", "[keyed]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    const Stream stream, other;
    Problem problem = with_keys("sparse_adam", skewed_keys(40, 20), 20, 12);
    const Operands operands(problem.retype("step", DType::i64).retype("lr", DType::f32));
    const Graph graph(stream,
                      [&] { run(operands.call(), {.context = &context, .stream = stream.get()}); });
    const auto launch = [&](int number, const Stream& where, std::int64_t key) {
      problem.keys() = skewed_keys(40, 20, number);
      problem.keys()[33] = key;
      problem.options = {{"step", static_cast<double>(number)}, {"lr", 1.0 / (1 + number)}};
      for (const std::string_view part : {"keys", "step", "lr"}) operands.load(problem, part);
      graph.launch(where);
    };
    for (int number = 1; number <= 3; ++number) {
      launch(number, stream, 19);
      rowjit::check(stream.get());
      const Results results = operands.results();
      REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, results));
      advance_adam(problem);

      launch(number, other, 19 + number);
      CHECK(contains(error_on(other),
                     "below 20, got " + std::to_string(19 + number) + " at position 33"));
      launch(0, stream, 19);
      CHECK(error_on(stream) == "sparse_adam: step: expected a step of at least 1, got 0");
      REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), results));
    }
  }
}

TEST_CASE("the first call in a CUDA context may be captured", "[keyed]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const Operands operands(with_keys("sparse_sgd", {1, 5}, 2, 4));
    const ScopedContext own(0, ScopedContext::Kind::kOwn);
    const Stream stream(own);
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    CALL_DRIVER(cuStreamBeginCapture, 10010, stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
    CHECK_NOTHROW(run(operands.call(), {.context = &context, .stream = stream.get()}));
    CALL_DRIVER(cuStreamEndCapture, 10000, stream.get(), &graph);
    CALL_DRIVER(cuGraphInstantiateWithFlags, 11040, &executable, graph, 0);
    CALL_DRIVER(cuGraphDestroy, 10000, graph);
    CALL_DRIVER(cuGraphLaunch, 10000, executable, stream.get());
    CHECK(contains(error_on(stream), "got 5 at position 1"));
    CALL_DRIVER(cuGraphExecDestroy, 10000, executable);
  }
}

TEST_CASE("each stream reports its own first error, once, and goes on working", "[keyed]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const Stream left, right, sound;
    const Problem good = with_keys("sparse_sgd", {1, 0, 1}, 2, 4);
    const Operands earlier(with_keys("sparse_sgd", {1, 5}, 2, 4));
    const Operands later(with_keys("sparse_adam", {6, 1}, 2, 4));
    const Operands elsewhere(with_keys("segment_sum", {0, 0, 7}, 3, 4));
    const Operands behind(good), apart(good);
    const Exec on_left = {.context = &context, .stream = left.get()};
    const std::array<PreparedOp, 3> calls = {
        {{earlier.call(), on_left}, {later.call(), on_left}, {behind.call(), on_left}}};
    {
      const ScopedHold hold(left);  // Or else the second call might raise the first one's error.
      for (const PreparedOp& call : calls) call();
    }
    run(elsewhere.call(), {.context = &context, .stream = right.get()});
    run(apart.call(), {.context = &context, .stream = sound.get()});
    left.wait();
    right.wait();
    CHECK_NOTHROW(rowjit::check(sound.get()));
    CHECK_NOTHROW(rowjit::check());
    CHECK(error_on(right) == "segment_sum: ids: expected ids below 3, got 7 at position 2");
    CHECK(error_on(left) ==
          "sparse_sgd: keys: expected -1, padding_idx, or keys of at least 0 and below 2, got 5 at "
          "position 1");
    CHECK_NOTHROW(rowjit::check(left.get()));
    CHECK_NOTHROW(rowjit::check(right.get()));
    check_results(good, behind);
    check_results(good, apart);
  }
}

TEST_CASE("a stream that is being captured cannot be checked", "[keyed]") {
  ON_THE_GPU(backend) {
    solve(with_keys("unique", {1}), backend.context());
    const Stream stream;
    const Graph graph(stream, [&] {
      CHECK(error_of([&] { rowjit::check(stream.get()); }) ==
            "check: expected a stream that is not being captured");
    });
  }
}

TEST_CASE("kernels of keys do not spill, and have no atomics on floats", "[keyed]") {
  ON_THE_GPU(backend) {
    for (const auto& [descriptor, arch] : std::initializer_list<std::pair<const char*, int>>{
             {"unique dtype=i64 key_bound sorted inverse counts first count", 90},
             {"segment_sum dtype=f16 cols=32", 80},
             {"sparse_adam dtype=bf16 cols=2.. keys=i32 padding_idx step=i64 lr=f32", 90}}) {
      const runtime::Listing listing =
          runtime::compile_listing(descriptor, {.arch = arch}, runtime::ListingDepth::kBinary);
      CAPTURE(descriptor, arch, listing.log);
      std::size_t without_spills = 0;
      std::istringstream log(listing.log), ptx(listing.ptx);
      for (std::string line; std::getline(log, line);) {
        if (contains(line, " 0 bytes stack frame, 0 bytes spill stores")) ++without_spills;
      }
      CHECK(without_spills == listing.kernels.size());
      for (std::string word; ptx >> word;) {
        if (word.starts_with("atom.") || word.starts_with("red.")) CHECK(!contains(word, ".f"));
      }
    }
  }
}

}  // namespace
}  // namespace rowjit::test
