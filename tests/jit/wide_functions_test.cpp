// The functions of users' formulas in f64, against long double.

#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>

#include "base/format.hpp"
#include "rowjit/ir.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/own_op.hpp"
#include "tests/support/sample.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

using Longer = long double;

/// Numbers of every size, and many more where the functions change their formulas or their range.
Values wide_sweep(const Backend& backend) {
  const int count = backend.emulated || is_short_run() ? 300 : 30000;
  using Limits = std::numeric_limits<double>;
  Values x = {0, -0.0,   kInfinity, -kInfinity,           kNan,         1, -1, 0.75,
              6, 709.78, -745,      Limits::denorm_min(), Limits::max()};
  Random random(1);
  for (int i = 0; i < count; ++i) {
    x.push_back(std::bit_cast<double>(random.bits()));
    for (const double reach : {1.5, 7.0, 760.0}) x.push_back(random.uniform(-reach, reach));
  }
  return x;
}

/// The first result that is more than so many roundings of 2^-53 off, or "".
std::string first_beyond(double units, const std::function<Value(const Value&)>& formula,
                         const std::function<Longer(Longer)>& exact, const Backend& backend) {
  Builder op("f");
  op.output("y", formula(op.input("x")));
  const Values x = wide_sweep(backend);
  const Context context = backend.context();
  const Values y = evaluate(op.build(), {1, std::ssize(x)}, {{"x", x}}, context).at("y");
  if (context.stats().interpreted_calls != 0) return "it was interpreted";
  for (std::size_t i = 0; i < x.size(); ++i) {
    const Longer expected = exact(x[i]);
    const bool is_near =
        std::isfinite(expected) && expected != 0 && units > 0 &&
        std::abs(y[i] - expected) <= units * 0x1p-53L * std::abs(expected) + 0x1p-1071L;
    if (!is_near && !same_bits(y[i], static_cast<double>(expected)))
      return formatted("at {}: {}, expected {}", x[i], y[i], static_cast<double>(expected));
  }
  return "";
}

}  // namespace

TEST_CASE("Each function is as many roundings off in f64 as in f32", "[formulas]") {
  FOR_EACH_CPU_BACKEND(backend) {
    if (!backend.compiles()) continue;
    const auto check = [&](const char* name, double units, Value (*formula)(const Value&),
                           const std::function<Longer(Longer)>& exact) {
      CAPTURE(name);
      CHECK(first_beyond(units, formula, exact, backend) == "");
    };
    check("exp", 8.4, exp, [](Longer x) { return std::exp(x); });
    check("log", 3.4, log, [](Longer x) { return std::log(x); });
    check("tanh", 8.4, tanh, [](Longer x) { return std::tanh(x); });
    check("sigmoid", 8.4, sigmoid, [](Longer x) { return 1 / (1 + std::exp(-x)); });
    check("erf", 8.4, erf, [](Longer x) { return std::erf(x); });
    check("log1p", 8.4, log1p, [](Longer x) { return std::log1p(x); });
    check("expm1", 8.4, expm1, [](Longer x) { return std::expm1(x); });
    check("floor", 0, floor, [](Longer x) { return std::floor(x); });
    check("round", 0, round, [](Longer x) { return std::nearbyint(x); });
    for (const double p : {0.3, -1.7, 0.999, 101.0}) {
      CAPTURE(p);
      const auto exact = [&](Longer x) { return std::pow(std::abs(x), Longer{p}); };
      CHECK(first_beyond(
                16.8 * (1 + std::abs(p)), [&](const Value& x) { return pow(abs(x), p); }, exact,
                backend) == "");
    }
  }
}

}  // namespace rowjit::test
