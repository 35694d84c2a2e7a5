// The functions of users' formulas and their slopes, against the bounds of docs/own_ops.md.
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "base/format.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/own_op.hpp"
#include "tests/support/sample.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

using Exact = std::function<double(double)>;

struct Function {
  const char* name;
  Value (*formula)(const Value&);
  Exact exact, slope;
  double bound;
};

double logistic(double x) { return x < -40 ? std::exp(x) : 1 / (1 + std::exp(-x)); }

std::vector<Function> functions() {
  using std::numbers::inv_sqrtpi;
  const auto flat = [](double) { return 0.0; };
  return {
      {"tanh", tanh, [](double x) { return std::tanh(x); },
       [](double x) { return std::pow(std::cosh(x), -2); }, 5e-7},
      {"sigmoid", sigmoid, logistic, [](double x) { return std::pow(2 * std::cosh(x / 2), -2); },
       5e-7},
      {"erf", erf, [](double x) { return std::erf(x); },
       [](double x) { return 2 * inv_sqrtpi * std::exp(-x * x); }, 5e-7},
      {"log1p", log1p, [](double x) { return std::log1p(x); }, [](double x) { return 1 / (1 + x); },
       5e-7},
      {"expm1", expm1, [](double x) { return std::expm1(x); }, [](double x) { return std::exp(x); },
       5e-7},
      {"floor", floor, [](double x) { return std::floor(x); }, flat, 0},
      {"round", round,
       [](double x) { return std::isinf(x) ? x : std::copysign(x - std::remainder(x, 1), x); },
       flat, 0},
  };
}

/// Every value of f16 and bf16, and half a million of f32. Slow runs get a share of those.
Values sweep_for(const Backend& backend) {
  const bool is_fast = backend.compiles() && !backend.emulated && !backend.simulated;
  const std::uint64_t step = is_thorough() || (is_fast && !is_short_run()) ? 1 : 127;
  Values x = {
      0,    -0.0, kInfinity, -kInfinity, kNan,   1,        -1,
      0.75, 4,    2.5,       -0.5,       88.72F, 0x1p-149, std::numeric_limits<float>::max()};
  for (std::uint64_t bits = 0; bits < 1 << 16; bits += step) {
    x.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16)));
    const int exponent = static_cast<int>(bits >> 10 & 31);
    const auto digits = static_cast<double>((bits & 1023) + (exponent > 0 ? 1024 : 0));
    x.push_back(std::ldexp(bits >> 15 != 0 ? -digits : digits, std::max(exponent, 1) - 25));
  }
  for (std::uint64_t bits = 0; bits >> 32 == 0; bits += 8191 * step)
    x.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  return x;
}

Program program_of(const std::function<Value(Builder&)>& formula) {
  Builder op("f");
  op.output("y", formula(op));
  return op.build();
}

Named in_f32(const Program& program, const Named& inputs, const Context& context) {
  return evaluate(program, {1, std::ssize(inputs.at("x")), DType::f32}, inputs, context);
}

/// The first result that is further off than `bound` times its size, or "".
std::string first_wrong(const Values& x, const Values& y, const Exact& exact, const Exact& bound) {
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double expected = exact(x[i]), nearest = round_to(DType::f32, expected);
    const double allowed = bound(x[i]) * std::abs(expected) + (bound(x[i]) == 0 ? 0 : 0x1p-146);
    const bool right = same_bits(y[i], nearest) ||
                       (std::isfinite(expected) && std::abs(y[i] - expected) <= allowed);
    if (!right) return formatted("at {}: {}, expected {}", x[i], y[i], expected);
  }
  return "";
}

}  // namespace

TEST_CASE("Each function is within its bound over all of f32, and keeps the sign of zero",
          "[formulas]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const Values x = sweep_for(backend);
    for (const Function& f : functions()) {
      CAPTURE(f.name);
      const Program program = program_of([&](Builder& op) { return f.formula(op.input("x")); });
      const Values y = in_f32(program, {{"x", x}}, context).at("y");
      CHECK(first_wrong(x, y, f.exact, [&](double) { return f.bound; }) == "");
      CHECK(compare_bits({y[0], y[1]}, {f.exact(0), f.exact(-0.0)}) == "");
    }
  }
}

TEST_CASE("The slope of each function keeps its relative accuracy in the tails", "[formulas]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    Values x = sweep_for(backend);
    std::erase_if(x, [](double value) { return std::isnan(value); });
    for (const Function& f : functions()) {
      CAPTURE(f.name);
      const Program backward =
          grad(program_of([&](Builder& op) { return f.formula(op.input("x")); }));
      const Values dx = in_f32(backward, {{"x", x}, {"dy", Values(x.size(), 1)}}, context).at("dx");
      // The slope of erf magnifies the rounding of x^2.
      const auto bound = [&](double at) {
        return 2 * f.bound +
               (f.name == std::string("erf") ? std::min(at * at, 110.0) * 0x1p-24 : 0);
      };
      CHECK(first_wrong(x, dx, f.slope, bound) == "");
    }
  }
}

TEST_CASE("A power is within its bound over all of f32", "[formulas]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const Values x = sweep_for(backend);
    const Program of_tensors =
        program_of([](Builder& op) { return pow(op.input("x"), op.input("p")); });
    const auto check = [&](const Program& program, double p) {
      const Values y = in_f32(program, {{"x", x}, {"p", Values(x.size(), p)}}, context).at("y");
      const auto exact = [&](double at) {
        if (std::isnan(at) || (at < 0 && p != std::trunc(p))) return kNan;
        return std::pow(at == 0 ? 0 : at, p);
      };
      CHECK(first_wrong(x, y, exact, [&](double) { return 1e-6 * (1 + std::abs(p)); }) == "");
    };
    for (const double p : {0.3, -1.7, 101.0}) {
      CAPTURE(p);
      check(program_of([&](Builder& op) { return pow(op.input("x"), p); }), p);
    }
    for (const double p : {0.0F, 0.001F, 0.999F, 2.0F, -3.0F, 7.3F}) {
      CAPTURE(p);
      check(of_tensors, p);
    }
  }
}

TEST_CASE("A power has both slopes at a base of 0, and takes a number as its base", "[formulas]") {
  const Program power = program_of([](Builder& op) {
    const Value x = op.input("x");
    return pow(x, op.input("p"));
  });
  const Program of_two = program_of([](Builder& op) { return pow(2, op.input("x")); });
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const Named slopes = in_f32(
        grad(power), {{"x", {0, 0, 0, 4}}, {"p", {1.3, 1, 0, 1.5}}, {"dy", {1, 1, 1, 1}}}, context);
    CHECK(compare_near(slopes.at("dx"), {0, 1, 0, 3}, 2e-6) == "");
    CHECK(slopes.at("dp")[0] == 0);
    CHECK(std::abs(slopes.at("dp")[3] / (8 * std::log(4)) - 1) <= 3e-6);
    CHECK(compare_near(in_f32(of_two, {{"x", {-kInfinity, -1, 0, 3}}}, context).at("y"),
                       {0, 0.5, 1, 8}, 2e-6) == "");
  }
}

TEST_CASE("A function counts as 16 nodes against the limits") {
  const auto nested = [](int depth) {
    program_of([&](Builder& op) {
      Value y = op.input("x");
      for (int i = 0; i < depth; ++i) y = tanh(y);
      return y;
    });
  };
  CHECK_NOTHROW(nested(15));
  CHECK(contains(refusal_of([&] { nested(16); }),
                 "256 nodes, where each function such as tanh counts as 16"));
}

}  // namespace rowjit::test
