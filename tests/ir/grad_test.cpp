#include <cmath>
#include <rowjit/ops.hpp>

#include "tests/support/backend.hpp"
#include "tests/support/cases.hpp"
#include "tests/support/own_op.hpp"

namespace rowjit::test {
namespace {

/// One input of each kind.
struct Inputs {
  Builder op{"f"};
  Value x = op.input("x"), w = op.input("w", Per::column), r = op.input("r", Per::row);
  Value s = op.input("s", Per::call), keep = op.mask("keep"), k = op.option("k", 0.25);
};

struct Case {
  const char* name;
  Value (*formula)(Inputs&);
  bool on_gpu = false;  ///< Its kernels are slow to compile there, so only some run.
};

Value softmax_of(const Value& x) {
  const auto [top, total] = exp_sum(x);
  return exp(x - top) * select(total == 0, 0, 1 / total);
}

Value log_softmax_of(const Value& x) {
  const auto [top, total] = exp_sum(x);
  return (x - top) - select(total == 0, 0, log(total));
}

constexpr auto kCases = std::to_array<Case>({
    {"arithmetic", [](Inputs& i) { return fma(i.x, i.w, -i.r) / (i.x * i.x + i.k) - i.s * i.x; }},
    {"functions", [](Inputs& i) { return exp(i.x * i.w) * log(2 + i.r) + sqrt(abs(i.x) + i.k); }},
    {"activations",
     [](Inputs& i) {
       return tanh(i.x * i.w) * sigmoid(i.r - i.x) + erf(i.x * i.s) * round(i.w * 3);
     }},
    {"powers",
     [](Inputs& i) { return pow(1.5 + i.x, i.w) + expm1(i.r * i.x) * log1p(pow(2 + i.s, i.k)); }},
    {"choices",
     [](Inputs& i) { return select(i.keep & (i.x < i.w), maximum(i.x, i.r), minimum(i.w, i.s)); }},
    {"sums", [](Inputs& i) { return i.x / sum(exp(i.x)) + mean(i.x * i.w) * sum(i.r * i.s); }},
    {"max", [](Inputs& i) { return max(i.x * i.w) * i.r; }},
    {"moments", [](Inputs& i) { return moments(i.x * i.s, i.k).normalized * i.w + i.r; }, true},
    {"statistics",
     [](Inputs& i) {
       const Moments all = moments(i.x + i.w, i.s * i.s + i.k);
       return (i.x - all.mean) * all.rstd + all.normalized * i.r;
     }},
    {"raw moments",
     [](Inputs& i) {
       const Moments raw = raw_moments(i.x, exp(i.s));
       return select(i.keep, raw.normalized * i.w, raw.rstd + raw.mean);
     }},
    {"softmax", [](Inputs& i) { return softmax_of(select(i.keep, i.x * i.s + i.w, -kInfinity)); },
     true},
    {"log_softmax", [](Inputs& i) { return log_softmax_of(i.x * i.r); }},
    {"a top that does not cancel", [](Inputs& i) { return exp_sum(i.x).top * i.w; }},
    {"a mean under softmax, in which both tops cancel",
     [](Inputs& i) {
       const Value other = i.x * i.w;
       const auto [top, total] = exp_sum(i.x);
       const ExpSum second = exp_sum(other);
       return sum(exp(i.x - top) * ((i.x - top) - (other - second.top))) / total +
              log(second.total / total);
     }},
    {"a mean under softmax, in which the top stays",
     [](Inputs& i) {
       const auto [top, total] = exp_sum(i.x);
       return sum((i.x * i.w - top) * exp(i.x - top)) / total;
     }},
    {"a total alone", [](Inputs& i) { return exp_sum(i.x * i.w).total; }},
    {"half a softmax",
     [](Inputs& i) { return exp(i.x - exp_sum(i.x).top) / sqrt(exp_sum(i.x).total); }},
    {"reductions of a weight",
     [](Inputs& i) { return i.x * softmax_of(i.w) + moments(i.w, i.k).normalized * max(i.w); }},
    {"the maximum of a computed weight", [](Inputs& i) { return i.x / max(exp(i.w * i.s) + i.k); }},
    {"a penalty on a weight",
     [](Inputs& i) { return sum_across_rows(sum(i.x)) * raw_moments(i.w, i.k).rstd; }},
    {"moments of column sums",
     [](Inputs& i) { return i.x * moments(sum_across_rows(i.x), i.k).normalized; }},
    {"batch statistics",
     [](Inputs& i) {
       const Value centered = i.x - sum_across_rows(i.x) / i.op.row_count();
       return centered / sqrt(sum_across_rows(centered * centered) + i.k) * i.w;
     }},
    {"a result for each column", [](Inputs& i) { return sum_across_rows(i.x * i.r) * exp(i.w); }},
    {"a maximum that is found a stage before its gradient",
     [](Inputs& i) {
       const Value total = sum_across_rows(max(raw_moments(i.x, i.k).normalized));
       return total * total;
     },
     true},
    {"a loss", [](Inputs& i) { return sum_across_rows(sum(i.x * i.x * i.w) * i.r) * i.s; }},
});

Program build(Value (*formula)(Inputs&)) {
  Inputs inputs;
  inputs.op.output("y", formula(inputs));
  return inputs.op.build();
}

/// Central differences of the sum of y * dy over the outputs that `inputs` has a dy for. With this
/// step, rounding and the third derivative each leave an error of about 1e-10 times their scale.
void check_against_differences(const Program& forward, const Program& backward) {
  constexpr double kStep = 0x1p-17, kTolerance = 1e-6;
  const Matrix matrix = {3, 5};
  Named inputs = with_random_inputs(forward, matrix);
  inputs.merge(evaluate(forward, matrix, inputs));
  inputs = with_random_inputs(backward, matrix, inputs);
  const auto loss = [&] {
    double total = 0;
    for (const auto& [name, values] : evaluate(forward, matrix, inputs)) {
      if (!inputs.contains("d" + name)) continue;
      for (std::size_t i = 0; i < values.size(); ++i) total += values[i] * inputs["d" + name][i];
    }
    return total;
  };
  for (const auto& [name, gradient] : evaluate(backward, matrix, inputs)) {
    Values differences;
    for (double& value : inputs.at(name.substr(1))) {
      value += kStep;
      const double above = loss();
      value -= 2 * kStep;
      differences.push_back((above - loss()) / (2 * kStep));
      value += kStep;
    }
    CAPTURE(name);
    CHECK(compare_near(gradient, differences, kTolerance) == "");
  }
}

/// Smooth but for kinks that a step is unlikely to cross, and of moderate size.
Value random_formula(Inputs& inputs, Random& random) {
  std::vector<Value> values = {inputs.x, inputs.w, inputs.r, inputs.s, inputs.x * inputs.k};
  for (int step = 0; step < 6; ++step) {
    const Value a = values.back(), b = values[random.below(std::ssize(values))];
    const Value row = a + inputs.x;
    const Value choices[] = {a * b,
                             a - b,
                             b / (1 + a * a),
                             exp(-abs(a)) + log(2 + b * b),
                             maximum(a, b),
                             select(inputs.keep, a, b),
                             mean(a) * b,
                             max(row) - b,
                             moments(row, inputs.k).normalized * b,
                             raw_moments(row, inputs.k).rstd * b,
                             softmax_of(row) + b,
                             log(exp_sum(row).total) * b};
    values.push_back(choices[random.below(std::ssize(choices))]);
  }
  return values.back();
}

Program own_norm(bool centered) {
  Builder op("norm");
  const Value x = op.input("x"), eps = op.option("eps", 1e-5);
  const Moments all = centered ? moments(x, eps) : raw_moments(x, eps);
  op.output("y", all.normalized * op.input("weight", Per::column) + op.input("bias", Per::column));
  op.output("mean", all.mean, Per::row);
  op.output("rstd", all.rstd);
  return op.build();
}

}  // namespace

TEST_CASE("Derived gradients agree with finite differences") {
  for (const Case& test : kCases) {
    CAPTURE(test.name);
    const Program forward = build(test.formula);
    check_against_differences(forward, grad(forward));
  }
  for (int seed = 0; seed < 40; ++seed) {
    Inputs inputs;
    Random random(seed);
    inputs.op.output("y", random_formula(inputs, random));
    const Program forward = inputs.op.build();
    CAPTURE(forward.text());
    check_against_differences(forward, grad(forward));
  }
}

TEST_CASE("A gradient may be of several outputs, read saved ones, and be derived again") {
  const Program norm = own_norm(true);
  for (const GradArgs& args : {GradArgs{.of = {"y", "mean", "rstd"}},
                               {.of = {"y", "rstd"}, .saved = {"mean", "rstd"}},
                               {.wrt = {"weight"}, .saved = {"rstd"}}}) {
    check_against_differences(norm, grad(norm, args));
  }
  check_against_differences(grad(norm), grad(grad(norm)));

  Inputs inputs;
  const auto [top, total] = exp_sum(inputs.x * inputs.w);
  inputs.op.output("y", top + log(total), Per::element);
  inputs.op.output("top", top);
  inputs.op.output("total", total);
  const Program forward = inputs.op.build();
  check_against_differences(forward, grad(forward, {.saved = {"top", "total"}}));
  check_against_differences(forward, grad(forward, {.of = {"y", "total"}, .saved = {"top"}}));
}

TEST_CASE("Derived gradients run as kernels on every back end", "[formulas]") {
  const Matrix matrix = {70, 37, DType::f32};
  for (const Case& test : kCases) {
    const Program backward = grad(build(test.formula));
    const Named inputs = with_random_inputs(backward, matrix);
    const Named exact = evaluate(backward, {matrix.rows, matrix.cols}, inputs);
    for (const Backend& backend : test.on_gpu ? jit_backends() : cpu_jit_backends()) {
      const ScopedDevice device(backend.device);
      const Context context = backend.context();
      for (const auto& [name, values] : evaluate(backward, matrix, inputs, context)) {
        CAPTURE(test.name, backend.name(), name);
        // Each is a sum of terms about as large as the largest result, and often far larger.
        double largest = 1;
        for (const double value : exact.at(name)) largest = std::max(largest, std::abs(value));
        CHECK(compare_near(values, exact.at(name), 4e-6 * largest) == "");
      }
      CHECK(context.stats().interpreted_calls == 0);
    }
  }
}

TEST_CASE("Derived gradients agree with the built-in backward ops") {
  const Program layer = own_norm(true), rms = own_norm(false);
  const Program soft = build([](Inputs& i) { return softmax_of(i.x); });
  const Program log_soft = build([](Inputs& i) { return log_softmax_of(i.x); });
  FOR_EACH_CPU_BACKEND(backend) {
    const Context context = backend.context();
    const Exec exec = {.context = &context};
    const Matrix matrix = {9, 300, DType::f32};
    const Array x(DType::f32, {9, 300}), dy(DType::f32, {9, 300}), y(DType::f32, {9, 300});
    const Array dx(DType::f32, {9, 300}), mean(DType::f32, {9}), rstd(DType::f32, {9});
    const Array w(DType::f32, {300}), dw(DType::f32, {300}), db(DType::f32, {300});
    Named inputs = with_random_inputs(soft, matrix, with_random_inputs(grad(layer), matrix));
    write(dy.tensor(), inputs["dy"]);
    write(w.tensor(), inputs["weight"]);
    const auto check = [&](const Program& backward,
                           const std::map<std::string, const Array*>& built_in) {
      const Named derived = evaluate(backward, matrix, inputs, context);
      for (const auto& [name, array] : built_in) {
        CAPTURE(backward.text(), name);
        CHECK(compare_near(derived.at(name), read(array->tensor()), 2e-6) == "");
      }
    };

    write(x.tensor(), inputs["x"]);
    softmax({.x = x.tensor(), .y = y.tensor()}, exec);
    softmax_backward({.dy = dy.tensor(), .y = y.tensor(), .dx = dx.tensor()}, exec);
    check(grad(soft, {.wrt = {"x"}}), {{"dx", &dx}});
    log_softmax({.x = x.tensor(), .y = y.tensor()}, exec);
    log_softmax_backward({.dy = dy.tensor(), .y = y.tensor(), .dx = dx.tensor()}, exec);
    check(grad(log_soft, {.wrt = {"x"}}), {{"dx", &dx}});

    // Beside this mean, a formula that subtracts it in f32 keeps three digits.
    for (double& value : inputs["x"]) value = round_to(DType::f32, value + 4096);
    write(x.tensor(), inputs["x"]);
    inputs.merge(evaluate(layer, matrix, inputs, context));
    write(mean.tensor(), inputs["mean"]);
    write(rstd.tensor(), inputs["rstd"]);
    layer_norm_backward({dy.tensor(), x.tensor(), mean.tensor(), rstd.tensor(), w.tensor(),
                         dx.tensor(), dw.tensor(), db.tensor()},
                        exec);
    for (const GradArgs& args : {GradArgs{}, {.saved = {"mean", "rstd"}}})
      check(grad(layer, args), {{"dx", &dx}, {"dweight", &dw}, {"dbias", &db}});

    inputs["rstd"] = evaluate(rms, matrix, inputs, context).at("rstd");
    write(rstd.tensor(), inputs["rstd"]);
    rms_norm_backward(
        {dy.tensor(), x.tensor(), rstd.tensor(), w.tensor(), dx.tensor(), dw.tensor()}, exec);
    for (const GradArgs& args : {GradArgs{}, {.saved = {"rstd"}}})
      check(grad(rms, args), {{"dx", &dx}, {"dweight", &dw}});
  }
}

TEST_CASE("A derived program does no needless work") {
  const auto count = [](const Program& program, ir::Opcode opcode) {
    return std::ranges::count(detail::IrAccess::op(program).definition.program.nodes, opcode,
                              &ir::Node::opcode);
  };
  const Program saved = grad(own_norm(true), {.saved = {"mean", "rstd"}});
  CHECK(count(saved, ir::Opcode::kMoments) == 0);
  CHECK(count(saved, ir::Opcode::kSum) == 5);  // Three along the row, and two across.
  for (const Program& norm : {saved, grad(own_norm(true)), grad(own_norm(false))})
    CHECK(count(norm, ir::Opcode::kChainMul) == 0);
  // Nothing looks for the maximum, whose part in these cancels.
  CHECK(count(grad(build([](Inputs& i) { return softmax_of(i.x); })), ir::Opcode::kSum) == 1);
  CHECK(count(grad(build([](Inputs& i) { return log_softmax_of(i.x); })), ir::Opcode::kSum) == 1);
}

TEST_CASE("Gradients at ties, at kinks, and on the side of a select that is not taken") {
  struct Kink {
    Value (*formula)(Inputs&);
    Values x, dx;
  };
  const Kink edges[] = {
      {[](Inputs& i) { return max(i.x) + 0 * i.x; }, {2, 1, 2, 0}, {2, 0, 2, 0}},
      {[](Inputs& i) { return maximum(i.x, 0); }, {-1, 0, 1, kNan}, {0, 0.5, 1, 1}},
      {[](Inputs& i) { return abs(i.x); }, {-2, 0, -0.0, 2}, {-1, 0, 0, 1}},
      {[](Inputs& i) { return select(i.x > 0, sqrt(i.x), 0); }, {-1, 0, 1, 4}, {0, 0, 0.5, 0.25}},
      {[](Inputs& i) { return i.x / maximum(sqrt(sum(i.x * i.x)), i.k); }, Values(4), Values(4, 4)},
      {[](Inputs& i) { return softmax_of(i.x); }, Values(4, -kInfinity), Values(4)},
      {[](Inputs& i) { return sqrt(i.x) * sqrt(i.x); }, {0, 1, 4, 16}, {0, 1, 1, 1}}};
  FOR_EACH_CPU_BACKEND(backend) {
    for (const Kink& edge : edges) {
      const Program backward = grad(build(edge.formula), {.wrt = {"x"}});
      const Matrix matrix = {1, 4, DType::f32};
      const Named inputs =
          with_random_inputs(backward, matrix, {{"x", edge.x}, {"dy", Values(4, 1)}});
      CAPTURE(&edge - edges);
      CHECK(evaluate(backward, matrix, inputs, backend.context()).at("dx") == edge.dx);
    }
  }
}

TEST_CASE("In the chain rule zero times infinity is zero, and a NaN passes", "[formulas]") {
  struct Slope {
    const char* name;
    Value (*formula)(Inputs&);
    Values x, dx, dy = Values(x.size(), 1);
    bool on_gpu = false;
  };
  const Slope slopes[] = {
      {"GELU",
       [](Inputs& i) { return i.x / (1 + exp(-1.5957691 * (i.x + 0.044715 * i.x * i.x * i.x))); },
       {-1e20F, -30, -11, 0, 11, 1e20F, kNan},
       {0, 0, 0, 0.5, 1, 1, kNan},
       Values(7, 1),
       true},
      {"tanh", [](Inputs& i) { return 1 - 2 / (exp(2 * i.x) + 1); }, {45, 800, 0}, {0, 0, 1}},
      {"a power of 1.5", [](Inputs& i) { return i.x * sqrt(i.x); }, {0, 4, -1}, {0, 3, kNan}},
      {"a length with eps added",
       [](Inputs& i) { return i.x / (sqrt(sum(i.x * i.x)) + i.k); },
       {0, 0},
       {4, 4}},
      {"the same from moments",
       [](Inputs& i) { return i.x / (1 / raw_moments(i.x, 0).rstd + i.k); },
       {0, 0},
       {4, 4}},
      {"the root of a norm",
       [](Inputs& i) { return sqrt(raw_moments(i.x * i.x, 0).normalized); },
       {0, 1},
       {0, 0}},
      {"no incoming gradient",
       [](Inputs& i) { return log(i.x); },
       {0, 0, 2, 2},
       {0, kInfinity, 0, kNan},
       {0, 1, 0, kNan}},
      {"an infinite incoming gradient",
       [](Inputs& i) { return i.x * i.x; },
       {0, 1},
       {0, kInfinity},
       {kInfinity, kInfinity}},
      {"masked logits",
       [](Inputs& i) { return softmax_of(i.x * abs(i.x)); },
       {0, -kInfinity},
       {0, 0},
       {1, 2}},
      {"the maximum of a NaN", [](Inputs& i) { return max(i.x) + i.x; }, {1, kNan}, {kNan, kNan}}};
  FOR_EACH_BACKEND(backend) {
    for (const Slope& slope : slopes) {
      if (backend.on_gpu() && !slope.on_gpu) continue;
      const Program backward = grad(build(slope.formula), {.wrt = {"x"}});
      const Matrix matrix = {1, std::ssize(slope.x), DType::f32};
      const Named inputs = with_random_inputs(backward, matrix, {{"x", slope.x}, {"dy", slope.dy}});
      CAPTURE(slope.name);
      CHECK(compare_near(evaluate(backward, matrix, inputs, backend.context()).at("dx"), slope.dx,
                         1e-6) == "");
    }
  }
}

TEST_CASE("A gradient compares no element with a maximum that was saved, and perhaps rounded") {
  Builder op("peak");
  const Value x = op.input("x"), top = max(x);
  op.output("y", select(x == top, 3 * x, 0) + maximum(x, top));
  op.output("top", top);
  const Program backward = grad(op.build(), {.saved = {"top"}});
  const Named inputs = {{"x", {0, 0.3F}}, {"dy", {1, 1}}, {"top", {round_to(DType::bf16, 0.3)}}};
  CHECK(evaluate(backward, {1, 2, DType::f32}, inputs).at("dx") == Values{0, 5});
}

TEST_CASE("What grad cannot do is an error") {
  const Program f = build([](Inputs& i) { return select(i.keep, i.x, 0); });
  CHECK(refusal_of([&] { grad(f, {.wrt = {"keep"}}); }) ==
        "grad of f: wrt: expected one of the float inputs x, w, r, s, got 'keep'");
  CHECK(refusal_of([&] { grad(f, {.of = {"x"}}); }) ==
        "grad of f: of: expected one of the outputs y, got 'x'");
  CHECK(refusal_of([] { grad(own_norm(false), {.saved = {"z"}}); }) ==
        "grad of norm: saved: expected one of the outputs y, mean, rstd, got 'z'");

  Builder op("g");
  const Value x = op.input("x");
  op.output("y", x * op.input("dx"));
  op.output("total", sum(x), Per::element);
  CHECK(refusal_of([&] { grad(op.build()); }) == "grad of g: 'dx' is declared twice");
  CHECK(refusal_of([&] { grad(op.build(), {.saved = {"total"}}); }) ==
        "grad of g: saved: expected an output that is not broadcast, got 'total'");
}

}  // namespace rowjit::test
