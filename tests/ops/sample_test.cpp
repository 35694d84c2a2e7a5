// sample: its filters, the ends of its draw, hard rows, and bad data.
#include <algorithm>

#include "tests/support/cases/random.hpp"
#include "tests/support/check.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

using enum DType;

/// With a tensor for each option, so that all tests share a few kernels.
Problem with_settings(const Dims& shape, DType dtype = f32, Data data = Data::varied) {
  Case form = parse_case("sample +temperature +top_k +top_p +min_p top_k:i64 uniform:f64");
  form.shape = shape;
  form.dtype = dtype;
  form.data = data;
  return Problem(form);
}

/// A row of these logits for each number, with no filter but those given.
Problem drawing(const Values& logits, const Values& uniform, const Options& given = {}) {
  Problem problem = with_settings({std::ssize(uniform), std::ssize(logits)});
  problem.set("logits", logits).set("uniform", uniform);
  for (const auto& [name, usual] :
       {std::pair{"temperature", 1}, {"top_k", 0}, {"top_p", 1}, {"min_p", 0}})
    problem.set(name, {given.get(name, usual).number});
  return problem;
}

Values logs_of(Values probabilities) {
  for (double& each : probabilities) each = std::log(each);
  return probabilities;
}

constexpr double kLastUniform = 1 - 0x1p-53;

TEST_CASE("sample keeps what each filter allows, and draws in column order", "[ops][sample]") {
  const Values x = logs_of({0.1, 0.4, 0.05, 0.25, 0.2});
  const Values u = {0, 0.09, 0.11, 0.52, 0.61, 0.79, 0.81, kLastUniform};
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const auto tokens = [&](const Options& given) {
      return solve_and_check(drawing(x, u, given), context)["token"];
    };
    CHECK(tokens({}) == Values{0, 0, 1, 2, 3, 3, 4, 4});
    CHECK(tokens({{"top_k", 9}}) == tokens({}));
    CHECK(tokens({{"top_k", 2}}) == Values{1, 1, 1, 1, 1, 3, 3, 3});
    CHECK(tokens({{"top_p", 0.7}}) == Values{1, 1, 1, 3, 3, 4, 4, 4});
    // Of the best three, the first two have 0.76.
    CHECK(tokens({{"top_k", 3}, {"top_p", 0.7}}) == tokens({{"top_k", 2}}));
    CHECK(tokens({{"min_p", 0.6}}) == tokens({{"top_k", 2}}));
    // Squared, the second has 0.39 times the probability of the first.
    for (const Options& only_best : {Options{{"temperature", 0.5}, {"min_p", 0.4}},
                                     {{"temperature", 0}},
                                     {{"temperature", 1e-37}},
                                     {{"top_k", 1}},
                                     {{"top_p", 0}},
                                     {{"min_p", 1}}})
      CHECK(tokens(only_best) == Values(u.size(), 1));
    CHECK(tokens({{"temperature", 9e29}}) == Values{0, 0, 0, 2, 3, 3, 4, 4});
    const Results results =
        solve(drawing(x, {0.2, 0.9}, {{"temperature", 2}, {"top_k", 3}}), context);
    REQUIRE_NO_DIFFERENCE(compare_near(results["logprob"], logs_of({0.4, 0.2}), 1e-6));
  }
}

TEST_CASE("sample keeps equal logits together", "[ops][sample]") {
  const Values u = {0, 0.3, 0.6, kLastUniform};
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const auto tokens = [&](const Values& x, const Options& given) {
      return solve_and_check(drawing(x, u, given), context)["token"];
    };
    CHECK(tokens({0, -0.0, 0, -0.0}, {{"top_k", 1}}) == Values{0, 1, 2, 3});
    CHECK(tokens({2, 2, 2, 2}, {{"top_p", 0.1}}) == Values{0, 1, 2, 3});
    CHECK(tokens({0, 0.01, -5, 0}, {{"top_k", 2}}) == Values{0, 0, 1, 3});
    CHECK(tokens({1, 3, 3, 2}, {{"temperature", 0}}) == Values{1, 1, 1, 1});
  }
}

TEST_CASE("sample never draws a masked token", "[ops][sample]") {
  FOR_EACH_BACKEND(backend) for (const double mask : {-kInfinity, -3.4e38, -1e9}) {
    const Context context = backend.context();
    for (const std::int64_t place : {0, 1300, 2999}) {
      Values x(3000, mask);
      x[place] = -7;
      for (const Options& given : {Options{},
                                   {{"top_k", 3}},
                                   {{"top_k", 2000}},
                                   {{"top_p", 0.9}},
                                   {{"temperature", 50}}}) {
        if (backend.is_slow() && place != 1300) continue;
        const Results results = solve_and_check(drawing(x, {0, kLastUniform}, given), context);
        CHECK(results["token"] == Values(2, static_cast<double>(place)));
        CHECK(results["logprob"] == Values{0, 0});
      }
    }
  }
}

TEST_CASE("sample draws from a tail of 1e-9", "[ops][sample]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    // Beside the largest, and spread over a long row on either side of it.
    CHECK(solve(drawing(logs_of({1, 1e-9}), {1 - 2e-9, 1 - 5e-10}), context)["token"] ==
          Values{0, 1});
    const std::int64_t tail = backend.is_slow() ? 4000 : 200000;
    const auto share = static_cast<double>(tail);
    Values x(tail + 1, std::log(1e-9 / share));
    x.front() = 0;
    const Values late = solve(drawing(x, {1 - 1.01e-9, 1 - 0.25e-9}), context)["token"];
    CHECK(late[0] == 0);
    CHECK(std::abs(late[1] - 0.75 * share) < 0.01 * share);
    std::swap(x.front(), x.back());
    const Values early = solve(drawing(x, {0, 0.25e-9, 1.01e-9}), context)["token"];
    CHECK(early[0] == 0);
    CHECK(std::abs(early[1] - 0.25 * share) < 0.01 * share);
    CHECK(early[2] == share);
  }
}

/// Rows that defeat a sample of them, or a floor from their maxima.
std::vector<Values> hard_rows(std::int64_t cols, Random& random) {
  std::vector<Values> rows;
  const auto add = [&](auto logit) {
    Values& row = rows.emplace_back(cols);
    for (std::int64_t i = 0; i < cols; ++i) row[i] = logit(i, static_cast<double>(i) / cols);
  };
  add([&](std::int64_t, double) { return random.uniform(20, 20.001); });
  add([&](std::int64_t, double) { return -2 * std::log(random.uniform(1e-9, 1)); });
  add([](std::int64_t, double along) { return 8 * along; });
  add([](std::int64_t, double along) { return -30 * along; });
  add([](std::int64_t, double) { return -3.5; });
  add([](std::int64_t i, double) { return i % 2 == 0 ? 0.0 : -0.5; });
  add([&](std::int64_t, double) { return std::floor(random.uniform(-6, 6)); });
  add([&](std::int64_t i, double) { return i % 256 == 0 ? random.uniform(4, 5) : 0; });
  add([&](std::int64_t, double along) { return along < 0.9 ? -kInfinity : random.uniform(-3, 3); });
  add([&](std::int64_t i, double) { return i % 3 == 0 ? random.uniform(-3, 3) : -6e4; });
  return rows;
}

TEST_CASE("sample agrees with a sort on flat, peaked, sorted and tied rows", "[ops][sample]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    Random random(19);
    std::size_t turn = 0;
    for (const std::int64_t cols : {97, 300, 4099, 32000, 151936}) {
      if (cols > (backend.is_slow() ? 4099 : backend.compiles() ? 151936 : 32000)) continue;
      if (short_run_skips(cols, 2)) continue;
      const std::vector<Values> rows = hard_rows(cols, random);
      const std::int64_t repeats = backend.is_slow() || cols > 32000 ? 2 : cols > 5000 ? 6 : 40;
      const DType dtype = std::array{f32, bf16, f32, f16, bf16}[turn++];
      Problem problem = with_settings({repeats * std::ssize(rows), cols}, dtype);
      Values all;
      for (const Values& row : rows) all.insert(all.end(), row.begin(), row.end());
      solve_and_check(problem.set("logits", all), context);
      if (backend.on_gpu() || cols > 5000) continue;
      solve_and_check(problem.retype("logits", f64).retype("logprob", f64).set("logits", all),
                      context);
    }
  }
}

TEST_CASE("a token depends on no other row, thread or address", "[ops][sample]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const Problem problem = with_settings({backend.is_slow() ? 12 : 160, 3001}, bf16);
    const Results whole = solve_and_check(problem, context);
    for (const std::int64_t count : {1, 5}) check_slice(problem, whole, context, 3, count);
    for (const Placement& placement :
         {Placement().misaligned(), Placement{Order::transposed}, Placement{Order::scattered}})
      REQUIRE_NO_DIFFERENCE(compare_bits(solve(problem, context, placement), whole));
    if (!backend.is_slow()) check_same_bits(problem, whole, backend.context(Specialize::never, 3));
  }
}

TEST_CASE("sample takes one tensor element for all rows, and no rows", "[ops][sample]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    Problem problem = with_settings({2, 3, 40});
    solve_and_check(problem.reshape("top_p", {}).reshape("temperature", {3}), context);
    check_with_null_pointers(with_settings({0, 40}), context);
  }
  check_refused(with_settings({2, 0}), {"logits", "not empty"});
}

TEST_CASE("sample takes numbers at the ends of their ranges", "[ops][sample]") {
  FOR_EACH_CPU_BACKEND(backend)
  for (const auto& [name, value] : {std::pair{"temperature", 1e30},
                                    {"temperature", 1e-45},
                                    {"top_k", 1e39},
                                    {"top_p", 1e-50},
                                    {"min_p", 1e-40}}) {
    Problem problem("sample", {50, 4}, f32, {{name, value}});
    solve_and_check(problem.set("logits", {-3e38, 0, -1e30, -1}), backend.context());
  }
}

TEST_CASE("sample refuses a number out of range by name", "[ops][sample]") {
  for (const auto& [name, value] : {std::pair{"temperature", -0.5},
                                    {"temperature", 1.1e30},
                                    {"top_k", -1},
                                    {"top_k", 2.5},
                                    {"top_p", 1.01},
                                    {"top_p", kNan},
                                    {"min_p", -0.1},
                                    {"min_p", 2}})
    check_refused(Problem("sample", {2, 5}, f32, {{name, value}}), {name});
}

TEST_CASE("sample names the first row with bad data", "[ops][sample]") {
  struct Bad {
    const char* name;
    double value;
    const char* words;
  };
  FOR_EACH_BACKEND(backend)
  for (const auto [name, value, words] : {Bad{"logits", kNan, "expected a finite maximum, got nan"},
                                          {"logits", kInfinity, "got inf"},
                                          {"logits", -kInfinity, "got -inf"},
                                          {"uniform", 1, "below 1, got 1"},
                                          {"uniform", kNan, "got nan"},
                                          {"temperature", -2, "got -2"},
                                          {"temperature", kInfinity, "0 to 1e30, got inf"},
                                          {"top_k", -1, "whole number of at least 0, got -1"},
                                          {"top_p", 1.5, "0 to 1, got 1.5"},
                                          {"min_p", kNan, "got nan"}}) {
    constexpr std::int64_t kCols = 300;
    const Context context = backend.context();
    Problem problem = drawing(Values(kCols, 1), Values(6, 0.5));
    const Results good = solve(problem, context);
    Operand& operand = problem.at(name);
    for (const std::int64_t row : {3, 4}) {
      if (operand.span == Span::row) {
        operand.values.empty() ? void(operand.integers[row] = -1)
                               : void(operand.values[row] = value);
      } else {
        const std::int64_t first = value < 0 ? 0 : kCols - 1;
        std::fill_n(&operand.values[row * kCols + first], kCols - first, value);
      }
    }
    const Operands operands(problem);
    const std::string message = error_of(
        [&] { run_and_wait(operands.call(), {.context = &context}); }, ErrorCode::invalid_data);
    CAPTURE(message);
    CHECK(contains(message, std::string("sample: ") + name));
    CHECK(contains(message, std::string(words) + " in row 3"));
    if (!backend.on_gpu()) {
      CHECK(operands.unwritten());
      continue;
    }
    const Results results = operands.results();
    for (std::int64_t row = 0; row < 6; ++row) {
      const bool is_bad = row == 3 || row == 4;
      CHECK(results["token"][row] == (is_bad ? -1 : good["token"][row]));
      CHECK(std::isnan(results["logprob"][row]) == is_bad);
    }
  }
}

}  // namespace
}  // namespace rowjit::test
