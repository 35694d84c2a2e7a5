// The norms with a fused add, the variants of RMS norm, L2 normalization and group norm.
#include <cmath>
#include <utility>

#include "tests/support/family_check.hpp"
#include "tests/support/random.hpp"

namespace rowjit::test {
namespace {

using enum DType;

/// Copies of one row, with a weight of 1 and a bias of 0. Group norm gets it as one group of two
/// channels, where it can, and an op with an add gets it as a sum of halves.
FamilyProblem rows_of(std::string_view op, const Values& x, DType dtype = f32, double eps = 1e-5) {
  const std::int64_t rows = x.size() <= 16 ? 65 : 2;
  const auto cols = std::ssize(x);
  const std::int64_t channels = 2 - (cols % 2);
  FamilyProblem problem =
      op.starts_with("group")
          ? FamilyProblem(op, {rows, channels, cols / channels}, dtype, {.eps = eps, .groups = 1})
          : FamilyProblem(op, {rows, cols}, dtype, {.eps = eps});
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

/// A GPU gets the cases that share its kernels for short rows of f32.
void check_case(const Backend& backend, const FamilyProblem& problem,
                const std::vector<Expected>& expected) {
  if (backend.on_gpu() && (problem.cols() > 8 || problem.data().dtype != f32)) return;
  check_values(problem, backend, expected);
}

TEST_CASE("offsets do not cancel in a fused or group norm", "[family]") {
  FOR_EACH_BACKEND(backend) {
    for (const char* op : {"add_layer_norm", "group_norm"}) {
      check_case(backend, rows_of(op, {40000, 40001, 40002, 40003}),
                 {{"y", {-1.3416354, -0.4472118, 0.4472118, 1.3416354}}});
      Values wide(32768, 100 - (1.0 / 128));
      for (std::size_t i = 1; i < wide.size(); i += 2) wide[i] = 100 + (1.0 / 128);
      check_case(backend, rows_of(op, wide), {{"y", {-0.9269437, 0.9269437}}});
      check_case(backend, rows_of(op, {1e6, 1e6, 1e6 + 1}),
                 {{"y", {-0.7070909, -0.7070909, 1.4141817}}});
    }
    for (const char* op : {"add_layer_norm_backward", "group_norm_backward"}) {
      FamilyProblem problem = rows_of(op, {1e6, 1e6 + 1, 1e6 + 2, 1e6 + 3}).slice(0, 1);
      problem.set("dy", {1, 0, 0, 0});
      const Values dweight =
          problem.is("group") ? Values{-1.3416354, 0} : Values{-1.3416354, 0, 0, 0};
      check_case(backend, problem,
                 {{"dx", {0.2683303, -0.3577684, -0.0894434, 0.1788815}}, {"dweight", dweight}});
      check_case(backend, rows_of(op, {1e6, 1e6, 1e6 + 1}), {});
    }
  }
}

TEST_CASE("a constant row of a fused or group norm gives exactly the bias", "[family]") {
  FOR_EACH_BACKEND(backend) {
    for (const char* op : {"add_layer_norm", "group_norm"}) {
      const auto check = [&](std::size_t cols, double value, DType dtype) {
        check_case(backend,
                   rows_of(op, Values(cols, value), dtype).set("weight", {2}).set("bias", {3}),
                   {{"y", {3}, 0}});
      };
      check(256, 1234, f32);
      check(6, 1234.567, f32);
      check(8, 999424, bf16);
      check(10, 1000, f16);
      check(1, 1e6, f32);
      check(1, 1e6, bf16);
    }
    for (const char* op : {"add_layer_norm_backward", "group_norm_backward"}) {
      check_case(backend, rows_of(op, {1e6}).slice(0, 1).set("weight", {2}).set("dy", {1}),
                 {{"dx", {0}, 0}, {"dweight", {0}, 0}, {"dbias", {1}, 0}});
      check_case(backend, rows_of(op, {5, 5, 5, 5}).set("dy", {1, 0, 0, 0}),
                 {{"dx", {237.17082, -79.05694, -79.05694, -79.05694}}});
    }
  }
}

TEST_CASE("squares beyond the data's range do not spoil a fused or group norm", "[family]") {
  FOR_EACH_BACKEND(backend) {
    for (const std::string_view op : {"add_layer_norm", "add_rms_norm", "group_norm"}) {
      for (const DType dtype : {f32, bf16}) {
        check_case(backend, rows_of(op, {1e20, -1e20, 1e20, -1e20}, dtype), {{"y", {1, -1}}});
        check_case(backend, rows_of(op, {3e38, 3e38, -3e38, -3e38}, dtype),
                   {{"y", {1, 1, -1, -1}}});
      }
      check_case(backend, rows_of(op, Values(8, 1e30)), {{"y", {op == "add_rms_norm" ? 1. : 0.}}});
      check_case(backend, rows_of(op, {60000, -60000, 300, -300}, f16),
                 {{"y", {1.414196, -1.414196, 0.007071, -0.007071}, 0x1p-11}});
      check_case(backend, rows_of(op, Values(10), f16, 1e-12), {{"y", {0}, 0}, {"rstd", {1e6}}});
    }
  }
}

TEST_CASE("hard rows are right among ordinary ones, even in place", "[family]") {
  FOR_EACH_BACKEND(backend) {
    for (const std::string_view op :
         {"add_layer_norm", "add_rms_norm", "group_norm", "l2_normalize", "add_layer_norm_backward",
          "add_rms_norm_backward", "group_norm_backward", "l2_normalize_backward"}) {
      const bool backward = op.ends_with("backward");
      for (const auto& [rows, cols] : {std::pair{67, 6}, {35, 100}, {19, 600}}) {
        if (backend.on_gpu() && (cols > 8 || op == "add_rms_norm_backward")) continue;
        FamilyProblem problem = rows_of(op, Values(cols));
        Dims shape = problem.data().shape;
        shape[0] = rows;
        problem.options.eps = 0;
        problem = FamilyProblem(op, shape, f32, problem.options);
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

TEST_CASE("a weight of zero does not spoil the gradient of a fused or group norm", "[family]") {
  FOR_EACH_CPU_BACKEND(backend) {
    const std::vector<Expected> expected = {
        {"dx", {-0.4016624, -0.0730286, -0.1095428, 0.2190910}},
        {"dweight", {0.3651481, 1.4605925, 3.2863332, 7.3029626}}};
    for (const char* op : {"add_rms_norm_backward", "rms_norm_backward"}) {
      FamilyProblem problem = rows_of(op, {1, 2, 3, 4}).slice(0, 1).set("dy", {1, 2, 3, 5});
      check_values(problem.set("weight", {0, 1, 1, 1}), backend, expected);
      problem.options.weight_offset = 1;
      check_values(problem.set("weight", {-1, 0, 0, 0}), backend, expected);
    }
    solve_every_way(rows_of("group_norm_backward", {1, 2, 3, 4}).set("weight", {0, 1}), backend);
  }
}

TEST_CASE("a fused or group norm sums 16-bit gradients in a wider type", "[family]") {
  FOR_EACH_CPU_BACKEND(backend) {
    for (const DType dtype : {f16, bf16}) {
      FamilyProblem rows("add_layer_norm_backward", {4096, 2}, dtype);
      FamilyProblem image("group_norm_backward", {2, 2, 2048}, dtype, {.groups = 1});
      Values halves(4096, 1);
      std::fill_n(halves.begin(), 2048, -1);
      for (FamilyProblem* problem : {&rows.set("sum", {-1, 1}), &image.set("x", halves)}) {
        for (const Order order : {Order::dense, Order::channels_last}) {
          FamilyResults results = solve(problem->set("dy", {1}), backend.context(), {order});
          CHECK(results["dbias"] == Values{4096, 4096});
          // Equal terms all round the same way: up to 32 roundoffs in each stage of 64.
          REQUIRE_NO_DIFFERENCE(
              compare_near(results["dweight"], {-4095.9795, 4095.9795}, 64 * 0x1p-24));
        }
      }
    }
  }
}

TEST_CASE("a fused norm sees the sum as it is stored", "[family]") {
  FOR_EACH_BACKEND(backend) {
    // In bf16 each of these sums is 256.
    FamilyProblem problem("add_layer_norm", {19, backend.on_gpu() ? 2500 : 36}, bf16);
    problem.set("x", {256}).set("residual", {0.75, -0.25}).set("weight", {1}).set("bias", {0});
    check_values(problem, backend, {{"sum", {256}, 0}, {"y", {0}, 0}, {"mean", {256}, 0}});
    if (backend.on_gpu()) continue;
    check_values(FamilyProblem(problem).retype("residual", f32).drop({"sum"}), backend,
                 {{"y", {0}, 0}});
    check_values(problem.retype("sum", f32), backend, {{"sum", {256.75, 255.75}}, {"y", {1, -1}}});

    FamilyProblem overflow("add_rms_norm", {19, 3}, f16);
    overflow.set("x", {60000, 1, 2}).set("residual", {60000, 1, 2});
    check_values(overflow, backend, {{"sum", {kInfinity, 2, 4}}, {"y", {kNan, 0, 0}}});
  }
}

TEST_CASE("the variants of RMS norm round and offset as Llama and Gemma do", "[family]") {
  FOR_EACH_CPU_BACKEND(backend) {
    for (const char* op : {"rms_norm", "add_rms_norm"}) {
      // x * rstd is 0.6324542 and 1.2649085. The weight is kept, and y given, in f32.
      FamilyProblem problem = rows_of(op, {1, 2}, bf16).retype("weight", f32).retype("y", f32);
      check_values(problem.set("weight", {3}), backend, {{"y", {1.8973628, 3.7947256}}});
      problem.options.round_before_weight = true;
      check_values(problem, backend, {{"y", {3 * 0.6328125, 3 * 1.265625}, 0}});

      // 1 + weight is not rounded to bf16.
      problem.options = {.weight_offset = 1};
      problem.retype("weight", bf16).set("weight", {0x1p-10});
      check_values(problem, backend, {{"y", {0.6330719, 1.2661438}}});
      check_values(problem.drop({"weight"}), backend, {{"y", {0.6324543, 1.2649085}}});
    }
    for (const char* op : {"rms_norm_backward", "add_rms_norm_backward", "add_layer_norm_backward",
                           "add_layer_norm"}) {
      const double offset = contains(op, "rms") ? 1 : 0;
      FamilyProblem problem(op, {19, 45}, f32, {.weight_offset = offset});
      solve_every_way(problem.drop({"dsum", "bias"}), backend);
      solve_every_way(problem.drop({"weight"}), backend);
    }
  }
}

TEST_CASE("l2_normalize divides by the larger of the norm and eps", "[family]") {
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

struct Image {
  Dims shape;
  std::int64_t groups;
};

TEST_CASE("group norm is right for any rank, groups and strides", "[family]") {
  // Channels and pixels on either side of a vector, instance norm, and groups of one element.
  const std::vector<Image> images = {
      {{19, 12}, 3},       {{3, 6}, 6},          {{2, 6, 1}, 2},
      {{1, 1, 33}, 1},     {{3, 8, 5}, 4},       {{2, 19, 7, 9}, 19},
      {{2, 32, 4, 4}, 2},  {{3, 70, 3, 11}, 7},  {{1, 34, 17}, 2},
      {{2, 64, 8, 8}, 32}, {{67, 4, 3}, 2},      {{2, 6, 33, 35}, 2},
      {{1, 160, 65}, 2},   {{2, 4, 3, 2, 5}, 1}, {{2, 6, 2, 1, 3, 2, 2, 2}, 3},
      {{2, 4, 0}, 2},      {{0, 4, 3}, 2}};
  FOR_EACH_CPU_BACKEND(backend) {
    std::size_t turn = 0;
    for (const auto& [shape, groups] : images) {
      if (backend.emulated && element_count(shape) > 2000) continue;
      const DType dtype = backend.compiles() || turn % 4 != 0 ? kNarrowDTypes[turn % 3] : f64;
      for (const char* op : {"group_norm", "group_norm_backward"}) {
        FamilyProblem problem(op, shape, dtype, {.groups = groups});
        if (turn % 5 == 3) problem.drop({"weight"});
        if (turn % 5 == 4) problem.drop({"bias", "dbias"});
        const FamilyResults results = solve_every_way(problem, backend);
        check_same_bits(problem, results, backend.context(), {.order = Order::transposed});
        check_same_bits(problem, results, backend.context(Specialize::always),
                        {.order = Order::channels_last, .in_place = 1, .edge = Edge::start});
        // The input is channels-last, and the others are not.
        const Dims strides =
            FamilyOperands(problem, {Order::channels_last}).call.tensors["x"].strides();
        check_same_bits(problem, results, backend.context(), {.strides = {{"x", strides}}});
      }
      ++turn;
    }
  }
}

TEST_CASE("group norm is right on a GPU", "[family]") {
  ON_THE_GPU(backend) {
    for (const char* op : {"group_norm", "group_norm_backward"}) {
      const auto check = [&](const Image& image, DType dtype, Order order) {
        const FamilyProblem problem(op, image.shape, dtype, {.groups = image.groups});
        const FamilyResults results = solve_and_check(problem, backend.context(), {order});
        check_same_bits(problem, results, backend.context(),
                        {.order = order, .in_place = 1, .edge = Edge::start, .shift = 1});
      };
      check({{33, 6, 3}, 3}, f32, Order::dense);
      check({{33, 6}, 2}, f32, Order::dense);
      check({{2, 4, 0}, 2}, f32, Order::dense);
      for (const Order order : {Order::dense, Order::channels_last}) {
        check({{3, 24, 9, 31}, 4}, bf16, order);
        check({{2, 32, 16, 16}, 4}, bf16, order);
        check({{2, 3, 1500}, 3}, bf16, order);
      }
    }
  }
}

TEST_CASE("threads do not change the bits of group norm", "[family]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    for (const char* op : {"group_norm", "group_norm_backward"}) {
      const Image image =
          backend.isa == Isa::avx2 ? Image{{1, 6, 210, 211}, 1} : Image{{5, 96, 24, 23}, 8};
      const FamilyProblem problem(op, image.shape, f32, {.groups = image.groups});
      for (const Order order : {Order::dense, Order::channels_last}) {
        check_same_bits(problem, solve_and_check(problem, backend.context(), {order}),
                        backend.context(Specialize::never, 3), {.order = order, .in_place = 1});
      }
    }
  }
}

TEST_CASE("the norms refuse bad groups, eps and offsets", "[family]") {
  const Backend backend;
  for (const char* op : {"group_norm", "group_norm_backward"}) {
    FamilyProblem problem(op, {2, 6, 5}, f32, {.groups = 3});
    for (const std::int64_t groups : {0, -3, 4, 12}) {
      problem.options.groups = groups;
      check_refused(problem, backend, {"groups", std::to_string(groups)});
    }
    problem.options.groups = {};
    check_refused(problem, backend, {"groups"});
    problem.options.groups = 2;
    check_refused(problem, backend, {"mean", "[2, 2]", "[2, 3]"});
    problem.options.groups = 3;
    for (const char* name : {"x", "y", "dy", "dx"}) {
      if (problem.has(name)) problem.reshape(name, {6});
    }
    check_refused(problem, backend, {"x"});
  }
  for (const char* op :
       {"add_layer_norm", "add_rms_norm", "group_norm", "l2_normalize", "l2_normalize_backward"}) {
    check_refused(rows_of(op, {1, 2}, f32, -0.5), backend, {"eps", "-0.5"});
    check_refused(rows_of(op, {1, 2}, f32, kNan), backend, {"eps"});
  }
  check_refused(FamilyProblem("rms_norm", {2, 3}, f32, {.weight_offset = kNan}), backend,
                {"weight_offset"});
  check_refused(rows_of("add_rms_norm", {1, 2}).drop({"residual"}), backend, {"residual"});

  const FamilyOperands operands(rows_of("add_layer_norm", {1, 2}));
  FamilyCall call = operands.call;
  call.tensors["sum"] = call.tensors["y"];
  const std::string message = error_of([&] { run(call, {}); });
  CAPTURE(message);
  CHECK(contains(message, "sum"));
}

}  // namespace
}  // namespace rowjit::test
