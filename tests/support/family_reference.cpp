// PyTorch's definitions as plain f64 formulas, with error bounds in the manner of reference.cpp.
#include "tests/support/family_reference.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "tests/support/array.hpp"
#include "tests/support/compare.hpp"
#include "tests/support/reference.hpp"

namespace rowjit::test {
namespace {

constexpr double kReduction = 16;
constexpr double kSmallestNormal = 0x1p-126;
constexpr double kSmallestSubnormal = 0x1p-149;

double magnitude(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

Estimate operator+(const Estimate& a, const Estimate& b) {
  return {a.value + b.value, a.roundoffs + b.roundoffs + magnitude(a.value + b.value)};
}

/// The factor may itself have been rounded.
Estimate operator*(const Estimate& a, double factor) {
  return {a.value * factor, (a.roundoffs + (2 * magnitude(a.value))) * std::abs(factor)};
}

void add_term(Estimate& total, const Estimate& term) {
  total.value += term.value;
  total.roundoffs += term.roundoffs + (kReduction * magnitude(term.value));
}

/// Whether a stable sort, largest first and NaNs before all, puts the target among the first k.
bool is_hit(Row x, std::int64_t target, std::int64_t k) {
  if (target < 0 || std::isnan(x[target])) return false;
  std::int64_t ahead = 0;
  for (std::int64_t col = 0; col < std::ssize(x); ++col) {
    if (std::isnan(x[col]) || x[col] > x[target] || (x[col] == x[target] && col < target)) ++ahead;
  }
  return ahead < k;
}

class Judge {
 public:
  Judge(const FamilyProblem& problem, const FamilyResults& results)
      : problem_(problem),
        options_(problem.options),
        results_(results),
        roundoff_(problem.data().dtype == DType::f64 ? 0x1p-48 : 0x1p-24),
        underflow_(problem.is("_norm") ? 2 * kSmallestSubnormal : kSmallestNormal) {}

  std::string verdict() {
    if (problem_.is("l2")) {
      l2_normalize();
    } else if (problem_.is("_norm")) {
      problem_.is("backward") ? norm_backward() : norm();
    } else if (problem_.is("softmax")) {
      softmax();
    } else {
      problem_.is("entropy") ? cross_entropy() : in_top_k();
    }
    return verdict_;
  }

 private:
  /// An estimate with no error must be met exactly: a masked place is 0, not nearly 0.
  [[nodiscard]] double tolerance(const Estimate& estimate) const {
    return estimate.roundoffs == 0 ? 0 : (estimate.roundoffs * roundoff_) + underflow_;
  }

  [[nodiscard]] bool accepts(const FamilyOperand& output, double actual,
                             const Estimate& estimate) const {
    if (output.dtype > DType::f64 || std::isinf(estimate.value)) return actual == estimate.value;
    if (std::isnan(estimate.value)) {
      const bool is_statistic = output.name == "mean" || output.name == "rstd";
      return is_statistic ? !std::isfinite(actual) : std::isnan(actual);
    }
    return actual >= round_to(output.dtype, estimate.value - tolerance(estimate)) &&
           actual <= round_to(output.dtype, estimate.value + tolerance(estimate));
  }

  /// Judges what an output has for one row, or all of it if it has no rows.
  void judge(std::string_view name, const Estimates& estimates, std::int64_t row = 0) {
    if (!verdict_.empty() || !problem_.has(name)) return;
    const FamilyOperand& output = problem_.at(name);
    const Values& actual = results_.at(name);
    for (std::int64_t i = 0; i < std::ssize(estimates); ++i) {
      const double value =
          actual.at(output.span == Span::element ? problem_.place(row, i) : row + i);
      if (accepts(output, value, estimates[i])) continue;
      std::array<char, 128> text = {};
      std::snprintf(text.data(), text.size(), " at (%d, %d) is %.9g, expected %.9g within %.3g",
                    static_cast<int>(row), static_cast<int>(i), value, estimates[i].value,
                    tolerance(estimates[i]));
      verdict_ = std::string(name) + text.data();
      return;
    }
  }

  [[nodiscard]] Values row_of(std::string_view name, std::int64_t row) const {
    return problem_.row_of(problem_.input(name), row);
  }

  /// Which element of `weight` goes with each element of a row.
  [[nodiscard]] std::vector<std::int64_t> channels_of(std::int64_t row) const {
    const std::int64_t groups = options_.groups.value_or(1);
    const std::int64_t cols = problem_.cols();
    const std::int64_t per_group = options_.groups ? problem_.data().shape[1] / groups : cols;
    std::vector<std::int64_t> channels;
    for (std::int64_t channel = 0; channel < per_group; ++channel)
      channels.insert(channels.end(), cols / per_group, (row % groups * per_group) + channel);
    return channels;
  }

  [[nodiscard]] Values spread(std::string_view name, const std::vector<std::int64_t>& channels,
                              double offset = 0) const {
    const Values& all = problem_.input(name);
    Values values(all.empty() ? 0 : channels.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = all[channels[i]] + offset;
    return values;
  }

  /// x + residual as it is stored. A sum that has been judged right is taken as it came.
  Values stored_sum(std::int64_t row) {
    Values x = row_of("x", row);
    const Values residual = row_of("residual", row);
    const DType dtype = problem_.data().dtype;
    Estimates sum(x.size());
    for (std::size_t i = 0; i < x.size(); ++i) {
      sum[i] = Estimate{x[i]} + Estimate{residual[i]};
      x[i] = round_to(dtype, sum[i].value);
    }
    judge("sum", sum, row);
    return problem_.has("sum") ? problem_.row_of(results_.at("sum"), row) : x;
  }

  void norm() {
    for (std::int64_t row = 0; row < problem_.rows(); ++row) {
      const Values x = problem_.is("add") ? stored_sum(row) : row_of("x", row);
      const Moments moments = problem_.is("rms") ? raw_moments(x) : central_moments(x);
      const double rstd = moments.rstd(options_.eps);
      judge("mean", {moments.mean_estimate()}, row);
      judge("rstd", {moments.rstd_estimate(options_.eps)}, row);
      const auto channels = channels_of(row);
      const Values weight = spread("weight", channels, options_.weight_offset);
      Estimates y = norm_formula(x, moments.mean, rstd, weight, spread("bias", channels));
      const DType dtype = problem_.data().dtype;
      for (std::size_t i = 0; options_.round_before_weight && i < x.size(); ++i) {
        // Near a tie the rounding may go either way.
        const double low = round_to(dtype, x[i] * rstd * (1 - (kReduction * roundoff_)));
        const double high = round_to(dtype, x[i] * rstd * (1 + (kReduction * roundoff_)));
        y[i] = Estimate{(low + high) / 2, std::abs(high - low) / 2 / roundoff_} *
               (weight.empty() ? 1 : weight[i]);
      }
      judge("y", y, row);
    }
  }

  void norm_backward() {
    const std::int64_t count = options_.groups ? problem_.data().shape[1] : problem_.cols();
    Estimates dweight(static_cast<std::size_t>(count));
    Estimates dbias = dweight;
    for (std::int64_t row = 0; row < problem_.rows(); ++row) {
      const auto channels = channels_of(row);
      Estimates weight_terms(channels.size());
      Estimates bias_terms(channels.size());
      Estimates dx = norm_backward_formula(row_of("dy", row), row_of(problem_.data().name, row),
                                           !problem_.is("rms"), problem_.input("rstd")[row],
                                           spread("weight", channels, options_.weight_offset),
                                           weight_terms, bias_terms);
      const Values dsum = row_of("dsum", row);
      for (std::size_t i = 0; i < dx.size(); ++i) {
        if (!dsum.empty()) dx[i] = dx[i] + Estimate{dsum[i]};
        dweight[channels[i]].value += weight_terms[i].value;
        dweight[channels[i]].roundoffs += weight_terms[i].roundoffs;
        add_term(dbias[channels[i]], {bias_terms[i].value});
      }
      judge("dx", dx, row);
    }
    judge("dweight", dweight);
    judge("dbias", dbias);
  }

  void l2_normalize() {
    for (std::int64_t row = 0; row < problem_.rows(); ++row) {
      const Values x = row_of("x", row);
      const Values dy = row_of("dy", row);
      double squares = 0;
      for (const double value : x) squares += value * value;
      const bool clamped = std::sqrt(squares) < options_.eps;
      const double divisor = clamped ? options_.eps : std::sqrt(squares);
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
      judge(dy.empty() ? "y" : "dx", result, row);
    }
  }

  /// Of the kept values alone.
  [[nodiscard]] Estimates softmax_of(Values x, const Values& bias) const {
    Values errors(x.size());
    for (std::size_t i = 0; i < x.size(); ++i) {
      Estimate z = {x[i]};
      if (options_.scale != 1) z = z * options_.scale;
      if (!bias.empty()) z = z + Estimate{bias[i]};
      x[i] = z.value;
      errors[i] = z.roundoffs;
    }
    // The rounding of z moves each exponential, and their sum, by that fraction.
    Estimates y = softmax_formula(x);
    double shared = 0;
    for (std::size_t i = 0; i < x.size(); ++i) shared += y[i].value * errors[i];
    const bool is_log = problem_.is("log");
    if (is_log) y = log_softmax_formula(x);
    for (std::size_t i = 0; i < x.size(); ++i)
      y[i].roundoffs += (errors[i] + shared) * (is_log ? 1 : y[i].value);
    return y;
  }

  void softmax() {
    const bool backward = problem_.is("backward");
    const bool is_log = problem_.is("log");
    const std::vector<char> kept = problem_.kept();
    const Values others = problem_.broadcast(backward ? "dy" : "bias");
    const Values& data = problem_.data().values;
    for (std::int64_t row = 0; row < problem_.rows(); ++row) {
      std::vector<std::int64_t> cols;
      Values x;
      Values other;
      for (std::int64_t col = 0; col < problem_.cols(); ++col) {
        const std::int64_t place = problem_.place(row, col);
        if (kept[place] == 0) continue;
        cols.push_back(col);
        x.push_back(data[place]);
        if (!others.empty()) other.push_back(others[place]);
      }
      const auto gradient = is_log ? log_softmax_backward_formula : softmax_backward_formula;
      const Estimates part = backward ? gradient(other, x) : softmax_of(x, other);
      double rest = is_log && !backward ? -kInfinity : 0;
      if (!backward && !part.empty() && std::isnan(part[0].value)) rest = kNan;
      Estimates all(static_cast<std::size_t>(problem_.cols()), {rest});
      for (std::size_t i = 0; i < cols.size(); ++i)
        all[cols[i]] = backward ? part[i] * options_.scale : part[i];
      judge(backward ? "dx" : "y", all, row);
    }
  }

  /// A row's loss is the sum of share * -log(p) over the classes.
  [[nodiscard]] Values shares_of(std::int64_t target) const {
    Values weights = problem_.input("weight");
    weights.resize(static_cast<std::size_t>(problem_.cols()), 1);
    const double own = weights[target] * (1 - options_.label_smoothing);
    for (double& share : weights)
      share *= options_.label_smoothing / static_cast<double>(weights.size());
    weights[target] += own;
    return weights;
  }

  [[nodiscard]] Estimates loss_gradient(Row x, const Values& shares, double factor) const {
    Estimate total;
    for (const double share : shares) add_term(total, {share});
    Estimates grad = softmax_formula(x);
    for (std::size_t i = 0; i < x.size(); ++i) {
      Estimate p = grad[i];
      // A probability that is flushed stays 0, however large the factor.
      if (p.value > 0) p.roundoffs += kSmallestNormal / roundoff_;
      Estimate slope = p * total.value + Estimate{-shares[i], 4 * shares[i]};
      slope.roundoffs += (p.value * total.roundoffs) + (kReduction * magnitude(slope.value));
      grad[i] = slope * factor;
    }
    return grad;
  }

  void cross_entropy() {
    const Values& targets = problem_.input("target");
    const Values& weights = problem_.input("weight");
    const auto ignored = static_cast<double>(options_.ignore_index);
    Estimate weight_sum;
    for (const double target : targets) {
      if (target != ignored)
        add_term(weight_sum, {weights.empty() ? 1 : weights[static_cast<std::size_t>(target)]});
    }
    double share_of_row = 1;
    if (options_.reduction == Reduction::mean)
      share_of_row = weight_sum.value == 0 ? 0 : 1 / weight_sum.value;
    const bool backward = problem_.is("backward");
    Values factors = problem_.input(backward ? "dloss" : "grad_scale");
    factors.resize(targets.size(), factors.empty() ? options_.grad_scale : factors[0]);

    Estimate loss_sum;
    Estimate count;
    Estimate top1_hits;
    Estimate topk_hits;
    for (std::int64_t row = 0; row < problem_.rows(); ++row) {
      Estimate loss;
      Estimates grad(static_cast<std::size_t>(problem_.cols()));
      if (targets[row] != ignored) {
        const auto target = static_cast<std::int64_t>(targets[row]);
        const Values x = row_of("logits", row);
        const Values shares = shares_of(target);
        const Estimates log_p = log_softmax_formula(x);
        for (std::size_t i = 0; i < x.size(); ++i) {
          if (shares[i] != 0) add_term(loss, log_p[i] * -shares[i]);
        }
        if (share_of_row != 0) grad = loss_gradient(x, shares, factors[row] * share_of_row);
        count.value += 1;
        top1_hits.value += is_hit(x, target, 1) ? 1 : 0;
        topk_hits.value += is_hit(x, target, options_.k.value_or(0)) ? 1 : 0;
      }
      judge(backward ? "dlogits" : "grad", grad, row);
      if (options_.reduction == Reduction::none) judge("loss", {loss}, row);
      add_term(loss_sum, loss);
    }
    if (options_.reduction != Reduction::none)
      judge("loss", {share_of_row == 0 ? Estimate() : loss_sum * share_of_row});
    judge("loss_sum", {loss_sum});
    judge("weight_sum", {weight_sum});
    judge("count", {count});
    judge("top1_hits", {top1_hits});
    judge("topk_hits", {topk_hits});
  }

  void in_top_k() {
    for (std::int64_t row = 0; row < problem_.rows(); ++row) {
      const auto target = static_cast<std::int64_t>(problem_.input("target")[row]);
      judge("hits", {{is_hit(row_of("x", row), target, options_.k.value()) ? 1.0 : 0.0}}, row);
    }
  }

  const FamilyProblem& problem_;
  const FamilyOptions& options_;
  const FamilyResults& results_;
  double roundoff_;
  double underflow_;
  std::string verdict_;
};

}  // namespace

std::string compare_with_formula(const FamilyProblem& problem, const FamilyResults& results) {
  return Judge(problem, results).verdict();
}

std::string compare_bits(const FamilyResults& actual, const FamilyResults& expected) {
  for (const auto& [name, values] : actual) {
    const std::string difference = compare_bits(values, expected.at(name));
    if (!difference.empty()) return std::string(name) + ": " + difference;
  }
  return {};
}

}  // namespace rowjit::test
