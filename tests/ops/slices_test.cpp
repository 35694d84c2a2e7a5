// Calls with so many rows that the CPU runs their stages on one slice after another.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "rowjit/rowjit.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

/// Transposed rows are not run in order, and so are not sliced.
void check_sliced_and_whole(const Problem& problem, const Backend& backend) {
  const Results results = solve_and_check(problem, backend.context());
  check_same_bits(problem, results, backend.context(), {.order = Order::transposed});
  check_same_bits(problem, results, backend.context(Specialize::always, 3),
                  {.order = Order::channels_last, .in_place = 1});
}

TEST_CASE("slices change no bit", "[ops][variants]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      for (const char* op : {"group_norm", "group_norm_backward"}) {
        check_sliced_and_whole(Problem(op, {2801, 6, 2}, dtype, {{"groups", 2}}), backend);
        check_sliced_and_whole(Problem(op, {15, 600, 35}, dtype, {{"groups", 3}}), backend);
        check_sliced_and_whole(Problem(op, {3, 70, 2801}, dtype, {{"groups", 7}}), backend);
      }
      check_sliced_and_whole(
          Problem("cross_entropy", {7, 3, 2801}, dtype, {{"axis", 1}}).drop("grad"), backend);
      check_sliced_and_whole(Problem("softmax", {3401, 5, 5}, dtype, {{"causal", 1}}), backend);
    }
  }
}

TEST_CASE("threads that take whole slices change no bit", "[ops][variants]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const auto check = [&](const Problem& problem) {
      const Results results = solve_and_check(problem, backend.context());
      for (const int threads : {2, 3}) {
        const Context context = backend.context(Specialize::automatic, threads);
        check_same_bits(problem, results, context, {});
        check_same_bits(problem, results, context, {.order = Order::channels_last});
      }
    };
    for (const char* op : {"group_norm", "group_norm_backward"}) {
      // Slices of some groups, of some samples of a part, and of several parts.
      check(Problem(op, {1, 1050, 400}, DType::f32, {{"groups", 35}}));
      check(Problem(op, {17, 4200, 6}, DType::f64, {{"groups", 700}}));
      check(Problem(op, {150, 40, 70}, DType::f32, {{"groups", 4}}));
    }
    // With the gradient there are three phases.
    const Problem loss("cross_entropy", {3, 5, 27001}, DType::f32, {{"axis", 1}});
    check(loss);
    check(Problem(loss).drop("grad"));
  }
}

TEST_CASE("a bad target in the last slice leaves every output untouched", "[ops][variants]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    Problem problem("cross_entropy", {20000, 3});
    Values targets(20000, 1);
    targets[19998] = 3;
    problem.set("target", targets);
    check_bad_data(problem, backend.context(), {"got 3 at position 19998"});
    check_bad_data(problem.drop("grad"), backend.context(), {"got 3 at position 19998"});

    Problem shared("cross_entropy", {20000, 15});
    targets[19998] = 15;
    shared.set("target", targets);
    check_bad_data(shared, backend.context(Specialize::automatic, 2), {"got 15 at position 19998"});
  }
}

TEST_CASE("the workspace of group norm does not grow with the batch", "[ops][variants]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    const Operands few(Problem("group_norm_backward", {1000, 32}, DType::f32, {{"groups", 8}}));
    const Operands many(Problem("group_norm_backward", {9000, 32}, DType::f32, {{"groups", 8}}));
    const std::size_t bytes = workspace_bytes_of(many.call(), {&context});
    CHECK(bytes == workspace_bytes_of(few.call(), {&context}));
    CHECK(bytes < 1 << 20);
  }
}

TEST_CASE("the norms keep the precision of f64 over all of its range", "[ops][variants]") {
  // The first columns are unlike the rest, so that a guess at the mean must be revised.
  constexpr std::int64_t kChannels = 70, kCols = 100, kCount = kChannels * kCols;
  Values pattern(kCount), expected(kCount), y(kCount);
  long double total = 0, squares = 0;
  for (std::int64_t i = 0; i < kCount; ++i) {
    const std::int64_t whole = i * 7 % 13 + (i % kCols < 32 ? 40 : 0) + i / kCols;
    total += pattern[i] = static_cast<double>(whole);
  }
  for (const double x : pattern) squares += (x - total / kCount) * (x - total / kCount);
  std::ranges::transform(pattern, expected.begin(), [&](double x) {
    return static_cast<double>((x - total / kCount) / std::sqrt(squares / kCount));
  });

  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    for (const int exponent : {-1070, -700, -460, 0, 390, 520, 960}) {
      for (const double offset : {0.0, -70.0, 0x1p50}) {
        for (const Dims& strides : {Dims{kCount, kCols, 1}, Dims{kCount, 1, kChannels}}) {
          CAPTURE(exponent, offset, strides[1]);
          Values x(kCount);
          const auto place = [&](std::int64_t i) {
            return i / kCols * strides[1] + i % kCols * strides[2];
          };
          for (std::int64_t i = 0; i < kCount; ++i)
            x[place(i)] = std::ldexp(pattern[i] + offset, exponent);
          const Tensor from(x.data(), {1, kChannels, kCols}, strides),
              to(y.data(), {1, kChannels, kCols}, strides);
          const auto check = [&] {
            std::int64_t wrong = 0;
            for (std::int64_t i = 0; i < kCount; ++i)
              wrong += std::abs(y[place(i)] - expected[i]) < 4e-15 ? 0 : 1;
            CHECK(wrong == 0);
            std::ranges::fill(y, 0);
          };
          group_norm({.x = from, .y = to, .groups = 1, .eps = 0}, {&context});
          check();
          layer_norm({.x = from, .y = to, .eps = 0, .axis = 1}, {&context});
          check();
        }
      }
    }
  }
}

}  // namespace
}  // namespace rowjit::test
