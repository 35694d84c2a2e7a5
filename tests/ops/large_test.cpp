// Calls that are large enough for threads, split rows or non-temporal stores.
#include <utility>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

constexpr std::int64_t kShortestSplitRow = 131072;
constexpr std::int64_t kStreamedBytes = std::int64_t{16} << 20;

TEST_CASE("threads that share the rows do not change the bits", "[ops][large]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_OP(op) {
    for (const auto& [rows, cols] : {std::pair{40009, 13}, {701, 769}, {7, 70001}}) {
      const Problem problem(op, {rows, cols}, cols == 769 ? DType::bf16 : DType::f32);
      const Results results = solve_and_check(problem, backend.context());
      check_same_bits(problem, results, backend.context(Specialize::always, 2));
      const Context context = backend.context(Specialize::never, 5);
      check_same_bits(problem, results, context, Arrangement().in_place(problem));
      check_same_bits(problem, results, context, Arrangement::transposed(problem));
      check_same_bits(problem, results, context, Arrangement::scattered(problem));
    }
  }
}

TEST_CASE("threads share rows whose axes do not merge", "[ops][large]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_OP(op) {
    const Problem problem(op, {37, 101, 131}, DType::f32, is_norm(op) ? 2 : 1);
    const Results results = solve_and_check(problem, backend.context());
    check_same_bits(problem, results, backend.context(Specialize::never, 3),
                    Arrangement::with_strides({(101 * 131) + 7, 131, 1}));
  }
}

TEST_CASE("threads that share one long row do not change the bits", "[ops][large]") {
  FOR_EACH_JIT_BACKEND(backend) FOR_EACH_OP(op) {
    const auto check = [&](std::int64_t rows, std::int64_t cols, DType dtype) {
      const Problem problem(op, {rows, cols}, dtype);
      const Results results = solve_and_check(problem, backend.context(Specialize::never, 4));
      check_same_bits(problem, results, backend.context(), {.edge = Edge::start});
      if (backend.emulated) return;
      check_same_bits(problem, results, backend.context(Specialize::always, 7),
                      Arrangement{.edge = Edge::start}.in_place(problem));
    };
    check(1, (2 * kShortestSplitRow) + 37, DType::f16);
    if (backend.emulated) continue;
    check(2, kShortestSplitRow - 1, DType::f32);
    check(2, kShortestSplitRow, DType::f32);
    check(3, kShortestSplitRow + 1, DType::bf16);
    check(1, (8 * kShortestSplitRow) + 5, DType::f32);
  }
}

TEST_CASE("a split row is right when its chunks differ wildly", "[ops][large]") {
  constexpr std::int64_t kCols = (2 * kShortestSplitRow) + 5;
  constexpr std::array kForwardOps = {Op::layer_norm, Op::rms_norm, Op::softmax, Op::log_softmax};
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_OP_IN(op, kForwardOps) {
    const auto check = [&](const Problem& problem) {
      const Results results = solve_and_check(problem, backend.context(Specialize::never, 4),
                                              Arrangement().in_place(problem));
      check_same_bits(problem, results, backend.context());
    };
    const Problem ordinary(op, {2, kCols});
    for (const double special : {1e4, 1e30, -kInfinity, kNan}) {
      CAPTURE(special);
      // The first row starts with the special value, and the second is half made of it.
      check(Problem(ordinary)
                .set_row(Arg::x, 0, {special})
                .set_row(Arg::x, 1, Values(kCols / 2, special)));
    }
    check(Problem(ordinary).set(Arg::x, {1e-25, -3e-25, 7e-26}).set_eps(0));
  }
}

TEST_CASE("outputs that bypass the caches give the same bits", "[ops][large]") {
  FOR_EACH_JIT_BACKEND(backend) FOR_EACH_OP(op) {
    const Context context = backend.context();
    const auto check = [&](std::int64_t cols, DType dtype) {
      const std::int64_t rows = (kStreamedBytes / size_of(dtype) / cols) + 3;
      const Problem problem(op, {rows, cols}, dtype);
      // Aligned to 16 bytes and no more.
      Arrangement arrangement{.edge = Edge::start};
      const Arg output = outputs_of(op).front();
      arrangement.shifts[output] = 16 / size_of(dtype);
      const Results results = solve_and_check(problem, context, arrangement);
      if (backend.emulated) return;
      arrangement.shifts[output] = 1;
      check_same_bits(problem, results, context, arrangement);
    };
    if (backend.emulated && op != Op::rms_norm) continue;
    // Rows that stay aligned, and then rows of which only the first is.
    check(1036, DType::f32);
    if (backend.emulated || is_backward(op)) continue;
    if (op == Op::layer_norm) check(1037, DType::f32);
    if (op == Op::rms_norm) check(1032, DType::bf16);
    if (op == Op::softmax) check(44, DType::f32);
  }
}

}  // namespace
}  // namespace rowjit::test
