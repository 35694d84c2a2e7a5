// Inputs on which other normalization kernels have failed their users.
#include <utility>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

using enum DType;

constexpr std::array kCentred = {"layer_norm", "add_layer_norm", "group_norm"};
constexpr std::array kCentredBackward = {"layer_norm_backward", "add_layer_norm_backward",
                                         "group_norm_backward"};
constexpr auto kForward = std::to_array<std::string_view>(
    {"layer_norm", "rms_norm", "add_layer_norm", "add_rms_norm", "group_norm"});

/// Copies of one row: a whole tile and one more, if the row is short. The weight is 1 and the bias
/// 0. Group norm gets the row as one group of two channels, where it can, and an op with an add
/// gets it as a sum of halves.
Problem rows_of(std::string_view op, const Values& x, DType dtype = f32, double eps = 1e-5) {
  const std::int64_t rows = x.size() <= 16 ? 65 : 2;
  const auto cols = std::ssize(x);
  const std::int64_t channels = 2 - (cols % 2);
  const Dims shape = table_of(op).reduces == ir::Reduces::kByGroup
                         ? Dims{rows, channels, cols / channels}
                         : Dims{rows, cols};
  Problem problem(op, shape, dtype, {{"eps", eps}});
  Values data = x;
  if (problem.has("residual")) {
    for (double& value : data) value /= 2;
    problem.set("residual", data);
  }
  if (problem.has("weight")) problem.set("weight", {1});
  if (problem.has("bias")) problem.set("bias", {0});
  if (problem.has("dsum")) problem.set("dsum", {0});
  return problem.set(problem.data().name, data);
}

/// The same, but a plain op has no weight and no bias.
Problem bare_rows_of(std::string_view op, const Values& x, DType dtype = f32, double eps = 1e-5) {
  Problem problem = rows_of(op, x, dtype, eps);
  return is_plain(problem) ? problem.drop({"weight", "bias"}) : problem;
}

/// Beyond the plain ops, a GPU gets the cases that share its kernels for short rows of f32.
void check_case(const Backend& backend, const Problem& problem,
                const std::vector<Expected>& expected) {
  const bool is_shared = problem.cols() <= 8 && problem.data().dtype == f32;
  if (!backend.on_gpu() || is_plain(problem) || is_shared) check_values(problem, backend, expected);
}

TEST_CASE("a large offset does not cancel the variance", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kCentred) {
    check_case(backend, bare_rows_of(op, {40000, 40001, 40002, 40003}),
               {{"y", {-1.3416354, -0.4472118, 0.4472118, 1.3416354}}});
    Values wide(32768, 100 - (1.0 / 128));
    for (std::size_t i = 1; i < wide.size(); i += 2) wide[i] = 100 + (1.0 / 128);
    check_case(backend, bare_rows_of(op, wide), {{"y", {-0.9269437, 0.9269437}}});
    // A mean that f32 cannot hold keeps its remainder.
    check_case(backend, bare_rows_of(op, {1e6, 1e6, 1e6 + 1}),
               {{"y", {-0.7070909, -0.7070909, 1.4141817}}});
  }
}

TEST_CASE("a large offset does not change the gradient", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kCentredBackward) {
    Problem problem = bare_rows_of(op, {1e6, 1e6 + 1, 1e6 + 2, 1e6 + 3}).slice(0, 1);
    Values dweight(problem.shape("dweight")[0]);
    dweight[0] = -1.3416354;
    check_case(backend, problem.set("dy", {1, 0, 0, 0}),
               {{"dx", {0.2683303, -0.3577684, -0.0894434, 0.1788815}}, {"dweight", dweight}});
    check_case(backend, bare_rows_of(op, {1e6, 1e6, 1e6 + 1}), {});
  }
}

TEST_CASE("a constant row gives exactly the bias", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kCentred) {
    const auto check = [&](std::size_t cols, double value, DType dtype) {
      Problem problem = rows_of(op, Values(cols, value), dtype).set("weight", {2, -0.3, 1.1});
      problem.set("bias", op == "group_norm" ? Values{3} : Values{3, -0.7, 0.1, 1e-3});
      check_case(backend, problem, {{"y", problem.input("bias"), 0}});
    };
    check(256, 1234, f32);
    check(6, 1234.567, f32);
    check(8, 999424, bf16);
    check(10, 1000, f16);
    check(1, 1e6, f32);
    check(1, 1e6, bf16);
    check(301, 0.1, f32);
  }
}

TEST_CASE("the gradient of a constant row is right", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kCentredBackward) {
    check_case(backend, rows_of(op, {1e6}).slice(0, 1).set("weight", {2}).set("dy", {1}),
               {{"dx", {0}, 0}, {"dweight", {0}, 0}, {"dbias", {1}, 0}});
    check_case(backend, bare_rows_of(op, {5, 5, 5, 5}).set("dy", {1, 0, 0, 0}),
               {{"dx", {237.17082, -79.05694, -79.05694, -79.05694}}});
  }
}

TEST_CASE("squares and eps beyond the range of the data's type still normalize", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kForward) {
    for (const DType dtype : {f32, bf16}) {
      check_case(backend, bare_rows_of(op, {1e20, -1e20, 1e20, -1e20}, dtype), {{"y", {1, -1}}});
      // Here rstd is subnormal.
      check_case(backend, bare_rows_of(op, {3e38, 3e38, -3e38, -3e38}, dtype),
                 {{"y", {1, 1, -1, -1}}});
    }
    const Problem constant = bare_rows_of(op, Values(8, 1e30));
    check_case(backend, constant,
               {constant.has("mean") ? Expected{"y", {0}, 0} : Expected{"y", {1}}});
    check_case(backend, bare_rows_of(op, {60000, -60000, 300, -300}, f16),
               {{"y", {1.414196, -1.414196, 0.007071, -0.007071}, 0x1p-11}});
    check_case(backend, bare_rows_of(op, Values(10), f16, 1e-12), {{"y", {0}, 0}, {"rstd", {1e6}}});
  }
}

TEST_CASE("hard rows are right among ordinary ones, even in place", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    for (const std::string_view op :
         {"add_layer_norm", "add_rms_norm", "group_norm", "l2_normalize", "add_layer_norm_backward",
          "add_rms_norm_backward", "group_norm_backward", "l2_normalize_backward"}) {
      const bool backward = is_backward(op);
      for (const auto& [rows, cols] : {std::pair{67, 6}, {35, 100}, {19, 600}}) {
        if (backend.on_gpu() && (cols > 8 || op == "add_rms_norm_backward")) continue;
        Dims shape = rows_of(op, Values(cols)).shape();
        shape[0] = rows;
        Problem problem(op, shape, f32, {{"eps", 0}});
        // Scales, and for the last few the odd one out: an offset, an outlier or a NaN.
        constexpr std::array kScales = {1e30, 1.0, 1e-25, 1e19, 1.0, 1e-20, 1e37};
        for (const std::string_view name : {problem.data().name, std::string_view("residual")}) {
          if (!problem.has(name)) continue;
          Values x = problem.input(name);
          for (int i = 0; i < rows * cols; ++i) {
            const int kind = i / cols % 11;
            if (kind < 7) x[i] *= kScales[kind];
            if (kind == 7) x[i] += 1e5;
            if (kind == 8 && i % cols == 0) x[i] = 1e4;
            if (kind == 9 && i % cols == 2 && !backward) x[i] = kNan;
          }
          problem.set(name, x);
        }
        solve_every_way(problem, backend);
      }
    }
  }
}

TEST_CASE("a weight of zero does not spoil the gradient", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    const std::vector<Expected> expected = {
        {"dx", {-0.4016624, -0.0730286, -0.1095428, 0.2190910}},
        {"dweight", {0.3651481, 1.4605925, 3.2863332, 7.3029626}}};
    const auto problem_for = [](std::string_view op) {
      return rows_of(op, {1, 2, 3, 4})
          .slice(0, 1)
          .set("dy", {1, 2, 3, 5})
          .set("weight", {0, 1, 1, 1});
    };
    check_values(problem_for("rms_norm_backward"), backend, expected);
    solve_every_way(problem_for("layer_norm_backward"), backend);
    if (backend.on_gpu()) continue;
    check_values(problem_for("add_rms_norm_backward"), backend, expected);
    for (const char* op : {"add_rms_norm_backward", "rms_norm_backward"}) {
      check_values(problem_for(op).set_option("weight_offset", 1).set("weight", {-1, 0, 0, 0}),
                   backend, expected);
    }
    solve_every_way(rows_of("group_norm_backward", {1, 2, 3, 4}).set("weight", {0, 1}), backend);
  }
}

TEST_CASE("gradients of 16-bit data are summed in a wider type", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kCentredBackward) {
    for (const DType dtype : {f16, bf16}) {
      const bool is_image = op == "group_norm_backward";
      Problem problem(op, is_image ? Dims{2, 2, 2048} : Dims{4096, 2}, dtype);
      Values x(is_image ? 2048 : 1, -1);
      x.resize(2 * x.size(), 1);
      problem.set(problem.data().name, x).set("dy", {1});
      for (const Order order : {Order::dense, Order::channels_last}) {
        if (backend.on_gpu() && !is_plain(problem)) continue;
        const Results results = solve(problem, backend.context(), {order});
        CHECK(results["dbias"] == Values{4096, 4096});
        // Equal terms all round the same way: up to 32 roundoffs in each stage of 64.
        REQUIRE_NO_DIFFERENCE(
            compare_near(results["dweight"], {-4095.9795, 4095.9795}, 64 * 0x1p-24));
      }
    }
  }
}

TEST_CASE("a fused norm sees the sum as it is stored", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    // In bf16 each of these sums is 256.
    Problem problem("add_layer_norm", {19, backend.on_gpu() ? 2500 : 36}, bf16);
    problem.set("x", {256}).set("residual", {0.75, -0.25}).set("weight", {1}).set("bias", {0});
    check_values(problem, backend, {{"sum", {256}, 0}, {"y", {0}, 0}, {"mean", {256}, 0}});
    if (backend.on_gpu()) continue;
    check_values(Problem(problem).retype("residual", f32).drop("sum"), backend, {{"y", {0}, 0}});
    check_values(problem.retype("sum", f32), backend, {{"sum", {256.75, 255.75}}, {"y", {1, -1}}});

    Problem overflow("add_rms_norm", {19, 3}, f16);
    overflow.set("x", {60000, 1, 2}).set("residual", {60000, 1, 2});
    check_values(overflow, backend, {{"sum", {kInfinity, 2, 4}}, {"y", {kNan, 0, 0}}});
  }
}

TEST_CASE("the variants of RMS norm round and offset as Llama and Gemma do", "[ops][cases]") {
  FOR_EACH_CPU_BACKEND(backend) {
    for (const char* op : {"rms_norm", "add_rms_norm"}) {
      // x * rstd is 0.6324542 and 1.2649085. The weight is kept, and y given, in f32.
      Problem problem = rows_of(op, {1, 2}, bf16).retype("weight", f32).retype("y", f32);
      check_values(problem.set("weight", {3}), backend, {{"y", {1.8973628, 3.7947256}}});
      problem.options["round_before_weight"] = true;
      check_values(problem, backend, {{"y", {3 * 0.6328125, 3 * 1.265625}, 0}});

      // 1 + weight is not rounded to bf16.
      problem.set_options({{"weight_offset", 1}, {"eps", 1e-5}});
      problem.retype("weight", bf16).set("weight", {0x1p-10});
      check_values(problem, backend, {{"y", {0.6330719, 1.2661438}}});
      check_values(problem.drop("weight"), backend, {{"y", {0.6324543, 1.2649085}}});
    }
    for (const char* op : {"rms_norm_backward", "add_rms_norm_backward", "add_layer_norm_backward",
                           "add_layer_norm"}) {
      const double offset = has_option(table_of(op), "weight_offset") ? 1 : 0;
      Problem problem(op, {19, 45}, f32, {{"weight_offset", offset}});
      solve_every_way(problem.drop({"dsum", "bias"}), backend);
      solve_every_way(problem.drop("weight"), backend);
    }
  }
}

TEST_CASE("l2_normalize divides by the larger of the norm and eps", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    const auto check = [&](const Values& x, double eps, const Values& y, const Values& dx) {
      check_values(rows_of("l2_normalize", x, f32, eps), backend, {{"y", y}});
      check_values(rows_of("l2_normalize_backward", x, f32, eps).set("dy", {1, 0}), backend,
                   {{"dx", dx}});
    };
    check({3, 4}, 1e-12, {0.6, 0.8}, {0.128, -0.096});
    check({3, 4}, 4.9, {0.6, 0.8}, {0.128, -0.096});
    check({3, 4}, 10, {0.3, 0.4}, {0.1, 0});
    check({0, 0}, 1e-12, {0, 0}, {1e12, 0});
    check({3e-13, 4e-13}, 1e-12, {0.3, 0.4}, {1e12, 0});
    check({3e-30, 4e-30}, 1e-35, {0.6, 0.8}, {0.128e30, -0.096e30});
    check({3e-30, 4e-30}, 1e-29, {0.3, 0.4}, {1e29, 0});
    check({3e30, 4e30}, 1e-12, {0.6, 0.8}, {0, 0});
    check({3e38, -3e38}, 1e-12, {0.7071068, -0.7071068}, {0, 0});
    check({kNan, 1}, 1e-12, {kNan}, {kNan});
    check_case(backend, rows_of("l2_normalize", {60000, -60000, 300, -300}, f16),
               {{"y", {0.707098, -0.707098, 0.0035355, -0.0035355}, 0x1p-11}});
    check_case(backend, rows_of("l2_normalize", Values(10), f16, 1e-12), {{"y", {0}, 0}});
  }
}

TEST_CASE("the norms refuse bad eps, offsets and operands", "[ops][cases]") {
  for (const char* op :
       {"add_layer_norm", "add_rms_norm", "group_norm", "l2_normalize", "l2_normalize_backward"}) {
    check_refused(rows_of(op, {1, 2}, f32, -0.5), {"eps", "-0.5"});
    check_refused(rows_of(op, {1, 2}, f32, kNan), {"eps"});
  }
  check_refused(Problem("rms_norm", {2, 3}, f32, {{"weight_offset", kNan}}), {"weight_offset"});
  check_refused(rows_of("add_rms_norm", {1, 2}).drop("residual"), {"residual"});

  const Operands operands(rows_of("add_layer_norm", {1, 2}));
  Call call = operands.call();
  call.tensors["sum"] = call.tensors["y"];
  const std::string message = error_of([&] { run(call, {}); });
  CAPTURE(message);
  CHECK(contains(message, "sum"));
}

}  // namespace
}  // namespace rowjit::test
