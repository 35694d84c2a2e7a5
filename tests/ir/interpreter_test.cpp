#include "ir/interpret/interpreter.hpp"

#include <cmath>
#include <cstring>

#include "base/elements.hpp"
#include "ir/builder.hpp"
#include "ir/interpret/passes.hpp"
#include "ir/verifier.hpp"
#include "tests/support/cases.hpp"
#include "tests/support/catch.hpp"

namespace rowjit::test {

TEST_CASE("The interpreter reduces over any set of axes") {
  // Two groups of two channels of two values, in each of two samples.
  constexpr ir::AxisSet kSample = 1, kGroup = 2, kChannel = 4, kPlace = 8;
  ir::Builder b({{{"n", false}, {"g", false}, {"c", true}, {"hw", true}},
                 {{"x", DType::f64, 15},
                  {"weight", DType::f64, kGroup | kChannel},
                  {"mean", DType::f64, kSample | kGroup, true},
                  {"per_channel", DType::f64, kGroup | kChannel, true},
                  {"top", DType::f64, 0, true}},
                 {}});
  const ir::Value x = b.load(0), mean = moments(x, 0).mean;
  b.store(2, mean);
  b.store(3, sum(x - mean, kSample | kPlace) * b.load(1));
  b.store(4, max(x, 15));
  verify(b.program());

  Values data(16), weight = {1, 2, 3, 4}, means(4), per_channel(4), top(1);
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<double>(i);
  const auto bytes = [](Values& values) { return reinterpret_cast<std::byte*>(values.data()); };
  ir::Binding binding = {.rank = 4, .extents = {2, 2, 2, 2}, .axes = {0, 1, 2, 3}, .operands = {}};
  binding.operands = {{{bytes(data), {8, 4, 2, 1}},
                       {bytes(weight), {0, 2, 1, 0}},
                       {bytes(means), {2, 1, 0, 0}},
                       {bytes(per_channel), {0, 2, 1, 0}},
                       {bytes(top), {}}}};
  interpret(b.program(), binding);
  CHECK(compare_near(means, {1.5, 5.5, 9.5, 13.5}, 0).empty());
  CHECK(compare_near(per_channel, {-4, 8, -12, 16}, 0).empty());
  CHECK(top[0] == 15);
}

TEST_CASE("Sums share a pass, unless one needs another") {
  ir::Builder b({{{"col", true}}, {{"x", DType::f64, 1}, {"y", DType::f64, 0, true}}, {}});
  const ir::Value x = b.load(0), total = sum(x), squares = sum(x * x);
  b.store(1, sum(x * total) + squares);
  verify(b.program());
  const std::vector<ir::Pass> passes = ir::plan_passes(b.program());
  REQUIRE(passes.size() == 3);
  CHECK(passes[0].roots.size() == 2);

  Values data(300, 2), y(1);
  ir::Binding binding = {.rank = 1, .extents = {300}, .operands = {}};
  binding.operands = {{{reinterpret_cast<std::byte*>(data.data()), {1}},
                       {reinterpret_cast<std::byte*>(y.data()), {}}}};
  interpret(b.program(), binding);
  CHECK(y[0] == (600 * 600) + 1200);
}

TEST_CASE("Every 16-bit value widens exactly, and rounds to the nearest even") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const auto through_library = [&](double value) {
      std::array<std::byte, 2> place = {};
      store_element(dtype, place.data(), value);
      return load_element(dtype, place.data());
    };
    int wrong = 0;
    double below = 0;
    for (int pattern = 0; pattern < 1 << 16; ++pattern) {
      std::array<std::byte, 2> place = {};
      const auto bits = static_cast<std::uint16_t>(pattern);
      std::memcpy(place.data(), &bits, 2);
      const double value = load_element(dtype, place.data()), tie = (below + value) / 2;
      wrong += !same_bits(load_element(dtype, place.data()), value);
      for (const double near :
           {value, tie, std::nextafter(tie, 0), std::nextafter(tie, value), below * 1.001}) {
        wrong += !same_bits(through_library(near), round_to(dtype, near));
      }
      below = value;
    }
    CHECK(wrong == 0);
  }
}

}  // namespace rowjit::test
