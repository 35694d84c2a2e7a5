// Axes and strides. Wherever the elements lie, a row must give the bits that it gives when
// contiguous, except in a GPU's strided layout.
#include <numeric>
#include <utility>

#include "tests/support/check.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

/// The axes in a random order, some reversed and some with gaps.
Dims random_strides(const Dims& shape, Random& random) {
  std::vector<int> order(static_cast<std::size_t>(shape.size()));
  std::iota(order.begin(), order.end(), 0);
  for (int i = 1; i < shape.size(); ++i) std::swap(order[i], order[random.below(i + 1)]);
  Dims strides = shape;
  std::int64_t stride = 1;
  for (const int axis : order) {
    if (random.below(4) == 0) stride += 1;
    strides[axis] = random.below(4) == 0 ? -stride : stride;
    stride *= shape[axis];
  }
  return strides;
}

TEST_CASE("every axis may be named, from either end", "[ops][layouts]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    for (const Dims& shape : {Dims{37}, Dims{9, 21}, Dims{3, 5, 7}, Dims{2, 1, 3, 1, 19}}) {
      for (int axis = 0; axis < shape.size(); ++axis) {
        const Results results =
            solve_and_check(Problem(op, shape, DType::f32, {{"axis", axis}}), context);
        check_same_bits(Problem(op, shape, DType::f32, {{"axis", axis - shape.size()}}), results,
                        context);
      }
    }
  }
}

TEST_CASE("strided kernels take any number of rows", "[ops][layouts]") {
  FOR_EACH_JIT_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    const std::int64_t lanes = backend.lanes();
    // Every partial vector, then each mix of blocks of four vectors, whole vectors and a partial
    // one.
    std::vector<std::int64_t> row_counts(static_cast<std::size_t>(lanes));
    std::iota(row_counts.begin(), row_counts.end(), 2);
    row_counts.insert(row_counts.end(),
                      {(4 * lanes) - 1, 4 * lanes, (4 * lanes) + 1, (10 * lanes) + 5});
    if (backend.on_gpu()) row_counts.insert(row_counts.end(), {127, 128, 129, 1024, 1032, 2051});
    for (const DType dtype : kNarrowDTypes) {
      for (const std::int64_t rows : row_counts) {
        const std::int64_t turn = index_of(op) + static_cast<std::int64_t>(dtype);
        if (backend.emulated && !in_sample(turn + rows, 3)) continue;
        const Problem problem(op, {rows, 5}, dtype);
        const Results results = solve_and_check(problem, context, {Order::transposed});
        if (backend.emulated && rows > 3) continue;
        check_same_bits(problem, results, context,
                        {.order = Order::transposed, .edge = Edge::start});
      }
    }
  }
}

TEST_CASE("softmax over a middle axis gives the bits of softmax over the last", "[ops][layouts]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kSoftmaxes) {
    const Context context = backend.context();
    for (const DType dtype : kNarrowDTypes) {
      if (backend.on_gpu() && dtype != DType::f32) continue;
      for (const std::int64_t cols : {3, 21}) {
        const std::int64_t inner = (5 * backend.lanes()) + 3;
        const Problem problem(op, {3, cols, inner}, dtype, {{"axis", 1}});
        const Results results = solve_and_check(problem, context);
        check_same_bits(problem, results, context, {.data_strides = {cols * inner, 1, cols}});
        check_same_bits(problem, results, context, {.in_place = 1});
      }
    }
  }
}

TEST_CASE("rows may be padded, reversed or spread out", "[ops][layouts]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    for (const auto& [rows, cols] : {std::pair{67, 7}, {68, 8}, {19, 37}, {3, 261}}) {
      if (backend.on_gpu() && cols > 8) continue;
      const Problem problem(op, {rows, cols}, cols == 37 ? DType::bf16 : DType::f32);
      const Results results = solve_and_check(problem, context);
      for (const Dims& strides :
           {Dims{cols + 3, 1}, Dims{-cols, 1}, Dims{cols, -1}, Dims{-cols, -1}, Dims{3 * cols, 3},
            Dims{1, rows + 1}, Dims{1, -rows}, Dims{-1, rows}}) {
        check_same_bits(problem, results, context, {.data_strides = strides});
      }
    }
  }
}

TEST_CASE("each operand may have a layout of its own", "[ops][layouts]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    const Problem problem(op, {70, 13}, backend.on_gpu() ? DType::f32 : DType::f16);
    const Results results = solve_and_check(problem, context);
    for (const std::string_view arg : args_of(op)) {
      for (Placement placement : {Placement(), Placement{Order::transposed}}) {
        const bool transposed = placement.order == Order::transposed;
        if (problem.at(arg).span == Span::element) {
          placement.strides[arg] = transposed ? Dims{13, 1} : Dims{1, 70};
        } else {
          placement.strides[arg] = problem.at(arg).span == Span::row ? Dims{3, 1} : Dims{-2};
        }
        check_same_bits(problem, results, context, placement);
      }
    }
  }
}

TEST_CASE("an input may be broadcast with a stride of zero", "[ops][layouts]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    const std::string_view first = inputs_of(op).front();
    for (const auto& [rows, cols] : {std::pair{67, 7}, {68, 8}, {3, 261}}) {
      if (backend.on_gpu() && cols > 8) continue;
      Problem problem(op, {rows, cols});
      Placement placement;
      problem.set(first, problem.row_of(problem.input(first), 0));
      placement.strides[first] = {0, 1};
      check_same_bits(problem, solve_and_check(problem, context), context, placement);

      problem.set(first, {1.5});
      placement.strides[first] = {0, 0};
      if (is_norm(op)) {
        problem.set("weight", {-0.75});
        placement.strides["weight"] = {0};
      }
      check_same_bits(problem, solve_and_check(problem, context), context, placement);
    }
  }
}

TEST_CASE("random views of rank up to 8 give the bits of a contiguous tensor", "[ops][layouts]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    Random random(index_of(op));
    for (int trial = 0; trial < (backend.emulated ? 8 : 160); ++trial) {
      const int rank = kMaxRank - (trial % kMaxRank);
      Dims shape;
      for (int axis = 0; axis < rank; ++axis) shape.push_back(1 + random.below(rank > 4 ? 3 : 9));
      const DType dtype = kNarrowDTypes[random.below(backend.on_gpu() ? 1 : 3)];
      const Problem problem(op, shape, dtype, {{"axis", random.below(rank)}});
      if (backend.on_gpu() && problem.cols() > 32) continue;

      Placement placement = {.edge = trial % 2 == 0 ? Edge::end : Edge::start,
                             .data_strides = random_strides(shape, random)};
      const bool all_differ = random.below(2) == 0;
      for (const std::string_view arg : args_of(op)) {
        if (all_differ) placement.strides[arg] = random_strides(problem.shape(arg), random);
      }
      if (random.below(3) == 0) placement = placement.overwriting();
      check_same_bits(problem, solve_and_check(problem, context), context, placement);
    }
  }
}

TEST_CASE("packing takes whole tiles, parts of them, and slices with any step", "[ops][layouts]") {
  struct View {
    Dims shape, strides;
  };
  std::vector<View> views = {{{19, 2100}, {1, 19}},      {{3, 21, 35}, {735, 1, 21}},
                             {{2, 3, 300}, {900, 1, 3}}, {{2, 300, 3}, {900, 1, 300}},
                             {{3, 4, 19}, {100, 23, 1}}, {{18, 5, 17}, {1, 400, 20}},
                             {{20, 37}, {2, 41}},        {{2, 17, 3, 18}, {1000, 1, -310, 17}}};
  for (const std::int64_t rows : {2, 4, 9, 16, 35}) {
    for (const std::int64_t cols : {3, 8, 16, 37}) views.push_back({{rows, cols}, {1, rows}});
  }
  for (const std::int64_t step : {-2, -1, 2, 3}) views.push_back({{3, 67}, {210, step}});
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    for (const DType dtype : {DType::f16, DType::f32, DType::f64}) {
      for (const auto& [shape, strides] : views) {
        const Problem problem("rms_norm", shape, dtype, {{"axis", 1}});
        const Results results = solve_and_check(problem, context);
        for (const std::string_view arg : {"x", "y"}) {
          Placement placement = {.edge = arg == "x" ? Edge::end : Edge::start};
          placement.strides[arg] = strides;
          check_same_bits(problem, results, context, placement);
        }
      }
    }
    Problem masked = with_all_inputs("softmax", {35, 37});
    masked.set("mask", {1, 0, 0, 1, 1, 0, 1, 1, 1, 0, 1});
    Placement placement;
    placement.orders["mask"] = Order::transposed;
    check_same_bits(masked, solve_and_check(masked, context), context, placement);
  }
}

TEST_CASE("long rows give the same bits in every layout", "[ops][layouts]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    if (!backend.compiles() && short_run_skips(turn_of(op), 4)) continue;
    solve_every_way(Problem(op, {11, 40009}), backend);
  }
}

TEST_CASE("a column of a matrix is normalized as a row", "[ops][layouts]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const Array matrix(DType::f32, {4, 3});
    write(matrix.tensor(), Values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
    const Tensor column(matrix.tensor().data(), DType::f32, {4}, {3}, backend.device);
    const Array y(DType::f32, {4});
    layer_norm({.x = column, .y = y.tensor()}, {.context = &context});
    REQUIRE_NO_DIFFERENCE(
        compare_near(read(y.tensor()), {-1.3416402, -0.4472134, 0.4472134, 1.3416402}, 1e-6));
    rms_norm({.x = column, .y = y.tensor(), .eps = 1e-5}, {.context = &context});
    REQUIRE_NO_DIFFERENCE(
        compare_near(read(y.tensor()), {0, 0.5345224, 1.0690448, 1.6035672}, 1e-6));
  }
}

}  // namespace
}  // namespace rowjit::test
