// Shapes, strides and alignment, none of which may change a bit.
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

constexpr std::array kOrders = {Order::dense, Order::padded, Order::scattered, Order::transposed,
                                Order::reversed};

TEST_CASE("keys may have any shape, and all operands any strides", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    for (const Dims& shape : {Dims(), Dims(300), Dims(5, 1, 6), Dims(2, 2, 3, 1, 2, 2, 3)}) {
      Problem problem = with_keys(op, skewed_keys(element_count(shape), 11), 11, 20);
      const Results flat = solve_and_check(problem, context);
      problem.reshape_keys(shape);
      for (const Order order : kOrders) {
        check_same_bits(problem, flat, context, {order});
      }
    }
  }
}

TEST_CASE("each operand in turn may be misaligned or have strides of its own", "[keyed]") {
  FOR_EACH_BACKEND(backend)
  for (const std::string_view op : {"unique", "dedup_sum", "sparse_adam"}) {
    const Context context = backend.context();
    Problem problem = with_keys(op, skewed_keys(24, 11), 11, 16, DType::bf16);
    problem.reshape_keys({4, 6});
    const Results aligned = solve_and_check(problem, context);
    for (const std::string_view part : args_of(op)) {
      for (const Order order : kOrders) {
        Placement placement;
        placement.orders[part] = order;
        placement.shifts[part] = order == Order::dense ? 1 : 0;
        check_same_bits(problem, aligned, context, placement);
      }
    }
  }
}

TEST_CASE("columns that are not dense get the same bits at any width", "[keyed]") {
  FOR_EACH_CPU_JIT_BACKEND(backend) FOR_EACH_OP_IN(op, kSummingOps) {
    const Context context = backend.context(), exact = backend.context(Specialize::always);
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      for (const std::int64_t width : {2, 9, 33, 270}) {
        if (backend.emulated && width != 9) continue;
        const Problem problem =
            with_keys(op, skewed_keys(width == 9 ? 300 : 12, 4), 4, width, dtype);
        const Results dense = solve_and_check(problem, context);
        check_same_bits(problem, dense, context, {Order::scattered});
        check_same_bits(problem, dense, exact, {.order = Order::transposed, .edge = Edge::start});
      }
    }
  }
}

TEST_CASE("keys and rows may be broadcast", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    Problem problem = with_keys(op, {2, 0, 2, 2, 0, 2, 2, 0, 2}, 3, 5);
    problem.reshape_keys({3, 3});
    Placement placement;
    placement.strides[problem.keys_name()] = {0, 1};
    if (op != "unique") {
      problem.set(rows_name(op), {0.375});
      placement.strides[rows_name(op)] = {0, 0, 0};
    }
    solve_and_check(problem, context, placement);
  }
}

TEST_CASE("a bound changes no bit of a sum", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    Problem problem = with_keys("dedup_sum", skewed_keys(700, 50), 50, 6);
    problem.options["padding_idx"] = 3;
    const Results unbounded = solve_and_check(problem, context);
    for (const std::int64_t bound : Integers{50, 100000, 1LL << 40}) {
      problem.options["key_bound"] = bound;
      check_same_bits(problem, unbounded, context);
    }
  }
}

TEST_CASE("there may be no keys, no columns or no rows in the table", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    Problem two_axes = with_keys(op, {}, 3, 4);
    two_axes.reshape_keys({2, 0});
    for (const Problem& problem :
         {with_keys(op, {}, 3, 4), two_axes, with_keys(op, {2, -1, 2, 0}, 3, 0),
          with_keys(op, {-1, -1}, 0, 4), with_keys(op, {}, 0, 0)}) {
      check_with_null_pointers(problem, context);
    }
  }
}

Problem random_problem(Random& random, bool any_form) {
  const std::string_view op = kKeyedOps[random.below(kKeyedOps.size())];
  const Dims shape = {1 + random.below(4), 1 + random.below(4 << random.below(6))};
  const std::int64_t entries = 1 + random.below(2 << random.below(9));
  const std::int64_t width = 1 + random.below(2 << random.below(6));
  const auto make_keys = random.below(2) == 0 ? random_keys : skewed_keys;
  const auto any_float = [&] { return static_cast<DType>(any_form ? random.below(3) : 0); };
  Problem problem = with_keys(op, make_keys(element_count(shape), entries, random.bits()), entries,
                              width, any_float());
  problem.reshape_keys(shape);
  problem.options["step"] = static_cast<double>(1 + random.below(1000));
  if (!any_form) return problem;
  if (op != "unique") problem.retype(rows_name(op), any_float());
  if (random.below(2) == 0) problem.retype(problem.keys_name(), DType::i32);
  if (random.below(2) == 0) problem.set_bound();
  if (random.below(2) == 0) problem.options["padding_idx"] = random.below(entries);
  problem.options["sorted"] = random.below(2) == 0;
  return problem;
}

TEST_CASE("random calls with keys agree with the formulas", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    Random random(4);
    for (int round = 0; round < (backend.on_gpu() || backend.emulated ? 40 : 400); ++round) {
      CAPTURE(round);
      const Problem problem = random_problem(random, !backend.on_gpu());
      Placement placement = {.edge = random.below(2) == 0 ? Edge::start : Edge::end};
      for (const std::string_view part : args_of(problem.op())) {
        if (round % 2 == 0) continue;
        placement.orders[part] = kOrders[random.below(kOrders.size())];
        placement.shifts[part] = random.below(2);
      }
      solve_and_check(problem, context, placement);
    }
  }
}

}  // namespace
}  // namespace rowjit::test
