// Which operands are given, and in which dtypes and shapes.

#include <bit>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

/// One for the tiled kernels and one for the pipelined. On a GPU, one for part of a warp, and one
/// for a block or several.
std::array<Dims, 2> shapes_for(const Backend& backend) {
  if (backend.on_gpu()) return {Dims{67, 11}, Dims{3, 8200}};
  return {Dims{67, 11}, Dims{3, (16 * backend.lanes()) + 5}};
}

/// On a GPU the two shapes take turns, to save kernels.
bool sits_out(const Backend& backend, const Dims& shape, unsigned turn) {
  return backend.on_gpu() && shape != shapes_for(backend)[turn % 2];
}

TEST_CASE("any of the optional operands may be left out", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kNorms) {
    Names optional = outputs_of(op);
    const unsigned all_outputs = (1U << optional.size()) - 1;
    optional.emplace_back("weight");
    if (op == "layer_norm") optional.emplace_back("bias");

    const Context context = backend.context();
    for (const Dims& shape : shapes_for(backend)) {
      for (unsigned dropped = 0; dropped < 1U << optional.size(); ++dropped) {
        if ((dropped & all_outputs) == all_outputs) continue;
        // A GPU leaves out one at a time, and all that it can.
        const bool is_bare = std::popcount(dropped) + 1 == std::ssize(optional);
        if (backend.on_gpu() && std::popcount(dropped) != 1 && !is_bare) continue;
        if (sits_out(backend, shape, std::bit_width(dropped))) continue;
        // The two norms take turns at leaving out one on a GPU.
        const auto turn = (index_of(op) / 2) + (std::bit_width(dropped) / 2);
        if (backend.on_gpu() && !is_bare && !in_sample(turn, 2)) continue;
        if (backend.emulated && !in_sample(std::popcount(dropped) + (shape[0] == 3 ? 1 : 0), 2))
          continue;
        Problem problem(op, shape);
        for (std::size_t i = 0; i < optional.size(); ++i) {
          if ((dropped >> i & 1) != 0) problem.drop(optional[i]);
        }
        const Results results = solve_and_check(problem, context);
        if (backend.on_gpu() && !is_bare) continue;
        check_same_bits(problem, results, context, {Order::transposed});
      }
    }
  }
}

TEST_CASE("an output does not depend on which others are asked for", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kNorms) {
    const Context context = backend.context();
    for (const Dims& shape : shapes_for(backend)) {
      const Results all = solve(Problem(op, shape), context);
      for (const std::string_view kept : outputs_of(op)) {
        check_same_bits(Problem(op, shape).drop_outputs_but(kept), all, context);
      }
    }
  }
}

TEST_CASE("the full-shape operands may each have a dtype of their own", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    // On a GPU each op takes one of these twelve turns.
    auto turn = 5 * index_of(op);
    for (const Dims& shape : shapes_for(backend)) {
      for (const DType data : kNarrowDTypes) {
        for (const DType other : kNarrowDTypes) {
          if (other == data || (backend.on_gpu() && turn++ % 12 != 0)) continue;
          Problem problem(op, shape, data);
          solve_and_check(problem.retype(outputs_of(op).front(), other), context);
          if (!is_backward(op)) continue;
          solve_and_check(problem.retype("dy", other).retype("dx", data), context);
        }
      }
    }
  }
}

TEST_CASE("f32 weights may stand beside 16-bit data", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kNorms) {
    const Context context = backend.context();
    for (const Dims& shape : shapes_for(backend)) {
      for (const DType dtype : {DType::f16, DType::bf16}) {
        if (sits_out(backend, shape, static_cast<unsigned>(dtype))) continue;
        Problem problem(op, shape, dtype);
        // None of these fits in 16 bits.
        problem.retype("weight", DType::f32).set("weight", {1.0003, -0.7001, 0.1});
        solve_and_check(problem, context);
        if (op != "layer_norm") continue;
        solve_and_check(problem.retype("bias", DType::f32).set("bias", {0.1, -0.3}), context);
      }
    }
  }
}

TEST_CASE("f64 goes with any other float", "[ops]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    Problem problem(op, {5, 33}, DType::f64);
    solve_and_check(problem, context);
    solve_and_check(problem.retype(outputs_of(op).front(), DType::f32), context);
    solve_and_check(Problem(op, {5, 33}).retype(outputs_of(op).front(), DType::f64), context);
    for (const DType dtype : kNarrowDTypes) {
      solve_every_way(Problem(op, {37, 300}, DType::f64).retype(outputs_of(op).front(), dtype),
                      backend);
      solve_every_way(Problem(op, {37, 21}, dtype).retype(outputs_of(op).front(), DType::f64),
                      backend);
    }
  }
}

TEST_CASE("statistics may leave off their reduced axes", "[ops]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_backends())) {
    for (const OpCases& op : all_op_cases()) {
      if (!is_norm(op.name)) continue;
      Problem problem(op.name, {2, 3, 4, 5}, DType::f32, {{"axis", 2}});
      for (Operand& operand : problem.operands) {
        if (operand.span == Span::row) operand.shape = {2, 3};
      }
      if (!backend.on_gpu() || is_plain(problem)) solve_and_check(problem, backend.context());
    }
  }
}

TEST_CASE("16-bit results overflow to infinity and keep subnormals and NaN", "[ops]") {
  FOR_EACH_BACKEND(backend) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      const Values weights = {65519,     65521, 0x1.8p-23, 0x1.8p-132, 3.4e38,
                              kInfinity, kNan,  -1e5,      0};
      // With x = 1 and eps = 0, y is the weight, rounded.
      Problem problem("rms_norm", {17, std::ssize(weights)});
      problem.set("x", {1}).set_option("eps", 0).set("weight", weights).retype("y", dtype);
      Values expected = weights;
      for (double& value : expected) value = round_to(dtype, value);
      REQUIRE_NO_DIFFERENCE(compare_near(solve(problem, backend.context())["y"], expected, 0));
    }
  }
}

TEST_CASE("a 16-bit result halfway between two values goes to the even one", "[ops]") {
  FOR_EACH_BACKEND(backend) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      if (backend.emulated && dtype == DType::f16) continue;  // Bochs rounds these ties wrongly.
      const double ulp = dtype == DType::f16 ? 0x1p-10 : 0x1p-7;
      Problem problem("layer_norm", {17, 3});
      problem.set("x", {0}).retype("y", dtype);
      problem.set("bias", {1 + (ulp / 2), 1 + (3 * ulp / 2), -1 - (ulp / 2)});
      REQUIRE_NO_DIFFERENCE(
          compare_near(solve(problem, backend.context())["y"], {1, 1 + (2 * ulp), -1}, 0));
    }
  }
}

}  // namespace
}  // namespace rowjit::test
