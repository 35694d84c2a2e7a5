// Calls that are large enough for threads, split rows or non-temporal stores.
#include <algorithm>
#include <utility>

#include "tests/support/check.hpp"
#include "tests/support/process_state.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

constexpr std::int64_t kShortestSplitRow = 131072;
constexpr std::int64_t kStreamedBytes = std::int64_t{16} << 20;

TEST_CASE("threads that share the rows do not change the bits", "[ops][large]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    for (const auto& [rows, cols] : {std::pair{40009, 13}, {701, 769}, {7, 70001}}) {
      if (!backend.compiles() && (cols != 769 || !in_sample(turn_of(op), 2))) continue;
      const Problem problem(op, {rows, cols}, cols == 769 ? DType::bf16 : DType::f32);
      const Results results = solve_and_check(problem, backend.context());
      check_same_bits(problem, results, backend.context(Specialize::always, 2));
      const Context context = backend.context(Specialize::never, 5);
      check_same_bits(problem, results, context, {.in_place = 1});
      check_same_bits(problem, results, context, {Order::transposed});
      check_same_bits(problem, results, context, {Order::scattered});
    }
  }
}

TEST_CASE("threads share rows whose axes do not merge", "[ops][large]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    if (short_run_skips(turn_of(op) + (backend.compiles() ? 0 : 3), 4)) continue;
    const Problem problem(op, {37, 101, 131}, DType::f32, {{"axis", is_norm(op) ? 2 : 1}});
    const Results results = solve_and_check(problem, backend.context());
    check_same_bits(problem, results, backend.context(Specialize::never, 3),
                    {.data_strides = {(101 * 131) + 7, 131, 1}});
  }
}

TEST_CASE("threads that share one long row do not change the bits", "[ops][large]") {
  FOR_EACH_CPU_JIT_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    // Tells whether the rows were split.
    const auto check = [&](std::int64_t rows, std::int64_t cols, DType dtype) {
      const Problem problem(op, {rows, cols}, dtype);
      const Context logging =
          backend.context({.specialize = Specialize::never, .num_threads = 4, .verbose = 1});
      Results results;
      const std::string log =
          standard_error_of([&] { results = solve_and_check(problem, logging); });
      check_same_bits(problem, results, backend.context(), {.edge = Edge::start});
      if (!backend.emulated) {
        check_same_bits(problem, results, backend.context(Specialize::always, 7),
                        {.in_place = 1, .edge = Edge::start});
      }
      return contains(log, "split");
    };
    if (backend.emulated && !in_sample(turn_of(op) + 1, 4)) continue;
    CHECK(check(1, (2 * kShortestSplitRow) + 37, DType::f16));
    if (backend.emulated) continue;
    if (in_sample(turn_of(op), 2)) CHECK(check(3, (2 * kShortestSplitRow) + 1, DType::bf16));
    if (in_sample(turn_of(op) + 1, 2)) CHECK(check(1, (8 * kShortestSplitRow) + 5, DType::f32));
    CHECK_FALSE(check(2, kShortestSplitRow - 1, DType::f32));
    check(2, kShortestSplitRow, DType::f32);
  }
}

TEST_CASE("an output that holds what a long row keeps gets the same bits", "[ops][large]") {
  FOR_EACH_BACKEND_IN(backend, native_jit_backends()) {
    for (const std::int64_t cols : {200003, 600001}) {
      const Problem problem("softmax", {3, cols});
      const Context context = backend.context(Specialize::never);
      const Results results = solve_and_check(problem, context);
      check_same_bits(problem, results, backend.context(Specialize::always));
      check_same_bits(problem, results, context, {.in_place = 1});
      check_same_bits(problem, results, context, {Order::scattered});
    }
  }
}

TEST_CASE("a split row is right when its chunks differ wildly", "[ops][large]") {
  constexpr std::int64_t kCols = (2 * kShortestSplitRow) + 5;
  constexpr std::array kForwardOps = {"layer_norm", "rms_norm", "softmax", "log_softmax"};
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_backends())) FOR_EACH_OP_IN(op, kForwardOps) {
    // On a GPU, that is a row that several blocks hold in registers.
    const std::int64_t cols = backend.on_gpu() ? 65541 : kCols;
    const auto check = [&](const Problem& problem) {
      const Results results =
          solve_and_check(problem, backend.context(Specialize::never, 4), {.in_place = 1});
      check_same_bits(problem, results, backend.context());
    };
    const Problem ordinary(op, {2, cols});
    for (const double special : {1e4, 1e30, -kInfinity, kNan}) {
      CAPTURE(special);
      // The first row starts with the special value, and the second is half made of it.
      check(
          Problem(ordinary).set_row("x", 0, {special}).set_row("x", 1, Values(cols / 2, special)));
    }
    check(Problem(ordinary).set("x", {1e-25, -3e-25, 7e-26}).set_option("eps", 0));
  }
}

TEST_CASE("outputs that bypass the caches give the same bits", "[ops][large]") {
  struct Streamed {
    std::string_view op;
    std::int64_t cols;
    DType output;
    std::int64_t alignment;  ///< Of each row, in bytes.
    bool emulate = false;
  };
  constexpr std::array<Streamed, 11> kCases = {{
      {"rms_norm", 1036, DType::f32, 16, true},
      {"rms_norm", 1040, DType::f32, 64, true},
      {"rms_norm_backward", 1032, DType::f32, 32},
      {"layer_norm", 1032, DType::bf16, 16},
      {"layer_norm", 1037, DType::f32, 4},
      {"layer_norm_backward", 1040, DType::f32, 64},
      {"layer_norm_backward", 192, DType::f32, 64},
      {"softmax", 44, DType::f32, 16},
      {"softmax_backward", 1036, DType::f32, 16},
      {"log_softmax", 96, DType::f16, 64},
      {"log_softmax_backward", 40, DType::f32, 32},
  }};
  FOR_EACH_CPU_JIT_BACKEND(backend) {
    const Context context = backend.context();
    for (const auto& [op, cols, dtype, alignment, emulate] : kCases) {
      if (backend.emulated && !(emulate && in_sample(alignment / 64, 2))) continue;
      const std::string_view output = outputs_of(op).front();
      Problem problem(op, {(kStreamedBytes / size_of(dtype) / cols) + 3, cols}, DType::bf16);
      problem.retype(output, dtype);
      Placement placement{.edge = Edge::start};
      // The first row is aligned even where the others are not.
      placement.shifts[output] = std::max<std::int64_t>(alignment, 16) / size_of(dtype);
      const Results results = solve_and_check(problem, context, placement);
      if (backend.emulated) continue;
      placement.shifts[output] = 1;
      check_same_bits(problem, results, context, placement);
    }
  }
}

TEST_CASE("outputs that start inside a line, alike or not, give the same bits", "[ops][large]") {
  FOR_EACH_CPU_JIT_BACKEND(backend) {
    if (backend.emulated) continue;
    const Context context = backend.context();
    for (const char* const text :
         {"add_rms_norm 2050x1027", "softmax 130x32769", "softmax_backward 2x19x57600 axis=1",
          "softmax 2x150x14400 bf16 axis=1", "softmax 2x66000x16 axis=1",
          "group_norm 1x2048x1030 channels-last"}) {
      CAPTURE(text);
      const Case form = parse_case(text);
      const Problem problem(form);
      Placement placement = form.placement;
      placement.edge = Edge::start;
      const Results results = solve_and_check(problem, context, placement);
      placement.shift = 3;
      check_same_bits(problem, results, context, placement);
      if (outputs_of(form.op).size() == 1) continue;
      placement.shifts[outputs_of(form.op).front()] = 4;
      check_same_bits(problem, results, context, placement);
    }
  }
}

}  // namespace
}  // namespace rowjit::test
