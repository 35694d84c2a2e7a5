// Formulas that reduce along the rows that a group has summed.
#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/call/by_name.hpp"
#include "runtime/kernels/run.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

using ir::kPerColumn;
using ir::kPerEntry;
using ir::kPerKey;
using ir::Precision;
using ir::Use;
using ir::Value;

constexpr ir::Parameter kKeys = {"keys", Use::kInput, ir::kPerRow, Precision::kKey, "keys below"};
constexpr ir::Parameter kRows = {"rows", Use::kInput, ir::kPerElement, Precision::kAny};

// Adagrad with one number of state for each row, whose step is in proportion to the largest weight
// of the row, and to a rate for each row.
void rowwise_step(ir::Formula& op) {
  const Value keys = op.input("keys");
  const ir::Groups groups = group(keys, keys >= 0, op.entries());
  const Value g = segment_sum(groups, op.input("rows")), weights = op.gather("table", groups.key);
  const Value state = op.gather("state", groups.key) + mean(g * g);
  const Value size = op.gather("rate", groups.key) * max(weights) / sqrt(state);
  op.scatter("state", groups.key, state);
  op.scatter("table", groups.key, weights - size * g);
}

constexpr auto kStepParameters = std::to_array<ir::Parameter>({
    {"table", Use::kUpdate, kPerEntry | kPerColumn, Precision::kAny},
    {"state", Use::kUpdate, kPerEntry, Precision::kWide},
    {"rate", Use::kInput, kPerEntry, Precision::kAny},
    kKeys,
    kRows,
});
constexpr ir::Op kStep = {"rowwise_step",      kStepParameters, {}, 0,
                          ir::Reduces::kByKey, rowwise_step};

void statistics(ir::Formula& op) {
  const Value keys = op.input("keys");
  op.require("keys", keys < 100, 100);
  const Value g = segment_sum(group(keys, keys >= 0, 0, true), op.input("rows"));
  const ir::Moments of_row = moments(g, 0.25);
  const auto [top, total] = exp_sum(g);
  op.output("normalized", of_row.normalized);
  op.output("softmax", exp(g - top) / total);
  op.output("mean", of_row.mean);
  op.output("rms", 1 / raw_moments(g, 0.25).rstd);
}

constexpr auto kStatisticsParameters = std::to_array<ir::Parameter>({
    kRows,
    kKeys,
    {"normalized", Use::kOutput, kPerKey | kPerColumn, Precision::kWide},
    {"softmax", Use::kOutput, kPerKey | kPerColumn, Precision::kWide},
    {"mean", Use::kOutput, kPerKey, Precision::kWide},
    {"rms", Use::kOutput, kPerKey, Precision::kWide},
});
constexpr ir::Op kStatistics = {"statistics", kStatisticsParameters, {}, 0, ir::Reduces::kByKey,
                                statistics};

constexpr std::int64_t kTableRows = 12;

/// Keys with padding, some beyond the table, and one with several chains. The rows are eighths, so
/// that every sum of them is exact.
struct KeyedRows {
  KeyedRows(std::int64_t size, std::int64_t columns) : width(columns) {
    Random random(width);
    for (std::int64_t i = 0; i < size; ++i) {
      const std::int64_t key = keys.emplace_back(i % 5 != 0 ? 3 : random.below(kTableRows + 3) - 1);
      Values& sum = sums.try_emplace(key, width).first->second;
      for (double& total : sum)
        total += rows.emplace_back(static_cast<double>(random.below(9) - 4) / 8);
    }
    sums.erase(-1);
  }

  std::int64_t width;
  Integers keys;
  Values rows;
  std::map<std::int64_t, Values> sums;
};

/// How a call is made. None of it but the dtype may change a bit.
struct Way {
  DType dtype;
  Specialize specialize = Specialize::never;
  int threads = 1;
  std::int64_t step = 1;  ///< Between columns.

  [[nodiscard]] DType wide() const { return dtype == DType::f64 ? dtype : DType::f32; }
  [[nodiscard]] Array matrix(DType of, std::int64_t rows, std::int64_t width) const {
    return {of, {rows, width}, {width * step, step}};
  }
  /// The roundings of a sum along a row, and of the few steps around it.
  [[nodiscard]] double tolerance(std::int64_t width) const {
    return (static_cast<double>(width) / 64 + 32) * (dtype == DType::f64 ? 0x1p-53 : 0x1p-24);
  }
};

void run(const ir::Op& op, std::initializer_list<const Array*> arrays, const Backend& backend,
         const Way& way) {
  const Context context = backend.context(way.specialize, way.threads);
  runtime::Call call = runtime::usual_call(op);
  std::ranges::transform(arrays, call.tensors.begin(),
                         [](const Array* array) { return &array->tensor(); });
  runtime::run(call, {.context = &context});
  for (const Array* array : arrays) REQUIRE(array->gaps_intact());
  REQUIRE((context.stats().interpreted_calls == 0) == backend.compiles());
}

/// Requires that `got` is `expected`, within `tolerance` of `size`.
void check_near(double got, long double expected, long double size, double tolerance) {
  if (std::abs(got - expected) <= tolerance * size) return;
  FAIL("expected " << static_cast<double>(expected) << ", off by "
                   << static_cast<double>(got - expected));
}

template <class Term>
long double mean_of(const Values& row, Term term) {
  long double sum = 0;
  for (const long double x : row) sum += term(x);
  return sum / static_cast<long double>(row.size());
}

std::vector<Values> check_step(const KeyedRows& batch, const Backend& backend, const Way& way) {
  const std::int64_t width = batch.width, size = std::ssize(batch.keys);
  const Array table = way.matrix(way.wide(), kTableRows, width),
              rows = way.matrix(way.dtype, size, width);
  const Array state(way.wide(), {kTableRows}, {way.step}), rate(way.dtype, {kTableRows}),
      keys(DType::i16, {size});
  Values weights(kTableRows * width), squares(kTableRows), rates(kTableRows);
  // All are negative, so that a zero beyond the end of a row would show in its maximum.
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] = -1 - static_cast<double>(i * 37 % 101);
  for (int i = 0; i < kTableRows; ++i) squares[i] = 1 + i, rates[i] = 0.25 * (i + 2);
  write(table.tensor(), weights), write(state.tensor(), squares), write(rate.tensor(), rates);
  write(rows.tensor(), batch.rows), write_integers(keys.tensor(), batch.keys);
  run(kStep, {&table, &state, &rate, &keys, &rows}, backend, way);

  const Values new_weights = read(table.tensor()), new_squares = read(state.tensor());
  for (std::int64_t key = 0; key < kTableRows; ++key) {
    const bool named = batch.sums.contains(key);
    const Values g = named ? batch.sums.at(key) : Values(width);
    const double tolerance = named ? way.tolerance(width) : 0;
    const long double square = squares[key] + mean_of(g, [](long double x) { return x * x; });
    check_near(new_squares[key], square, square, tolerance);
    const std::span old = std::span(weights).subspan(key * width, width);
    const long double largest = std::ranges::max(old);
    for (std::int64_t i = 0; i < width; ++i) {
      const long double change = rates[key] * largest / std::sqrt(square) * g[i];
      check_near(new_weights[key * width + i], old[i] - change, std::abs(change) - old[i],
                 tolerance);
    }
  }
  return {new_weights, new_squares};
}

std::vector<Values> check_statistics(const KeyedRows& batch, const Backend& backend,
                                     const Way& way) {
  const std::int64_t width = batch.width, size = std::ssize(batch.keys);
  const Array rows = way.matrix(way.dtype, size, width), keys(DType::i64, {size});
  const Array normalized = way.matrix(way.wide(), size, width),
              softmax = way.matrix(way.wide(), size, width);
  const Array means(way.wide(), {size}), rms(way.wide(), {size}, {way.step});
  write(rows.tensor(), batch.rows), write_integers(keys.tensor(), batch.keys);
  run(kStatistics, {&rows, &keys, &normalized, &softmax, &means, &rms}, backend, way);

  std::vector<Values> got;
  for (const Array* array : {&normalized, &softmax, &means, &rms}) {
    Values& values = got.emplace_back(read(array->tensor()));
    values.resize(values.size() / size * batch.sums.size());
  }
  const double tolerance = way.tolerance(width);
  std::int64_t row = 0;
  for (const auto& [key, g] : batch.sums) {
    const long double mean = mean_of(g, std::identity()), top = std::ranges::max(g);
    const long double root = std::sqrt(mean_of(g, [](long double x) { return x * x; }) + 0.25);
    const long double deviation =
        std::sqrt(mean_of(g, [&](long double x) { return (x - mean) * (x - mean); }) + 0.25);
    const long double total = mean_of(g, [&](long double x) { return std::exp(x - top); }) * width;
    for (std::int64_t i = 0; i < width; ++i) {
      const long double z = (g[i] - mean) / deviation, p = std::exp(g[i] - top) / total;
      check_near(got[0][row * width + i], z, 1 + std::abs(z), tolerance);
      check_near(got[1][row * width + i], p, p + 0x1p-100, tolerance);
    }
    check_near(got[2][row], mean, root, tolerance);
    check_near(got[3][row++], root, root, tolerance);
  }
  return got;
}

TEST_CASE("the formula after a group may reduce along its rows", "[keyed]") {
  using enum DType;
  FOR_EACH_BACKEND(backend) for (const auto check : {check_step, check_statistics}) {
    std::vector<std::pair<std::int64_t, DType>> forms = {{1, f32}, {24, bf16}, {301, f32}};
    if (!backend.on_gpu()) {
      forms.insert(forms.end(), {{7, f16},
                                 {16, f32},
                                 {64, f32},
                                 {130, bf16},
                                 {2100, f32},
                                 {3, f64},
                                 {64, f64},
                                 {301, f64}});
    }
    for (const auto& [width, dtype] : forms) {
      CAPTURE(check == check_step, width, name_of(dtype));
      const KeyedRows batch(width > 256 ? 40 : 340, width);
      const std::vector<Values> results = check(batch, backend, {dtype});
      CHECK(check(batch, backend, {.dtype = dtype, .step = 3}) == results);
      if (backend.on_gpu() && width != 24) continue;
      CHECK(check(batch, backend, {dtype, Specialize::always, 3}) == results);
    }
  }
}

TEST_CASE("verification has bounds for a formula that reduces after a group", "[keyed]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    // The sum of the first column is 0 in f32, and 1 in f64.
    const Array rows(DType::f32, {3, 2}), keys(DType::i64, {3}), means(DType::f32, {3}),
        rms(DType::f32, {3});
    const Array normalized(DType::f32, {3, 2}), softmax(DType::f32, {3, 2});
    write(rows.tensor(), Values{1e8, 2, 1, 2, -1e8, 2});
    write_integers(keys.tensor(), {5, 5, 5});
    runtime::Call call = runtime::usual_call(kStatistics);
    call.tensors = {&rows.tensor(),    &keys.tensor(),  &normalized.tensor(),
                    &softmax.tensor(), &means.tensor(), &rms.tensor()};
    const Context context = backend.context({.verify = true});
    runtime::run(call, {.context = &context});
    CHECK(read(means.tensor())[0] == 3);
  }
}

TEST_CASE("after a bad key, a GPU's outputs for each key are NaN", "[keyed]") {
  ON_THE_GPU(backend) {
    const Array rows(DType::f32, {2, 1}), keys(DType::i64, {2}), means(DType::f32, {2}),
        rms(DType::f32, {2});
    const Array normalized(DType::f32, {2, 1}), softmax(DType::f32, {2, 1});
    for (const Array* array : {&rows, &means, &softmax}) write(array->tensor(), Values{1, 2});
    write_integers(keys.tensor(), {1, 100});
    run(kStatistics, {&rows, &keys, &normalized, &softmax, &means, &rms}, backend, {DType::f32});
    CHECK(contains(error_of([] { check({}); }, ErrorCode::invalid_data), "got 100 at position 1"));
    for (const Array* array : {&means, &softmax})
      CHECK(std::ranges::all_of(read(array->tensor()), [](double x) { return std::isnan(x); }));
  }
}

}  // namespace
}  // namespace rowjit::test
