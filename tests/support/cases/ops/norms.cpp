// Layer norm, RMS norm, group norm and L2 normalization, as PyTorch defines them.
#include "tests/support/cases/ops/norms.hpp"

#include <algorithm>

#include "tests/support/cases/arguments.hpp"

namespace rowjit::cases {
namespace {

// A normalized value, relative to max(1, |value|): 1.9e-6 in f32, within the promised 2e-6.
constexpr double kNormalized = 32;

/// Which element of the weight goes with each element of a row.
using Channels = std::vector<std::int64_t>;

double length_of(Row row) { return std::max(1.0, static_cast<double>(row.size())); }
template <class Term>
double total_of(Row row, Term term) {
  Estimate total;
  for (const double value : row) add_term(total, {term(value)});
  return total.value;
}

double at_or(Row row, std::size_t i, double absent) { return row.empty() ? absent : row[i]; }

/// An empty `weight` or `bias` is left out.
Estimates norm_formula(Row x, const Moments& moments, double rstd, Row weight, Row bias) {
  Estimates y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double normalized = moments.centred(x[i]) * rstd;
    const double w = at_or(weight, i, 1);
    const double b = at_or(bias, i, 0);
    y[i] = {(normalized * w) + b,
            (kNormalized * std::max(1.0, std::abs(normalized)) * std::abs(w)) + (2 * std::abs(b))};
  }
  return y;
}

/// Gives dx, and adds this row's terms to `dweight` and `dbias`. `centred` means layer norm.
Estimates norm_backward_formula(Row dy, Row x, bool centred, double rstd, Row weight,
                                const Channels& channels, Estimates& dweight, Estimates& dbias) {
  // The saved mean is rounded. The gradient is that of the true one.
  const Moments moments = centred ? central_moments(x) : Moments();
  const auto normalized = [&](std::size_t i) { return moments.centred(x[i]) * rstd; };
  const auto size_at = [&](std::size_t i) { return std::max(1.0, std::abs(normalized(i))); };
  const auto gradient = [&](std::size_t i) { return dy[i] * at_or(weight, i, 1); };

  Estimate shift, slope;
  double term_size = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (centred) add_term(shift, {gradient(i) / length_of(x)});
    add_term(slope, {gradient(i) * normalized(i) / length_of(x)});
    term_size += std::abs(gradient(i)) * size_at(i) / length_of(x);
    // The error of a small `normalized` is that of 1.
    add_term(dweight[channels[i]],
             {dy[i] * normalized(i),
              kReduction * std::abs(dy[i]) * (size_at(i) - std::abs(normalized(i)))});
    add_term(dbias[channels[i]], {dy[i]});
  }
  Estimates dx(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    dx[i] = {rstd * (gradient(i) - shift.value - (normalized(i) * slope.value)),
             kReduction * rstd * (std::abs(gradient(i)) + (size_at(i) * term_size))};
  }
  return dx;
}

/// The weight and the bias for each element of a row.
class Affine {
 public:
  Affine(const Problem& problem, double offset)
      : problem_(problem),
        offset_(offset),
        by_group_(problem.table().reduces == ir::Reduces::kByGroup) {}

  [[nodiscard]] std::int64_t size() const {
    return by_group_ ? problem_.shape()[1] : problem_.cols();
  }

  void move_to(std::int64_t row) {
    if (row > 0 && !by_group_) return;
    const std::int64_t groups = by_group_ ? problem_.options["groups"].integer : 1;
    const std::int64_t per_group = size() / groups;
    channels.clear();
    for (std::int64_t channel = 0; channel < per_group; ++channel) {
      channels.insert(channels.end(), problem_.cols() / per_group,
                      (row % groups * per_group) + channel);
    }
    weight = spread("weight", offset_);
    bias = spread("bias", 0);
  }

  Channels channels;
  Values weight, bias;

 private:
  [[nodiscard]] Values spread(std::string_view name, double offset) const {
    const Values& all = problem_.input(name);
    Values values(all.empty() ? 0 : channels.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = all[channels[i]] + offset;
    return values;
  }

  const Problem& problem_;
  double offset_;
  bool by_group_;
};

/// x + residual as it is stored. A sum that has been judged right is taken as it came.
Values stored_sum(const Problem& problem, Judge& judge, std::int64_t row) {
  Values x = problem.row_of(problem.input("x"), row);
  if (!problem.has("residual")) return x;
  const Values residual = problem.row_of(problem.input("residual"), row);
  const DType dtype = problem.dtype("x");
  Estimates sum(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    sum[i] = Estimate{x[i]} + Estimate{residual[i]};
    x[i] = round_to(dtype, sum[i].value);
  }
  judge.expect("sum", sum, row);
  return problem.has("sum") ? problem.row_of(judge.results()["sum"], row) : x;
}

/// `kCentred` means layer norm or group norm, and otherwise it is RMS norm.
template <bool kCentred>
void norm(const Problem& problem, Judge& judge) {
  const double eps = problem.number("eps");
  const bool rounds = !kCentred && problem.options.get("round_before_weight").integer != 0;
  const DType dtype = problem.dtype("x");
  Affine affine(problem, kCentred ? 0 : problem.number("weight_offset"));
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    affine.move_to(row);
    const Values x = stored_sum(problem, judge, row);
    const Moments moments = kCentred ? central_moments(x) : raw_moments(x);
    const double mean = moments.mean, variance = moments.variance;
    const double rstd = moments.rstd(eps);
    judge.expect_statistic("mean",
                           {mean, (2 * std::abs(mean)) + (kReduction * std::sqrt(variance))}, row);
    judge.expect_statistic("rstd", {rstd, kReduction * rstd}, row);
    Estimates y = norm_formula(x, moments, rstd, affine.weight, affine.bias);
    for (std::size_t i = 0; rounds && i < x.size(); ++i) {
      // Near a tie the rounding may go either way.
      const double low = round_to(dtype, x[i] * rstd * (1 - (kReduction * judge.roundoff())));
      const double high = round_to(dtype, x[i] * rstd * (1 + (kReduction * judge.roundoff())));
      y[i] = Estimate{(low + high) / 2, std::abs(high - low) / 2 / judge.roundoff()} *
             at_or(affine.weight, i, 1);
    }
    judge.expect("y", y, row);
  }
}

template <bool kCentred>
void norm_backward(const Problem& problem, Judge& judge) {
  Affine affine(problem, kCentred ? 0 : problem.number("weight_offset"));
  Estimates dweight(static_cast<std::size_t>(affine.size()));
  Estimates dbias = dweight;
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    affine.move_to(row);
    Estimates dx = norm_backward_formula(
        problem.row_of(problem.input("dy"), row), problem.row_of(problem.data().values, row),
        kCentred, problem.input("rstd")[row], affine.weight, affine.channels, dweight, dbias);
    const Values dsum = problem.row_of(problem.input("dsum"), row);
    for (std::size_t i = 0; i < dsum.size(); ++i) dx[i] = dx[i] + Estimate{dsum[i]};
    judge.expect("dx", dx, row);
  }
  judge.expect("dweight", dweight);
  judge.expect("dbias", dbias);
}

/// With the problem's `eps`, which is the forward op's.
void save_statistics(Problem& problem) {
  const double eps = problem.options.get("eps", 1e-5).number;
  Operand* const mean = problem.has("mean") ? &problem.at("mean") : nullptr;
  Operand& rstd = problem.at("rstd");
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    const Values x = problem.row_of(problem.data().values, row);
    const Moments moments = mean != nullptr ? central_moments(x) : raw_moments(x);
    if (mean != nullptr) mean->values[row] = round_to(mean->dtype, moments.mean);
    rstd.values[row] = round_to(rstd.dtype, moments.rstd(eps));
  }
}

/// Or its gradient, if there is a `dy`.
void unit_length(const Problem& problem, Judge& judge) {
  const double eps = problem.number("eps");
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    const Values x = problem.row_of(problem.input("x"), row);
    const Values dy = problem.row_of(problem.input("dy"), row);
    const double squares = total_of(x, [](double value) { return value * value; });
    const bool clamped = std::sqrt(squares) < eps;
    const double divisor = clamped ? eps : std::sqrt(squares);
    Estimate slope;
    for (std::size_t i = 0; i < dy.size() && !clamped; ++i)
      add_term(slope, {dy[i] * x[i] / divisor});
    Estimates result(x.size());
    for (std::size_t i = 0; i < x.size(); ++i) {
      const Estimate top =
          dy.empty() ? Estimate{x[i]} : Estimate{dy[i]} + slope * (-x[i] / divisor);
      result[i] = {top.value / divisor,
                   (top.roundoffs + (kReduction * magnitude(top.value))) / divisor};
    }
    judge.expect(dy.empty() ? "y" : "dx", result, row);
  }
}

}  // namespace

Moments central_moments(Row x) {
  Moments moments;
  const auto mean_of = [&](auto term) { return total_of(x, term) / length_of(x); };
  const auto centred = [&](double value) { return moments.centred(value); };
  moments.mean = mean_of(centred);
  moments.mean += mean_of(centred);  // Makes the mean of a constant row exact.
  moments.remainder = mean_of(centred);
  moments.variance = mean_of([&](double value) { return centred(value) * centred(value); });
  return moments;
}

Moments raw_moments(Row x) {
  return {0, total_of(x, [](double value) { return value * value; }) / length_of(x)};
}

std::vector<OpCases> norm_cases() {
  using enum DType;
  return {
      {.name = "layer_norm",
       .function = public_function<layer_norm>(),
       .reference = norm<true>,
       .variants = {{""}},
       .usual = {"256x768 =y", "256x768 bf16 =y", "16384x16 =y", "4096x1024 =y"}},
      {.name = "layer_norm_backward",
       .function = public_function<layer_norm_backward>(),
       .reference = norm_backward<true>,
       .variants = {{""}},
       .usual = {"256x768", "4096x1024"},
       .derive = save_statistics},
      {.name = "rms_norm",
       .function = public_function<rms_norm>(),
       .reference = norm<false>,
       .variants = {{""}, {"round_before_weight=1", {{100, bf16}}}, {"weight_offset=1"}},
       .usual = {"256x768 =y", "256x768 f16 =y", "4096x1024 =y"}},
      {.name = "rms_norm_backward",
       .function = public_function<rms_norm_backward>(),
       .reference = norm_backward<false>,
       .variants = {{""}, {"weight_offset=1"}},
       .usual = {"256x768", "4096x1024"},
       .derive = save_statistics},
      {.name = "add_layer_norm",
       .function = public_function<add_layer_norm>(),
       .reference = norm<true>,
       .variants = {{"", {{7, f32}, {2500, bf16}}}},
       .usual = {"256x768 =y =sum", "4096x1024 =y =sum"}},
      {.name = "add_layer_norm_backward",
       .function = public_function<add_layer_norm_backward>(),
       .reference = norm_backward<true>,
       .variants = {{"", {{7, f32}, {601, f16}}}},
       .usual = {"256x768", "4096x1024"},
       .derive = save_statistics},
      {.name = "add_rms_norm",
       .function = public_function<add_rms_norm>(),
       .reference = norm<false>,
       .variants = {{"weight_offset=1 round_before_weight=1", {{12000, f16}}}},
       .usual = {"256x768 =y =sum", "4096x1024 =y =sum"}},
      {.name = "add_rms_norm_backward",
       .function = public_function<add_rms_norm_backward>(),
       .reference = norm_backward<false>,
       .variants = {{"weight_offset=1", {{100, bf16}}}},
       .usual = {"256x768", "4096x1024"},
       .derive = save_statistics},
      {.name = "group_norm",
       .function = public_function<group_norm>(),
       .reference = norm<true>,
       .variants = {{""}},
       .usual = {"2x128x1024 groups=32 =y", "2x320x4096 groups=32 =y channels-last"},
       .options = {{"groups", 1}}},
      {.name = "group_norm_backward",
       .function = public_function<group_norm_backward>(),
       .reference = norm_backward<true>,
       .variants = {{""}},
       .usual = {"2x128x1024 groups=32", "2x320x4096 groups=32 channels-last"},
       .options = {{"groups", 1}},
       .derive = save_statistics},
      {.name = "l2_normalize",
       .function = public_function<l2_normalize>(),
       .reference = unit_length,
       .variants = {{"", {{7, f32}, {50, f16, Order::transposed}}}},
       .usual = {"256x768", "4096x1024"}},
      {.name = "l2_normalize_backward",
       .function = public_function<l2_normalize_backward>(),
       .reference = unit_length,
       .variants = {{"", {{7, f32}}}},
       .usual = {"256x768", "4096x1024"}},
  };
}

}  // namespace rowjit::cases
