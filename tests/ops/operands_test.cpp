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
    std::vector<Arg> optional(outputs_of(op).begin(), outputs_of(op).end());
    const unsigned all_outputs = (1U << optional.size()) - 1;
    optional.push_back(Arg::weight);
    if (op == Op::layer_norm) optional.push_back(Arg::bias);

    const Context context = backend.context();
    for (const Dims& shape : shapes_for(backend)) {
      for (unsigned dropped = 0; dropped < 1U << optional.size(); ++dropped) {
        if ((dropped & all_outputs) == all_outputs) continue;
        // A GPU leaves out one at a time, and all that it can.
        const bool is_bare = std::popcount(dropped) + 1 == std::ssize(optional);
        if (backend.on_gpu() && std::popcount(dropped) != 1 && !is_bare) continue;
        if (sits_out(backend, shape, std::bit_width(dropped))) continue;
        // The two norms take turns at leaving out one on a GPU.
        const auto turn = (static_cast<std::int64_t>(op) / 2) + (std::bit_width(dropped) / 2);
        if (backend.on_gpu() && !is_bare && !in_sample(turn, 2)) continue;
        if (backend.emulated && !in_sample(std::popcount(dropped) + (shape[0] == 3 ? 1 : 0), 2))
          continue;
        Problem problem(op, shape);
        for (std::size_t i = 0; i < optional.size(); ++i) {
          if ((dropped >> i & 1) != 0) problem.drop(optional[i]);
        }
        const Results results = solve_and_check(problem, context);
        if (backend.on_gpu() && !is_bare) continue;
        check_same_bits(problem, results, context, Arrangement::transposed(problem));
      }
    }
  }
}

TEST_CASE("an output does not depend on which others are asked for", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kNorms) {
    const Context context = backend.context();
    for (const Dims& shape : shapes_for(backend)) {
      const Results all = solve(Problem(op, shape), context);
      for (const Arg kept : outputs_of(op)) {
        Problem problem(op, shape);
        for (const Arg arg : outputs_of(op)) {
          if (arg != kept) problem.drop(arg);
        }
        INFO(problem.describe());
        REQUIRE_NO_DIFFERENCE(compare_bits(solve(problem, context)[kept], all[kept]));
      }
    }
  }
}

TEST_CASE("the full-shape operands may each have a dtype of their own", "[ops]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP(op) {
    const Context context = backend.context();
    // On a GPU each op takes one of these twelve turns.
    auto turn = 5 * static_cast<unsigned>(op);
    for (const Dims& shape : shapes_for(backend)) {
      for (const DType data : kNarrowDTypes) {
        for (const DType other : kNarrowDTypes) {
          if (other == data || (backend.on_gpu() && turn++ % 12 != 0)) continue;
          Problem problem(op, shape, data);
          solve_and_check(problem.retype(outputs_of(op).front(), other), context);
          if (!is_backward(op)) continue;
          solve_and_check(problem.retype(Arg::dy, other).retype(Arg::dx, data), context);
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
        problem.retype(Arg::weight, DType::f32).set(Arg::weight, {1.0003, -0.7001, 0.1});
        solve_and_check(problem, context);
        if (op != Op::layer_norm) continue;
        solve_and_check(problem.retype(Arg::bias, DType::f32).set(Arg::bias, {0.1, -0.3}), context);
      }
    }
  }
}

TEST_CASE("f64 goes to the interpreter in any context", "[ops]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_OP(op) {
    const Context context = backend.context();
    Problem problem(op, {5, 33}, DType::f64);
    solve_and_check(problem, context);
    solve_and_check(problem.retype(outputs_of(op).front(), DType::f32), context);
    solve_and_check(Problem(op, {5, 33}).retype(outputs_of(op).front(), DType::f64), context);
    CHECK(kernels_made(context) == 0);
  }
}

TEST_CASE("statistics may leave off their reduced axes", "[ops]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_backends())) FOR_EACH_OP_IN(op, kNorms) {
    const Context context = backend.context();
    const Problem problem(op, {2, 3, 4, 5}, DType::f32, 2);
    const Operands operands(problem);
    Call call = operands.call();
    for (const Arg arg : {Arg::mean, Arg::rstd}) {
      if (problem.has(arg))
        call.tensors[arg] =
            Tensor(call.tensors[arg].data(), DType::f32, {2, 3}, {}, backend.device);
    }
    run(call, {.context = &context});
    REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
  }
}

TEST_CASE("16-bit results overflow to infinity and keep subnormals and NaN", "[ops]") {
  FOR_EACH_BACKEND(backend) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      const Values weights = {65519,     65521, 0x1.8p-23, 0x1.8p-132, 3.4e38,
                              kInfinity, kNan,  -1e5,      0};
      // With x = 1 and eps = 0, y is the weight, rounded.
      Problem problem(Op::rms_norm, {17, std::ssize(weights)});
      problem.set(Arg::x, {1}).set_eps(0).set(Arg::weight, weights).retype(Arg::y, dtype);
      Values expected = weights;
      for (double& value : expected) value = round_to(dtype, value);
      REQUIRE_NO_DIFFERENCE(compare_near(solve(problem, backend.context())[Arg::y], expected, 0));
    }
  }
}

TEST_CASE("a 16-bit result halfway between two values goes to the even one", "[ops]") {
  FOR_EACH_BACKEND(backend) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      if (backend.emulated && dtype == DType::f16) continue;  // Bochs rounds these ties wrongly.
      const double ulp = dtype == DType::f16 ? 0x1p-10 : 0x1p-7;
      Problem problem(Op::layer_norm, {17, 3});
      problem.set(Arg::x, {0}).retype(Arg::y, dtype);
      problem.set(Arg::bias, {1 + (ulp / 2), 1 + (3 * ulp / 2), -1 - (ulp / 2)});
      REQUIRE_NO_DIFFERENCE(
          compare_near(solve(problem, backend.context())[Arg::y], {1, 1 + (2 * ulp), -1}, 0));
    }
  }
}

}  // namespace
}  // namespace rowjit::test
