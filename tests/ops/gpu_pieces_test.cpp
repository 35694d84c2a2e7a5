// Streamed rows on a GPU: one block for a row or one for each piece, in shared memory or not, and
// at any alignment.
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tests/support/check.hpp"
#include "tests/support/own_op.hpp"

namespace rowjit::test {
namespace {

/// More than the stand-in counts as few. A real GPU gets to few rows by the slices alone.
std::int64_t many_rows(const Backend& backend) { return backend.simulated ? 9 : 300; }

Values ramp(std::int64_t cols, double first, double last) {
  Values values(static_cast<std::size_t>(cols));
  for (std::int64_t col = 0; col < cols; ++col)
    values[col] = first + ((last - first) * static_cast<double>(col) / static_cast<double>(cols));
  return values;
}

/// Checks the rows together, and requires their bits from the first few alone, also in place.
void check_together_and_apart(const Problem& problem, const Backend& backend, std::int64_t few) {
  INFO(problem.describe());
  const Context context = backend.context();
  const Results results = solve_and_check(problem, context);
  check_slice(problem, results, context, 0, few);
  const Problem part = problem.slice(0, few);
  check_same_bits(part, solve_and_check(part, context), context,
                  Placement().misaligned().overwriting());
}

std::int64_t launches_for(const Problem& problem, const Context& context) {
  const Operands operands(problem);
  const std::int64_t before = stand_in_counts().launches;
  run_and_wait(operands.call(), {.context = &context});
  return stand_in_counts().launches - before;
}

TEST_CASE("many long rows take one launch, and a few take one for each pass", "[ops][large]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    CHECK(launches_for(Problem("softmax", {9, 70001}), context) == 1);
    CHECK(launches_for(Problem("softmax", {2, 70001}), context) == 2);
    CHECK(launches_for(Problem("layer_norm", {2, 70001}), context) == 4);
    // Shared memory holds this row, so it is read once.
    CHECK(launches_for(Problem("softmax", {1, 50257}), context) == 1);
  }
}

TEST_CASE("a total that follows its maximum is right, however that moves", "[ops][large]") {
  constexpr std::int64_t kCols = 70001;
  ON_THE_GPU(backend) for (const std::string_view op : {"softmax", "log_softmax"}) {
    Values late_start(kCols, -kInfinity), huge = ramp(kCols, -3e38, 3e38), outlier(kCols, -11.1);
    late_start.back() = late_start[kCols - 9000] = -1e30;
    outlier[40000] = 0;
    Problem problem(op, {many_rows(backend), kCols});
    problem.set_row("x", 0, ramp(kCols, -1, 7)).set_row("x", 1, late_start);
    problem.set_row("x", 2, outlier).set_row("x", 3, ramp(kCols, 500, -500));
    problem.set_row("x", 4, Values(kCols, -kInfinity)).set_row("x", 5, {1, kNan});
    problem.set_row("x", 6, {1, kInfinity}).set_row("x", 7, ramp(kCols, -900, 900));
    if (op == "softmax") problem.set_row("x", 8, huge);
    check_together_and_apart(problem, backend, 4);
    check_slice(problem, solve(problem, backend.context()), backend.context(), 4, 4);
  }
}

TEST_CASE("the error of a total does not grow with the pieces of a rising row", "[ops][large]") {
  constexpr std::int64_t kCols = 3'000'001;
  ON_THE_GPU(backend) {
    solve_and_check(Problem("softmax", {1, kCols}).set("x", ramp(kCols, 0, 3)), backend.context());
  }
}

TEST_CASE("a norm of few long rows measures them again as one block would", "[ops][large]") {
  constexpr std::int64_t kCols = 70001;
  ON_THE_GPU(backend) {
    Problem problem("layer_norm", {many_rows(backend), kCols});
    problem.set_row("x", 1, ramp(kCols, 0, 1)).set_row("x", 2, ramp(kCols, 1e30, 2e30));
    problem.set_row("x", 3, Values(64, 1e36));
    check_together_and_apart(problem, backend, 4);
  }
}

TEST_CASE("a loss at 50,257 classes finds targets at the ends of every run", "[ops][large]") {
  constexpr std::int64_t kCols = 50257;
  ON_THE_GPU(backend) for (const double smoothing : {0.0, 0.1}) {
    Problem problem("cross_entropy", {9, kCols}, DType::bf16, {{"label_smoothing", smoothing}});
    problem.at("target").integers = {0, 1023, 1024, -100, 8191, 8192, 50175, 50176, kCols - 1};
    const Context context = backend.context();
    check_same_bits(problem, solve_and_check(problem, context), context,
                    Placement().misaligned().overwriting());
  }
}

TEST_CASE("partial sums are right in shared memory, by pieces and in the workspace",
          "[ops][large]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    for (const Dims& shape : {Dims{11, 12289}, Dims{11, 40001}, Dims{2, 40001}}) {
      const Problem problem("layer_norm_backward", shape, DType::bf16);
      check_same_bits(problem, solve_and_check(problem, context), context,
                      Placement().misaligned().overwriting());
    }
    solve_and_check(Problem("layer_norm_backward", {2, 2'000'003}, DType::bf16), context);
  }
}

TEST_CASE("rows at every offset from 16 bytes have the same bits", "[ops][large]") {
  ON_THE_GPU(backend) for (const std::string_view op : {"softmax", "rms_norm_backward"}) {
    const Context context = backend.context();
    for (const std::int64_t cols : {7, 23, 197, 1023, 3001, 12289}) {
      const Problem problem(op, {9, cols}, DType::bf16);
      const Results results = solve_and_check(problem, context);
      check_same_bits(problem, results, context, Placement().overwriting());
      check_same_bits(problem, results, context, {.data_strides = {(cols + 7) / 8 * 8, 1}});
    }
  }
}

TEST_CASE("a ragged row may be replaced in the sweep that reduces it", "[ops][formulas]") {
  Builder op("beside");
  const Value x = op.input("x");
  op.output("y", x * 2);
  op.output("squares", sum(x * x));
  const Program program = op.build();
  ON_THE_GPU(backend) for (const std::int64_t cols : {3001, 70001}) {
    const Matrix matrix = {3, cols, DType::f32};
    const Named inputs = with_random_inputs(program, matrix);
    Values y = inputs.at("x"), squares(3);
    for (std::int64_t i = 0; i < std::ssize(y); ++i) {
      squares[i / cols] += y[i] * y[i];
      y[i] *= 2;
    }
    const Named results = evaluate(program, matrix, inputs, backend.context(), {{"y", "x"}});
    REQUIRE_NO_DIFFERENCE(compare_bits(results.at("y"), y));
    REQUIRE_NO_DIFFERENCE(compare_near(results.at("squares"), squares, 16 * 0x1p-24));
  }
}

TEST_CASE("a long formula and its backward are right on streamed rows", "[ops][formulas]") {
  Builder op("chain");
  const Value x = op.input("x"), z = moments(x, 1e-5).normalized * op.input("w", Per::column);
  const auto [top, total] = exp_sum(z);
  op.output("y", moments(exp(z - top) / total * 1000 + x, 1e-5).normalized);
  const Program forward = op.build();
  const std::array programs = {forward, grad(forward)};
  const auto inputs_for = [](const Program& program) {
    return with_random_inputs(program, {2, 70001});
  };
  std::vector<Named> in_f64;
  in_f64.reserve(programs.size());
  for (const Program& program : programs)
    in_f64.push_back(evaluate(program, {2, 70001}, inputs_for(program)));
  ON_THE_GPU(backend) for (std::size_t i = 0; i < programs.size(); ++i) {
    for (const auto& [name, values] : evaluate(programs[i], {2, 70001, DType::f32},
                                               inputs_for(programs[i]), backend.context())) {
      REQUIRE_NO_DIFFERENCE(compare_near(values, in_f64[i].at(name), 64 * 0x1p-24));
    }
  }
}

}  // namespace
}  // namespace rowjit::test
