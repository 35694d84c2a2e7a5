// A row's result depends on the row, the op and the back end, and on nothing else.
#include <utility>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("a narrow row gives the same bits inside a tile and left over", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    const std::int64_t lanes = backend.lanes();
    for (const std::int64_t cols : {std::int64_t{3}, lanes, (3 * lanes) + 1, 16 * lanes}) {
      if (backend.emulated && cols == 16 * lanes) continue;
      if (backend.on_gpu() && cols == 16 * lanes) continue;
      const Problem problem(op, {133, cols});
      const Results whole = solve_and_check(problem, context);
      for (const std::int64_t count : {std::int64_t{1}, lanes - 1, lanes, 2 * lanes}) {
        check_slice(problem, whole, context, 3, count);
      }
      for (const std::int64_t count : {63, 64, 65, 128})
        check_slice(problem, whole, context, 5, count);
    }
  }
}

TEST_CASE("a wide row gives the same bits at each place in the pipeline", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    for (const std::int64_t vectors : {16, 64, 512}) {
      if (backend.emulated && vectors == 512) continue;
      if (backend.on_gpu() && vectors != 64) continue;
      const Problem problem(op, {6, (vectors * backend.lanes()) + 7});
      const Results whole = solve_and_check(problem, context);
      for (const std::int64_t count : {1, 2, 3, 5}) check_slice(problem, whole, context, 1, count);
    }
  }
}

TEST_CASE("16-bit weights give the same bits to few rows and to many", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kNorms) {
    if (backend.on_gpu()) continue;
    for (const auto& [cols, dtype] :
         {std::pair{259, DType::f16}, {1024, DType::bf16}, {4095, DType::bf16}}) {
      const Context context = backend.context(cols == 259 ? Specialize::never : Specialize::always);
      const Problem problem(op, {9, cols}, dtype);
      const Results whole = solve_and_check(problem, context);
      for (const std::int64_t count : {7, 8}) check_slice(problem, whole, context, 1, count);
    }
  }
}

TEST_CASE("a row gives the same bits alone and in a large threaded batch", "[ops][large]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_backends())) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context(Specialize::automatic, 4);
    const Problem problem(op, {256, 4096});
    const Results whole = solve(problem, context);
    check_slice(problem, whole, context, 1, 255);
    check_slice(problem, whole, context, 200, 1);
  }
}

TEST_CASE("alignment does not change the bits", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    // The kernel is first cached for data on page boundaries.
    const Context context = backend.context(Specialize::always);
    for (const auto& [rows, cols] : {std::pair{17, 32}, {2, 512}}) {
      if (backend.on_gpu() && (cols == 32) != is_backward(op)) continue;
      const Problem problem(op, {rows, cols}, rows == 2 ? DType::f32 : DType::bf16);
      const Results results = solve_and_check(problem, context, {.edge = Edge::start});
      for (const std::string_view arg : args_of(op)) {
        Placement placement{.edge = Edge::start};
        placement.shifts[arg] = 1;
        check_same_bits(problem, results, context, placement);
      }
      check_same_bits(problem, results, context,
                      {.edge = Edge::start, .data_strides = {cols + 1, 1}});
    }
  }
}

TEST_CASE("an output may replace any input of its shape", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    for (const auto& [rows, cols] : {std::pair{67, 5}, {19, 45}, {5, 300}, {2, 8300}}) {
      if (backend.on_gpu() && (cols == 45 || cols == 300)) continue;
      const Problem problem(op, {rows, cols}, rows == 19 ? DType::f16 : DType::f32);
      const Results results = solve_and_check(problem, context);
      for (int input = 1; input <= (is_backward(op) ? 2 : 1); ++input)
        check_same_bits(problem, results, context, {.in_place = input});
    }
  }
}

TEST_CASE("an output may replace an input of another dtype of the same size", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    if (backend.on_gpu() && op != "rms_norm" && op != "softmax_backward") continue;
    Problem problem(op, {19, 45}, DType::f16);
    solve_every_way(problem.retype(outputs_of(op).front(), DType::bf16), backend);
  }
}

TEST_CASE("sums across rows give the same bits in every layout and kernel", "[ops]") {
  constexpr std::array kOverRows = {"layer_norm_backward", "rms_norm_backward"};
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kOverRows) {
    // Rows are summed in blocks of 64, and the blocks by a second stage.
    for (const std::int64_t rows : {1, 63, 64, 65, 128, 129, 333}) {
      solve_every_way(Problem(op, {rows, 19}), backend);
    }
    solve_every_way(Problem(op, {130, 261}, DType::bf16), backend);
    if (!backend.emulated) solve_every_way(Problem(op, {20011, 5}), backend);
  }
}

}  // namespace
}  // namespace rowjit::test
