// Shapes, strides and alignment, none of which may change a bit.
#include "tests/support/keyed_check.hpp"
#include "tests/support/random.hpp"

namespace rowjit::test {
namespace {

using enum Part;

constexpr std::array kSpacings = {Spacing::dense, Spacing::padded, Spacing::scattered,
                                  Spacing::transposed, Spacing::reversed};

TEST_CASE("keys may have any shape, and all operands any strides", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    for (const Dims& shape : {Dims(), Dims(300), Dims(5, 1, 6), Dims(2, 2, 3, 1, 2, 2, 3)}) {
      KeyedProblem problem(op, skewed_keys(element_count(shape), 11), 11, 20);
      const KeyedResults flat = solve_and_check(problem, context);
      problem.shape = shape;
      for (const Spacing spacing : kSpacings) {
        check_same_bits(problem, flat, context, Placement(spacing));
      }
    }
  }
}

TEST_CASE("each operand in turn may be misaligned or have strides of its own", "[keyed]") {
  FOR_EACH_BACKEND(backend)
  for (const KeyedOp op : {KeyedOp::unique, KeyedOp::dedup_sum, KeyedOp::adam}) {
    const Context context = backend.context();
    KeyedProblem problem(op, skewed_keys(24, 11), 11, 16, DType::bf16);
    problem.shape = {4, 6};
    const KeyedResults aligned = solve_and_check(problem, context);
    for (const Part part : kParts) {
      if (!problem.has(part)) continue;
      for (const Spacing spacing : kSpacings) {
        Placement placement;
        placement.spacings[part] = spacing;
        placement.shifts[part] = spacing == Spacing::dense ? 1 : 0;
        check_same_bits(problem, aligned, context, placement);
      }
    }
  }
}

TEST_CASE("columns that are not dense get the same bits at any width", "[keyed]") {
  FOR_EACH_CPU_JIT_BACKEND(backend) FOR_EACH_KEYED_OP_IN(op, kSummingOps) {
    const Context context = backend.context(), exact = backend.context(Specialize::always);
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      for (const std::int64_t width : {2, 9, 33, 270}) {
        if (backend.emulated && width != 9) continue;
        const KeyedProblem problem(op, skewed_keys(width == 9 ? 300 : 12, 4), 4, width, dtype);
        const KeyedResults dense = solve_and_check(problem, context);
        check_same_bits(problem, dense, context, Placement(Spacing::scattered));
        check_same_bits(problem, dense, exact, Placement(Spacing::transposed, Edge::start));
      }
    }
  }
}

TEST_CASE("keys and rows may be broadcast", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    KeyedProblem problem(op, {2, 0, 2, 2, 0, 2, 2, 0, 2}, 3, 5);
    problem.shape = {3, 3};
    const KeyedOperands operands(problem.set(rows, {0.375}));
    KeyedCall call = operands.call();
    for (const auto& [part, strides] : {std::pair{keys, Dims(0, 1)}, {rows, Dims(0, 0, 0)}}) {
      Tensor& own = call.tensors[part];
      if (own.defined()) own = Tensor(own.data(), own.dtype(), own.shape(), strides, own.device());
    }
    run_and_wait(call, {.context = &context});
    check_results(problem, operands);
  }
}

TEST_CASE("a bound changes no bit of a sum", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    KeyedProblem problem(KeyedOp::dedup_sum, skewed_keys(700, 50), 50, 6);
    problem.options.padding_idx = 3;
    const KeyedResults unbounded = solve_and_check(problem, context);
    for (const std::int64_t bound : Integers{50, 100000, 1LL << 40}) {
      problem.options.key_bound = bound;
      check_same_bits(problem, unbounded, context);
    }
  }
}

TEST_CASE("there may be no keys, no columns or no rows in the table", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    KeyedProblem two_axes(op, {}, 3, 4);
    two_axes.shape = {2, 0};
    for (const KeyedProblem& problem :
         {KeyedProblem(op, {}, 3, 4), two_axes, KeyedProblem(op, {2, -1, 2, 0}, 3, 0),
          KeyedProblem(op, {-1, -1}, 0, 4), KeyedProblem(op, {}, 0, 0)}) {
      const KeyedOperands operands(problem);
      INFO(problem.describe());
      KeyedCall call = operands.call();
      for (const Part part : kParts) {
        Tensor& own = call.tensors[part];
        if (element_count(own.shape()) > 0) continue;
        own = Tensor(nullptr, own.dtype(), own.shape(), {}, own.device());
      }
      run_and_wait(call, {.context = &context});
      check_results(problem, operands);
    }
  }
}

KeyedProblem random_problem(Random& random, bool any_form) {
  const KeyedOp op = kKeyedOps[random.below(kKeyedOps.size())];
  const Dims shape = {1 + random.below(4), 1 + random.below(4 << random.below(6))};
  const std::int64_t entries = 1 + random.below(2 << random.below(9));
  const std::int64_t width = 1 + random.below(2 << random.below(6));
  const auto make_keys = random.below(2) == 0 ? random_keys : skewed_keys;
  const auto any_float = [&] { return static_cast<DType>(any_form ? random.below(3) : 0); };
  KeyedProblem problem(op, make_keys(element_count(shape), entries, random.bits()), entries, width,
                       any_float());
  problem.shape = shape;
  problem.options.step = static_cast<double>(1 + random.below(1000));
  if (!any_form) return problem;
  if (problem.has(rows)) problem.set_dtype(rows, any_float());
  if (random.below(2) == 0) problem.set_dtype(keys, DType::i32);
  if (random.below(2) == 0) problem.set_bound();
  if (random.below(2) == 0) problem.options.padding_idx = random.below(entries);
  problem.options.sorted = random.below(2) == 0;
  return problem;
}

TEST_CASE("random calls with keys agree with the formulas", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    Random random(4);
    for (int round = 0; round < (backend.on_gpu() || backend.emulated ? 40 : 400); ++round) {
      CAPTURE(round);
      const KeyedProblem problem = random_problem(random, !backend.on_gpu());
      Placement placement(Spacing::dense, random.below(2) == 0 ? Edge::start : Edge::end);
      for (const Part part : kParts) {
        if (round % 2 == 0) continue;
        placement.spacings[part] = kSpacings[random.below(kSpacings.size())];
        placement.shifts[part] = random.below(2);
      }
      solve_and_check(problem, context, placement);
    }
  }
}

}  // namespace
}  // namespace rowjit::test
