// Inputs on which other normalization kernels have failed their users.
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

// The expected values have seven digits.
constexpr double kDigits = 2e-6;

/// Copies of one row: a whole tile and one more, if the row is short. No weight and no bias.
Problem rows_of(Op op, const Values& x, DType dtype = DType::f32) {
  Problem problem(op, {x.size() <= 16 ? 65 : 2, x.size()}, dtype);
  return problem.drop(Arg::weight).drop(Arg::bias).set(Arg::x, x);
}

void check_y(const Backend& backend, const Problem& problem, const Values& y,
             double tolerance = kDigits) {
  INFO(problem.describe());
  solve_every_way(problem, backend, [&](const Results& results) {
    REQUIRE_NO_DIFFERENCE(compare_near(results[Arg::y], y, tolerance));
  });
}

TEST_CASE("a large offset does not cancel the variance", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    check_y(backend, rows_of(Op::layer_norm, {40000, 40001, 40002, 40003}),
            {-1.3416354, -0.4472118, 0.4472118, 1.3416354});
    Problem wide = rows_of(Op::layer_norm, Values(32768));
    check_y(backend, wide.set(Arg::x, {100 - (1.0 / 128), 100 + (1.0 / 128)}),
            {-0.9269437, 0.9269437});
  }
}

TEST_CASE("a constant row gives exactly the bias", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    const auto check = [&](std::int64_t cols, double value, DType dtype) {
      Problem problem(Op::layer_norm, {17, cols}, dtype);
      problem.set(Arg::x, {value});
      check_y(backend, problem, problem.input(Arg::bias), 0);
    };
    check(256, 1234, DType::f32);
    check(8, 999424, DType::bf16);
    check(10, 1000, DType::f16);
    check(1, 1e6, DType::f32);
    check(1, 1e6, DType::bf16);
    check(301, 0.1, DType::f32);
  }
}

TEST_CASE("the gradient of a constant row is right", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    Problem single(Op::layer_norm_backward, {1, 1});
    single.set(Arg::x, {1e6}).set(Arg::weight, {2}).set(Arg::dy, {1});
    const Results results = solve_every_way(single, backend);
    CHECK(results[Arg::dx] == Values{0});
    CHECK(results[Arg::dweight] == Values{0});
    CHECK(results[Arg::dbias] == Values{1});

    Problem constant = rows_of(Op::layer_norm_backward, {5, 5, 5, 5});
    REQUIRE_NO_DIFFERENCE(
        compare_near(solve_every_way(constant.set(Arg::dy, {1, 0, 0, 0}), backend)[Arg::dx],
                     {237.17082, -79.05694, -79.05694, -79.05694}, kDigits));
  }
}

TEST_CASE("a variance beyond the range of f32 still normalizes", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    for (const Op op : {Op::layer_norm, Op::rms_norm}) {
      for (const DType dtype : {DType::f32, DType::bf16}) {
        check_y(backend, rows_of(op, {1e20, -1e20, 1e20, -1e20}, dtype), {1, -1});
        // Here rstd is subnormal.
        check_y(backend, rows_of(op, {3e38, 3e38, -3e38, -3e38}, dtype), {1, 1, -1, -1});
      }
    }
    check_y(backend, rows_of(Op::layer_norm, Values(8, 1e30)), {0}, 0);
    check_y(backend, rows_of(Op::rms_norm, Values(8, 1e30)), {1});
  }
}

TEST_CASE("f16 data is squared in a wider type", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    for (const Op op : {Op::layer_norm, Op::rms_norm}) {
      check_y(backend, rows_of(op, {60000, -60000, 300, -300}, DType::f16),
              {1.414196, -1.414196, 0.007071, -0.007071}, 0x1p-11);
    }
  }
}

TEST_CASE("eps is not rounded to the type of the data", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    for (const Op op : {Op::layer_norm, Op::rms_norm}) {
      const Results results =
          solve_every_way(rows_of(op, Values(10), DType::f16).set_eps(1e-12), backend);
      REQUIRE_NO_DIFFERENCE(compare_near(results[Arg::y], {0}, 0));
      REQUIRE_NO_DIFFERENCE(compare_near(results[Arg::rstd], {1e6}, kDigits));
    }
  }
}

TEST_CASE("a mean that f32 cannot hold keeps its remainder", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    check_y(backend, rows_of(Op::layer_norm, {1e6, 1e6, 1e6 + 1}),
            {-0.7070909, -0.7070909, 1.4141817});
    solve_every_way(rows_of(Op::layer_norm_backward, {1e6, 1e6, 1e6 + 1}), backend);
  }
}

TEST_CASE("a large offset does not change the gradient", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    Problem problem =
        rows_of(Op::layer_norm_backward, {1e6, 1e6 + 1, 1e6 + 2, 1e6 + 3}).slice(0, 1);
    const Results results = solve_every_way(problem.set(Arg::dy, {1, 0, 0, 0}), backend);
    REQUIRE_NO_DIFFERENCE(
        compare_near(results[Arg::dx], {0.2683303, -0.3577684, -0.0894434, 0.1788815}, kDigits));
    REQUIRE_NO_DIFFERENCE(compare_near(results[Arg::dweight], {-1.3416354, 0, 0, 0}, kDigits));
  }
}

TEST_CASE("a weight of zero does not spoil the gradient", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    const auto solve_for = [&](Op op) {
      Problem problem(op, {1, 4});
      problem.set(Arg::x, {1, 2, 3, 4}).set(Arg::weight, {0, 1, 1, 1}).set(Arg::dy, {1, 2, 3, 5});
      return solve_every_way(problem, backend);
    };
    solve_for(Op::layer_norm_backward);
    const Results results = solve_for(Op::rms_norm_backward);
    REQUIRE_NO_DIFFERENCE(
        compare_near(results[Arg::dx], {-0.4016624, -0.0730286, -0.1095428, 0.2190910}, kDigits));
    REQUIRE_NO_DIFFERENCE(
        compare_near(results[Arg::dweight], {0.3651481, 1.4605925, 3.2863332, 7.3029626}, kDigits));
  }
}

TEST_CASE("gradients of 16-bit data are summed in a wider type", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      Problem problem(Op::layer_norm_backward, {4096, 2}, dtype);
      const Results results =
          solve(problem.set(Arg::x, {-1, 1}).set(Arg::dy, {1}), backend.context());
      CHECK(results[Arg::dbias] == Values{4096, 4096});
      // Equal terms all round the same way: up to 32 roundoffs in each stage of 64.
      REQUIRE_NO_DIFFERENCE(
          compare_near(results[Arg::dweight], {-4095.9795, 4095.9795}, 64 * 0x1p-24));
    }
  }
}

}  // namespace
}  // namespace rowjit::test
