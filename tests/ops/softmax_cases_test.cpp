// Inputs on which other softmax kernels have failed their users.
#include <algorithm>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

// The expected values have seven digits.
constexpr double kDigits = 1e-6;
constexpr double kLogTwo = 0.6931472;
constexpr std::array kForwardOps = {"softmax", "log_softmax"};

/// Copies of one row: a whole tile and one more, if the row is short.
Problem rows_of(std::string_view op, const Values& x, DType dtype = DType::f32) {
  return Problem(op, {x.size() <= 16 ? 65 : 2, x.size()}, dtype).set("x", x);
}

void check(const Backend& backend, const Problem& problem, const Values& expected,
           double tolerance = kDigits) {
  check_values(problem, backend, {{outputs_of(problem.op()).front(), expected, tolerance}});
}

TEST_CASE("a row of minus infinity has no probability and no gradient", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    for (const std::size_t cols : {1, 3, 300, 8300}) {
      if (backend.on_gpu() && cols == 300) continue;
      const Values x(cols, -kInfinity);
      check(backend, rows_of("softmax", x), {0}, 0);
      check(backend, rows_of("log_softmax", x), {-kInfinity});
      check(backend, rows_of("softmax_backward", x), {0}, 0);
      check(backend, rows_of("log_softmax_backward", x), {0}, 0);
    }
  }
}

TEST_CASE("lanes and chunks that hold only minus infinity merge without a NaN", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kForwardOps) {
    for (const std::int64_t cols : {37, 4098, 70001}) {
      if (backend.emulated && cols == 70001) continue;
      // Each row has its pair of zeros somewhere else, from the very start to the very end.
      const std::int64_t rows = cols == 37 ? 36 : 6;
      Values x(static_cast<std::size_t>(rows * cols), -kInfinity);
      for (std::int64_t row = 0; row < rows; ++row) {
        std::fill_n(x.begin() + (row * cols) + (row * (cols - 2) / (rows - 1)), 2, 0);
      }
      Values expected = x;
      std::ranges::replace(expected, 0.0, op == "softmax" ? 0.5 : -kLogTwo);
      if (op == "softmax") std::ranges::replace(expected, -kInfinity, 0.0);
      check(backend, Problem(op, {rows, cols}).set("x", x), expected,
            op == "softmax" ? 0 : kDigits);
    }
  }
}

TEST_CASE("minus infinity lies below every finite logit", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    check(backend, rows_of("softmax", {-20000, -20001, -kInfinity}), {0.7310586, 0.2689414, 0});
    const double lowest = std::numeric_limits<float>::lowest();
    check(backend, rows_of("softmax", {lowest, -kInfinity, lowest}), {0.5, 0, 0.5}, 0);
  }
}

TEST_CASE("a NaN or plus infinity makes its own row NaN and no other", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kForwardOps) {
    check(backend, rows_of(op, {kNan, -kInfinity, -kInfinity}), {kNan});
    check(backend, rows_of(op, {-kInfinity, -kInfinity, -kNan}), {kNan});
    check(backend, rows_of(op, {kInfinity, 1, 2}), {kNan});
    for (const std::int64_t cols : {19, 300, 8300}) {
      if (backend.emulated && cols == 8300) continue;
      Problem problem(op, {cols == 19 ? 67 : 9, cols}, cols == 300 ? DType::bf16 : DType::f32);
      Values masked(static_cast<std::size_t>(cols), -kInfinity);
      problem.set_row("x", 0, masked).set_row("x", 2, {kNan}).set_row("x", 3, {1, kInfinity});
      masked.back() = kNan;
      problem.set_row("x", 5, masked);
      masked.back() = kInfinity;
      problem.set_row("x", 7, masked);
      solve_every_way(problem, backend);
    }
  }
}

TEST_CASE("the maximum is that of the row, however far from zero", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    check(backend, rows_of("softmax", {-1000, -1001, -1002}), {0.6652410, 0.2447285, 0.0900306});
    check(backend, rows_of("softmax", {3e38, -3e38, 3e38}), {0.5, 0, 0.5}, 0);
    Problem columns("softmax", {2, 2}, DType::f32, {{"axis", 0}});
    const Results results =
        solve_and_check(columns.set("x", {0, 1000, 1, 1001}), backend.context());
    REQUIRE_NO_DIFFERENCE(
        compare_near(results["y"], {0.2689414, 0.2689414, 0.7310586, 0.7310586}, kDigits));
  }
}

TEST_CASE("logits that rise or fall along a long row are right", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kForwardOps) {
    const std::int64_t cols = backend.emulated ? 8300 : 70001;
    for (const double range : {3.0, -120.0, 120.0}) {
      Values x;
      for (std::int64_t col = 0; col < cols; ++col)
        x.push_back(range * static_cast<double>(col) / static_cast<double>(cols));
      solve_and_check(Problem(op, {1, cols}).set("x", x), backend.context());
    }
  }
}

TEST_CASE("a large maximum does not absorb the logarithm of the sum", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    check(backend, rows_of("log_softmax", {1e8, 1e8}), {-kLogTwo});
    check(backend, rows_of("log_softmax", {20, 0}), {-2.0611536e-9, -20}, 1e-8);
  }
}

TEST_CASE("the gradient follows the formula at a logit of minus infinity", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    const Values x = {0, -kInfinity, 0};
    check(backend, rows_of("softmax_backward", x).set("dy", {1, 2, 3}), {-0.5, 0, 0.5});
    check(backend, rows_of("log_softmax_backward", x).set("dy", {1, 2, 3}), {-2, 2, 0});
  }
}

TEST_CASE("probabilities below the normal range are exactly zero", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      for (const double low : {-100.0, -1e4, -kInfinity}) {
        check(backend, Problem("softmax", {17, 128}, dtype).set("x", {0, low}), {0x1p-6, 0}, 0);
      }
      // exp(-87) is normal, and only the quotient is not.
      check(backend, rows_of("softmax", {0, 0, 0, 0, -87}, dtype), {0.25, 0.25, 0.25, 0.25, 0}, 0);
      check(backend, rows_of("log_softmax", {0, -100, -200}, dtype), {0, -100, -200}, 0);
    }
    CHECK(solve_every_way(rows_of("softmax", {0, -87}), backend)["y"][1] > 0x1p-126);
  }
}

TEST_CASE("the backward softmaxes flush subnormal inputs and results", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    const auto dx_of = [&](std::string_view op, const Values& y, const Values& dy) {
      return solve(Problem(op, {1, 2}).set("y", y).set("dy", dy), backend.context())["dx"];
    };
    CHECK(dx_of("softmax_backward", {1, 1e-39}, {0, 1e30}) == Values{0, 0});
    CHECK(dx_of("softmax_backward", {1, 1e-30}, {0, 1e-10}) == Values{0, 0});
    CHECK(dx_of("log_softmax_backward", {0, -200}, {0, 1e-39}) == Values{0, 0});
  }
}

TEST_CASE("f16 probabilities keep their subnormals", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const Values y = solve(Problem("softmax", {1, 70000}, DType::f16).set("x", {3}), context)["y"];
    REQUIRE_NO_DIFFERENCE(compare_near(y, {round_to(DType::f16, 1.0 / 70000)}, 0));
    // The sum is beyond the range of f16.
    solve_and_check(Problem("log_softmax", {1, 65536}, DType::f16).set("x", {0}), context);
  }
}

}  // namespace
}  // namespace rowjit::test
