// The compiler knows IR nodes and no op. So formulas that it has never seen must agree with the
// interpreter, and get the same bits from every strategy.
#include <cmath>
#include <map>

#include "runtime/call/by_name.hpp"
#include "runtime/kernels/run.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/cases.hpp"

namespace rowjit::test {
namespace {

using ir::Formula;
using ir::Moments;
using ir::Precision;
using ir::Use;
using ir::Value;

constexpr auto kParameters = std::to_array<ir::Parameter>({
    {"x", Use::kInput, ir::kPerElement, Precision::kAny},
    {"z", Use::kInput, ir::kPerElement, Precision::kAny},
    {"w", Use::kInput, ir::kPerColumn, Precision::kAny},
    {"r", Use::kInput, ir::kPerRow, Precision::kAny},
    {"y", Use::kOutput, ir::kPerElement, Precision::kAny},
    {"per_row", Use::kOutput, ir::kPerRow, Precision::kAny},
    {"per_column", Use::kOutput, ir::kPerColumn, Precision::kAny},
});
enum : int { kX, kZ, kW, kR, kY, kPerRow, kPerColumn };
constexpr std::array kOptions = {ir::Option{"k", 0.25, 0}};

constexpr ir::Op make_op(std::string_view name, void (*formula)(Formula&)) {
  return {name, kParameters, kOptions, kX, ir::Reduces::kTrailingAxes, formula};
}

void every_opcode(Formula& op) {
  const Value x = op.input("x"), z = op.input("z"), w = op.input("w"), k = op.option("k");
  const Value odd = ((x < z) & !(w >= 0.5)) | (op.input("r") > 0) | ((x == z) & (k < 1));
  const Value y =
      select(odd, log(abs(x) + k), exp(-z) / sqrt(w * w + 1)) + maximum(x, fma(z, w, k));
  op.output("y", y);
  op.output("per_row", max(y) + op.input("r"));
}

// Kept rows outlive several sweeps, and the second norm is redone when x is offset.
void chained_reductions(Formula& op) {
  const Value e = exp(op.input("x") * 0.5), first = moments(e, op.option("k")).normalized;
  const auto [top, total] = exp_sum(first + op.input("z"));
  const Moments second = moments(e * log(total) + top, op.option("k"));
  // A norm magnifies the error of exp, which on a GPU is 2 ulps, about five times. Here e is up to
  // 7.4, and unscaled would take the product beyond the tolerance.
  op.output(
      "y", second.normalized * (e * 0.125) + select(mean(op.input("z")) < 0, first, op.input("w")));
  op.output("per_row", second.rstd);
}

// Two rounds of sums across rows, the second of which needs the first.
void across_rows(Formula& op) {
  const Value x = op.input("x"), centered = x - mean(x, ir::kPerRow);
  const Value variance = mean(centered * centered, ir::kPerRow) + op.option("k");
  op.output("y", centered / sqrt(variance) * mean(op.input("z")));
  op.output("per_column", variance * op.input("w"));
}

// More vectors and masks are alive at once than there are registers.
void crowded(Formula& op) {
  constexpr int kValues = 36;
  const Value x = op.input("x"), z = op.input("z");
  std::vector<Value> values, masks;
  Value all = op.input("w");
  for (int i = 1; i <= kValues; ++i) {
    values.push_back(x * (i / 64.0) + z);
    masks.push_back(x < i / 16.0 - 1);
    all = all + select(masks.back(), values.back(), 0.125);
  }
  Value y = all / kValues;
  for (int i = kValues - 1; i >= 0; --i) y = select(masks[i], y * 0.5, values[i] - y * 0.25);
  Value totals = op.input("r");
  for (int i = 0; i < 12; ++i) totals = totals + mean(values[i]) / 12;
  op.output("y", y + totals);
  op.output("per_row", totals);
}

void no_reduction(Formula& op) {
  op.output("y", op.input("x") * op.input("r") - op.input("w"));
  op.output("per_row", op.input("r") * op.option("k"));
  op.output("per_column", op.input("w") + 1);
}

void no_element_store(Formula& op) {
  op.output("per_row", mean(op.input("x") * op.input("w")) + mean(op.input("w")));
}

struct Case {
  ir::Op op;
  std::vector<int> outputs;
};

struct Setup {
  std::int64_t rows, cols;
  bool transposed = false;
  bool in_place = false;
  DType inputs = DType::f32;
};

/// All outputs, one after the other. The interpreter gets its tensors on the CPU.
Values run(const Case& test, const Setup& setup, const Context& context) {
  const ScopedDevice scope(context.config().jit == Jit::off ? Device{} : current_device());
  runtime::Call call = runtime::usual_call(test.op);
  std::map<int, Array> arrays;
  Random random(setup.cols);
  for (int index = 0; index < std::ssize(kParameters); ++index) {
    const ir::Parameter& parameter = kParameters[index];
    const bool output = parameter.use == Use::kOutput;
    if (output && std::ranges::count(test.outputs, index) == 0) continue;
    const bool per_element = parameter.axes == ir::kPerElement;
    const Dims shape = per_element ? Dims(setup.rows, setup.cols)
                                   : Dims(parameter.axes == ir::kPerRow ? setup.rows : setup.cols);
    const Dims strides = per_element && setup.transposed ? Dims(1, setup.rows) : Dims();
    const Array& array =
        arrays.try_emplace(index, output ? DType::f32 : setup.inputs, shape, strides).first->second;
    call.tensors[index] = index == kY && setup.in_place ? call.tensors[kX] : &array.tensor();
    if (output) continue;
    Values values(element_count(shape));
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      // The start of every third row is unlike the rest, so that a first guess at its mean is bad.
      const bool offset = index == kX && i / setup.cols % 3 == 1 && i % setup.cols < 64;
      values[i] = random.uniform(-1, 1) + (offset ? 3 : 0);
    }
    write(array.tensor(), values);
  }
  runtime::run(call, {.context = &context});
  Values results;
  for (const int index : test.outputs) {
    const Values values = read(*call.tensors[index]);
    results.insert(results.end(), values.begin(), values.end());
  }
  return results;
}

const std::vector<Case>& cases() {
  static const std::vector<Case> all = {
      {make_op("every_opcode", every_opcode), {kY, kPerRow}},
      {make_op("chained_reductions", chained_reductions), {kY, kPerRow}},
      {make_op("across_rows", across_rows), {kY, kPerColumn}},
      {make_op("crowded", crowded), {kY, kPerRow}},
      {make_op("no_reduction", no_reduction), {kY, kPerRow, kPerColumn}},
      {make_op("no_element_store", no_element_store), {kPerRow}}};
  return all;
}

// A few dozen roundings of f32, on values of a few units.
constexpr double kTolerance = 4e-6;

Values map_elements(const ir::Op& op, const Values& values, const Context& context,
                    std::int64_t rows = 1) {
  const std::int64_t cols = std::ssize(values) / rows;
  const Array x(DType::f32, {rows, cols}), y(DType::f32, {rows, cols}), w(DType::f32, {cols}),
      r(DType::f32, {rows});
  write(x.tensor(), values);
  runtime::Call call = runtime::usual_call(op);
  call.tensors[kX] = call.tensors[kZ] = &x.tensor();
  call.tensors[kW] = &w.tensor();
  call.tensors[kR] = &r.tensor();
  call.tensors[kY] = &y.tensor();
  runtime::run(call, {.context = &context});
  return read(y.tensor());
}

}  // namespace

TEST_CASE("New formulas agree with the interpreter, with the same bits in every strategy",
          "[layouts]") {
  const Context interpreter({.jit = Jit::off});
  FOR_EACH_CPU_JIT_BACKEND(backend) {
    const Context by_class = backend.context(Specialize::never),
                  exact = backend.context(Specialize::always);
    const std::int64_t lanes = backend.lanes();
    for (const Case& test : cases()) {
      for (const Setup setup : {Setup{70, 3},
                                {70, 2 * lanes},
                                {19, 7 * lanes + 3},
                                {7, 16 * lanes + 5},
                                {5, 69 * lanes + 1}}) {
        CAPTURE(test.op.name, setup.rows, setup.cols);
        const Values results = run(test, setup, by_class);
        CHECK(compare_near(results, run(test, setup, interpreter), kTolerance) == "");
        CHECK(compare_bits(run(test, {setup.rows, setup.cols, false, true}, exact), results) == "");
        CHECK(compare_bits(run(test, {setup.rows, setup.cols, true}, by_class), results) == "");
        const Setup halves = {setup.rows, setup.cols, setup.rows % 2 == 1, false,
                              setup.cols % 2 == 1 ? DType::f16 : DType::bf16};
        CHECK(compare_near(run(test, halves, by_class), run(test, halves, interpreter),
                           kTolerance) == "");
      }
    }
    CHECK(by_class.stats().interpreted_calls + exact.stats().interpreted_calls == 0);
  }
}

TEST_CASE("New formulas agree with the interpreter in every strategy of a GPU", "[formulas]") {
  const Context interpreter({.jit = Jit::off});
  ON_THE_GPU(backend) {
    const Context by_class = backend.context(Specialize::never);
    const Context exact = backend.context(Specialize::always);
    for (const Case& test : cases()) {
      auto turn = &test - cases().data();
      for (const Setup setup : {Setup{70, 3},
                                {19, 200, false, false, DType::bf16},
                                {19, 61, true},
                                {7, 2053},
                                {3, 16000},
                                {3, 40000, false, false, DType::f16},
                                {2, 131077}}) {
        // The formulas take turns at the long rows, whose kernels are slow to compile.
        if (setup.cols > 1000 && turn++ % 2 == 1) continue;
        if (setup.cols > 1000 && !in_sample(turn / 2, 2)) continue;
        CAPTURE(test.op.name, setup.rows, setup.cols);
        const Values results = run(test, setup, by_class);
        CHECK(compare_near(results, run(test, setup, interpreter), kTolerance) == "");
        if (setup.inputs != DType::f32) continue;
        const Setup in_place = {setup.rows, setup.cols, setup.transposed, true};
        CHECK(compare_bits(run(test, in_place, setup.cols == 3 ? exact : by_class), results) == "");
      }
    }
  }
}

TEST_CASE("New formulas get the same bits when threads share a row", "[large]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context alone = backend.context(Specialize::never, 1),
                  shared = backend.context(Specialize::never, 2);
    for (const Case& test : cases()) {
      CAPTURE(test.op.name);
      CHECK(compare_bits(run(test, {3, 140'001}, shared), run(test, {3, 140'001}, alone)) == "");
    }
  }
}

TEST_CASE("exp and log are accurate over the whole range of f32") {
  static constexpr ir::Op kExp =
      make_op("exp", [](Formula& op) { op.output("y", exp(op.input("x"))); });
  static constexpr ir::Op kLog =
      make_op("log", [](Formula& op) { op.output("y", log(op.input("x"))); });
  Values exponents = {0, -0.0, kInfinity, -kInfinity, kNan, 1e30F, -1e30F, 88.72F, 88.73F};
  Values powers = {
      0, -0.0, kInfinity, -kInfinity, kNan, -1, 1, 0x1p-149, std::numeric_limits<float>::max()};
  Random random(1);
  for (int i = 0; i < 8000; ++i) {
    exponents.push_back(
        round_to(DType::f32, i % 2 == 0 ? random.uniform(-110, 90) : random.uniform(-2, 2)));
    powers.push_back(round_to(DType::f32, std::exp(exponents.back())));
  }
  const auto count_wrong = [](const Values& inputs, const Values& results, double (*exact)(double),
                              double tolerance) {
    int wrong = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double expected = exact(inputs[i]);
      wrong += !same_bits(results[i], round_to(DType::f32, expected)) &&
               !(std::abs(results[i] - expected) <= tolerance * std::abs(expected) + 0x1p-149 &&
                 std::isfinite(expected));
    }
    return wrong;
  };
  FOR_EACH_JIT_BACKEND(backend) {
    const Context context = backend.context();
    CHECK(count_wrong(
              exponents, map_elements(kExp, exponents, context),
              [](double x) { return std::exp(x); }, 5e-7) == 0);
    CHECK(count_wrong(
              powers, map_elements(kLog, powers, context), [](double x) { return std::log(x); },
              2e-7) == 0);
  }
}

TEST_CASE("max and maximum keep a NaN, and a long sum keeps an infinity") {
  static constexpr ir::Op kMax =
      make_op("max", [](Formula& op) { op.output("y", max(op.input("x"))); });
  static constexpr ir::Op kSum =
      make_op("sum", [](Formula& op) { op.output("y", sum(op.input("x"))); });
  static constexpr ir::Op kMaximum = make_op("maximum", [](Formula& op) {
    op.output("y", select(op.input("x") == 5, 5, maximum(op.input("x"), 1)));
  });
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    CHECK(compare_bits(map_elements(kMax, {kNan, 1, 1, kNan, 1, 2}, context, 3),
                       {kNan, kNan, kNan, kNan, 2, 2}) == "");
    CHECK(compare_bits(map_elements(kMaximum, {kNan, 0, 2}, context), {kNan, 1, 2}) == "");
    Values row(9000, 1);
    row[17] = kInfinity;
    CHECK(map_elements(kSum, row, context)[0] == kInfinity);
  }
}

TEST_CASE("A reduction that has no schedule is refused") {
  static constexpr ir::Op kOp =
      make_op("max_across", [](Formula& op) { op.output("y", max(op.input("x"), ir::kPerRow)); });
  FOR_EACH_JIT_BACKEND(backend) {
    CHECK_THROWS_AS(map_elements(kOp, {1, 2}, backend.context()), Error);
  }
}

}  // namespace rowjit::test
