// The updates of SGD, Adagrad and lazy Adam.
#include <cmath>

#include "tests/support/cases/ops/keys.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

/// Two rows of width 1, with the table and both moments at zero.
Problem fresh_adam(const Integers& ids, const Values& gradients, DType dtype = DType::f32) {
  Problem problem = with_keys("sparse_adam", ids, 2, 1, dtype);
  return problem.set("grads", gradients).set("table", {0}).set("m", {0}).set("v", {0});
}

void carry_over(const Results& results, Problem& next) {
  for (const std::string_view part : {"table", "m", "v"}) next.set(part, results[part]);
}

/// For figures that are given to six digits.
bool is_near(double found, double expected) { return std::abs((found / expected) - 1) < 5e-6; }

TEST_CASE("Adam sums the gradients of an id, and updates it once", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    Results found = solve_and_check(fresh_adam({0, 0}, {1, 2}), backend.context());
    CHECK(is_near(found["m"][0], 0.3));
    CHECK(is_near(found["v"][0], 0.009));
    CHECK(is_near(found["table"][0], -0.1));
    found = solve(fresh_adam({0, 0}, {1, -1}), backend.context());
    for (const std::string_view part : {"table", "m", "v"}) CHECK(found[part] == Values{0, 0});
  }
}

TEST_CASE("Adam adds eps before it corrects the bias", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    const Results results = solve_and_check(fresh_adam({0}, {1e-8}), backend.context());
    CHECK(is_near(results["table"][0], -0.00306534));
  }
}

TEST_CASE("Adam is lazy, with one count of steps for all rows", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    Problem second = fresh_adam({1}, {1});
    second.options["step"] = 2;
    carry_over(solve_and_check(fresh_adam({0}, {1}), backend.context()), second);
    const Values weights = solve_and_check(second, backend.context())["table"];
    CHECK(is_near(weights[0], -0.1));
    CHECK(is_near(weights[1], -0.0744137));
  }
}

TEST_CASE("a table of f16 has its moments and its arithmetic in f32", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    const Problem problem = fresh_adam({0, 1}, {0, 1e-3}, DType::f16);
    CHECK(solve_and_check(problem, backend.context())["table"] ==
          Values{0, round_to(DType::f16, -0.09997)});
  }
}

TEST_CASE("each option of an optimizer reaches its formula", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kOptimizers) {
    const Context context = backend.context();
    Problem problem = with_keys(op, skewed_keys(50, 30), 30, 12);
    for (const Options& options :
         {Options{{"step", 7}, {"lr", 3}, {"eps", 0.5}, {"beta1", 0.5}, {"beta2", 0.25}},
          Options{{"step", 1e12}, {"lr", 1e-3}, {"eps", 0}},
          Options{{"step", 2}, {"beta1", 0}, {"beta2", 0}}, Options{{"lr", 0}},
          Options{{"step", 3}, {"beta1", 0.999999}, {"beta2", 0.99999999}}}) {
      problem.set_options(options);
      solve_and_check(problem, context);
    }
  }
}

TEST_CASE("step and lr may be tensors of any dtype", "[keyed]") {
  const std::array dtypes = {DType::i64, DType::f32, DType::i32,
                             DType::f16, DType::f64, DType::bf16};
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    for (std::size_t i = 0; i < dtypes.size(); ++i) {
      // Both are loaded alike, so a GPU sees each dtype once.
      if (backend.on_gpu() && i % 2 != 0) continue;
      Problem problem = with_keys("sparse_adam", skewed_keys(50, 30), 30, 12);
      problem.retype("step", dtypes[i]).retype("lr", dtypes[(i + 1) % dtypes.size()]);
      for (const double number : {1.0, 2.0, 96.0, 49152.0}) {
        problem.set_options({{"step", number}, {"lr", i == 1 || i == 5 ? 2 : 0.3}});
        solve_and_check(problem, context);
      }
      problem.set_option("beta1", 0).set_option("beta2", 0);
      solve_and_check(problem, context);
    }
    for (const std::string_view op : kOptimizers) {
      if (backend.on_gpu() && op != "sparse_sgd") continue;
      Problem problem = with_keys(op, skewed_keys(50, 30), 30, 12);
      const Results from_number = solve(problem, context);
      check_same_bits(problem.retype("lr", DType::f64), from_number, context);
    }
  }
}

TEST_CASE("rows that no key names keep their bits", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kOptimizers) {
    const Context context = backend.context();
    const Operands operands(with_keys(op, {3, 1, -1, 3}, 5, 6));
    // Arithmetic would change each: a signalling NaN, -0, a subnormal and a NaN with a payload.
    const Integers words = {0x7f800001, -0x80000000LL, 1, -0x12345, 0x7f800001, 1};
    const auto for_other_rows = [&](const std::function<void(const Tensor&)>& visit) {
      for (const auto& [name, all] : operands.call().tensors) {
        for (std::int64_t row = 0; all.writable() && row < 5; row += 2) {
          visit(Tensor(static_cast<std::int32_t*>(all.data()) + (6 * row), {6}, {}, all.device()));
        }
      }
    };
    for_other_rows([&](const Tensor& row) { write_integers(row, words); });
    run_and_wait(operands.call(), {.context = &context});
    for_other_rows([&](const Tensor& row) { CHECK(read_integers(row) == words); });
  }
}

TEST_CASE("100 steps of Adam follow the formula", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    Problem problem = with_keys("sparse_adam", Integers(24), 16, 4);
    problem.set("m", {0}).set("v", {0}).options["lr"] = 0.01;
    const Operands operands(problem);
    Call call = operands.call();
    for (int number = 1; number <= 100; ++number) {
      if (number > 1) advance_adam(problem);
      problem.keys() = skewed_keys(24, 16, number);
      call.options["step"] = problem.options["step"] = number;
      operands.load(problem, "keys");
      run(call, {.context = &context});
    }
    check_results(problem, operands);
    advance_adam(problem);
    for (const double error : problem.at("table").errors) REQUIRE(error < 1e-4);
  }
}

}  // namespace
}  // namespace rowjit::test
