// The accuracy that the documents promise, on data whose spread is 1e-4 of its mean.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/support/cases/ops/norms.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

constexpr std::int64_t kCols = 32768;
constexpr double kMean = 100;
constexpr double kDeviation = 0.01;
constexpr double kVarianceError = 1e-6;
constexpr double kOutputError = 2e-6;

std::vector<float> normal_rows(std::int64_t rows) {
  Random random(1);
  std::vector<float> x(static_cast<std::size_t>(rows * kCols));
  for (std::size_t i = 0; i < x.size(); i += 2) {  // Box and Muller's transform.
    const double radius = kDeviation * std::sqrt(-2 * std::log(1 - random.uniform(0, 1)));
    const double angle = random.uniform(0, 2 * std::numbers::pi);
    x[i] = static_cast<float>(kMean + (radius * std::cos(angle)));
    x[i + 1] = static_cast<float>(kMean + (radius * std::sin(angle)));
  }
  return x;
}

/// The largest error so far, and where. A NaN counts as infinite.
struct Worst {
  double error = 0;
  std::int64_t row = 0;

  void note(double candidate, std::int64_t place) {
    if (!(candidate <= error)) *this = {std::isnan(candidate) ? kInfinity : candidate, place};
  }
};

/// Layer norm with `eps` = 0, on the current device.
void normalize(const Context& context, const std::vector<float>& x, std::vector<float>& y,
               std::vector<float>& rstd) {
  const Device device = current_device();
  const std::int64_t rows = std::ssize(rstd);
  if (!is_gpu(device)) {
    return layer_norm({.x = {x.data(), {rows, kCols}},
                       .y = {y.data(), {rows, kCols}},
                       .rstd = {rstd.data(), {rows}},
                       .eps = 0},
                      {.context = &context});
  }
  const Array input(DType::f32, {rows, kCols});
  const Array output(DType::f32, {rows, kCols});
  const Array scales(DType::f32, {rows});
  upload(device, std::as_bytes(std::span(x)), static_cast<std::byte*>(input.tensor().data()));
  layer_norm({.x = input.tensor(), .y = output.tensor(), .rstd = scales.tensor(), .eps = 0},
             {.context = &context});
  std::ranges::copy(read(output.tensor()), y.begin());
  std::ranges::copy(read(scales.tensor()), rstd.begin());
}

void check_layer_norm(const Backend& backend, const std::vector<float>& x) {
  const std::int64_t rows = std::ssize(x) / kCols;
  std::vector<float> y(x.size());
  std::vector<float> rstd(static_cast<std::size_t>(rows));
  const Context context = backend.context(Specialize::automatic, 2);
  normalize(context, x, y, rstd);
  REQUIRE((context.stats().interpreted_calls == 0) == backend.compiles());

  Worst variance;
  Worst output;
  for (std::int64_t row = 0; row < rows; ++row) {
    const Values values(x.begin() + (row * kCols), x.begin() + ((row + 1) * kCols));
    const auto moments = central_moments(values);
    const double scale = moments.rstd(0);
    variance.note(std::abs((1 / (double{rstd[row]} * rstd[row]) / moments.variance) - 1), row);
    for (std::int64_t col = 0; col < kCols; ++col) {
      const double expected = (values[col] - moments.mean) * scale;
      output.note(std::abs(y[(row * kCols) + col] - expected) / std::max(1.0, std::abs(expected)),
                  row);
    }
  }
  INFO("the worst rows are " << variance.row << " and " << output.row << ", which start with "
                             << x[variance.row * kCols] << " and " << x[output.row * kCols]);
  INFO(fmt::format("{}{}, {} rows: variance {:.2g}, output {:.2g}", backend.name(),
                   backend.simulated ? " (simulated)" : "", rows, variance.error, output.error));
  // Catch2 would print errors this small as zero.
  CHECK(variance.error / kVarianceError <= 1);
  CHECK(output.error / kOutputError <= 1);
}

std::int64_t rows_for(const Backend& backend) {
  if (backend.simulated) return 128;
  return backend.emulated || !backend.compiles() ? 16 : 1024;
}

TEST_CASE("layer norm is accurate on data far from zero", "[ops][large][accuracy]") {
  FOR_EACH_BACKEND(backend) { check_layer_norm(backend, normal_rows(rows_for(backend))); }
}

TEST_CASE("layer norm stays accurate when rows start with outliers", "[ops][large][accuracy]") {
  FOR_EACH_BACKEND(backend) {
    const std::int64_t rows = rows_for(backend);
    std::vector<float> x = normal_rows(rows);
    // One outlier, and then a vector's worth, from 1 to 2^24 deviations away on either side.
    for (const std::int64_t count : {1, 16}) {
      CAPTURE(count);
      for (std::int64_t row = 0; row < rows; ++row) {
        const double distance =
            kDeviation * std::exp2(24 * static_cast<double>(row) / static_cast<double>(rows));
        std::fill_n(x.begin() + (row * kCols), count,
                    static_cast<float>(kMean + (row % 2 == 0 ? distance : -distance)));
      }
      check_layer_norm(backend, x);
    }
  }
}

}  // namespace
}  // namespace rowjit::test
