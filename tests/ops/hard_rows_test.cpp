// Rows whose statistics the fast path of a norm cannot give, among rows whose statistics it can.
#include <utility>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

constexpr std::array kForwardNorms = {"layer_norm", "rms_norm"};
constexpr std::array kBackwardNorms = {"layer_norm_backward", "rms_norm_backward"};

using MakeRow = std::function<double(std::int64_t col, double noise)>;

MakeRow scaled(double scale) {
  return [scale](std::int64_t, double noise) { return scale * noise; };
}

MakeRow spiked(std::int64_t place, double value) {
  return [=](std::int64_t col, double noise) { return col == place ? value : noise; };
}

/// Values a few ulps apart.
MakeRow offset(DType dtype) {
  const double ulp = dtype == DType::f32 ? 0x1p-3 : 0x1p13;
  return [ulp](std::int64_t col, double) {
    return 0x1p20 + (ulp * static_cast<double>(col * col % 5));
  };
}

bool is_hard(std::int64_t row) { return row % 3 != 1; }

/// Replaces two rows in three, so that hard rows come first, in pairs, and next to ordinary ones.
Problem with_hard_rows(Problem problem, const std::vector<MakeRow>& kinds) {
  Values x = problem.input("x");
  Random random(1);
  std::size_t turn = 0;
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    if (!is_hard(row)) continue;
    const MakeRow& make = kinds[turn++ % kinds.size()];
    for (std::int64_t col = 0; col < problem.cols(); ++col) {
      x[problem.place(row, col)] = make(col, random.uniform(-1, 1));
    }
  }
  return problem.set("x", x);
}

/// One for each strategy.
std::vector<std::pair<int, int>> shapes_for(const Backend& backend) {
  if (!backend.on_gpu()) return {{67, 3}, {67, 16}, {35, 100}, {7, 301}, {7, 9001}};
  return {{67, 3}, {35, 104}, {7, 3000}, {7, 16000}, {7, 40001}, {7, 131080}};
}

void check_hard_rows(const Backend& backend, std::string_view op,
                     const std::function<std::vector<MakeRow>(DType)>& kinds) {
  std::int64_t turn = index_of(op) / 2;
  for (const auto& [rows, cols] : shapes_for(backend)) {
    // The two norms take turns at a GPU's long rows.
    if (backend.on_gpu() && cols > 10000 && !in_sample(turn++, 2)) continue;
    for (const DType dtype : {DType::f32, DType::bf16}) {
      if (backend.on_gpu() && (dtype == DType::bf16) != (cols == 104)) continue;
      if (backend.emulated && (cols > 1000 || (dtype == DType::bf16 && cols != 100))) continue;
      const Problem ordinary = Problem(op, {rows, cols}, dtype).set_option("eps", 0);
      const Problem problem = with_hard_rows(ordinary, kinds(dtype));
      const Results results = backend.on_gpu() && cols > 10000
                                  ? solve_and_check(problem, backend.context(), {.in_place = 1})
                                  : solve_every_way(problem, backend);

      const std::string_view output = outputs_of(op).front();
      const Values undisturbed = solve(ordinary, backend.context())[output];
      for (std::int64_t row = 0; row < rows; ++row) {
        if (is_hard(row)) continue;
        INFO(problem.describe() << ", the ordinary row " << row);
        REQUIRE_NO_DIFFERENCE(
            compare_bits(problem.row_of(results[output], row), problem.row_of(undisturbed, row)));
      }
      if (is_backward(op) || (backend.on_gpu() && cols != 104 && cols != 40001)) continue;
      solve_and_check(Problem(problem).drop("y"), backend.context());
    }
  }
}

TEST_CASE("ill-conditioned rows are right and leave their neighbours alone", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kNorms) {
    check_hard_rows(backend, op, [](DType dtype) {
      return std::vector{offset(dtype), spiked(0, 1e4), spiked(0, -30), spiked(2, 1e4)};
    });
  }
}

TEST_CASE("rows whose squares overflow are right", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kForwardNorms) {
    check_hard_rows(backend, op, [](DType) {
      return std::vector{scaled(1e19), scaled(1e30), scaled(3.3e38), spiked(2, -3e38),
                         scaled(3e18)};
    });
  }
}

TEST_CASE("rows whose squares underflow are right when eps is zero", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kForwardNorms) {
    check_hard_rows(backend, op, [](DType dtype) {
      return std::vector{scaled(1e-25), scaled(1e-20), scaled(1e-37), scaled(5e-39),
                         scaled(dtype == DType::f32 ? 1e-43 : 2e-39)};
    });
  }
}

TEST_CASE("gradients are right for very large and very small rows", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kBackwardNorms) {
    check_hard_rows(backend, op,
                    [](DType) { return std::vector{scaled(1e20), scaled(1e30), scaled(1e-25)}; });
  }
}

TEST_CASE("gradients are right for rows at the top of the range of f32", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kBackwardNorms) {
    for (const std::int64_t cols : {4, 300}) {
      Problem problem(op, {17, cols});
      problem.set("x", {3e38, 3e38, -3e38, -3e38}).set("dy", {1e10, -2e10, 3e10});
      solve_every_way(problem, backend);
    }
  }
}

TEST_CASE("an infinity or a NaN spoils its own row and no other", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kForwardNorms) {
    check_hard_rows(backend, op, [](DType) {
      return std::vector{spiked(0, kNan), spiked(2, kNan), spiked(0, kInfinity),
                         spiked(2, -kInfinity)};
    });
  }
}

}  // namespace
}  // namespace rowjit::test
