// Cross-entropy as PyTorch defines it, its metrics, and in_top_k.
#include <algorithm>

#include "tests/support/cases/arguments.hpp"
#include "tests/support/cases/data.hpp"
#include "tests/support/cases/ops/softmax.hpp"

namespace rowjit::cases {
namespace {

/// For in_top_k, any negative target is a miss.
std::int64_t ignored_target(const Problem& problem) {
  return problem.options.get("ignore_index", -100).integer;
}

/// The k of the hits, or 0.
std::int64_t rank_of_hits(const Problem& problem) {
  return problem.options.get(problem.has("hits") ? "k" : "top_k").integer;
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

/// A row's loss is the sum of share * -log(p) over the classes.
Values shares_of(const Problem& problem, std::int64_t target) {
  const double smoothing = problem.number("label_smoothing");
  Values weights = problem.input("weight");
  weights.resize(static_cast<std::size_t>(problem.cols()), 1);
  const double own = weights[target] * (1 - smoothing);
  for (double& share : weights) share *= smoothing / static_cast<double>(weights.size());
  weights[target] += own;
  return weights;
}

Estimates loss_gradient(Row x, const Values& shares, double factor, double roundoff) {
  Estimate total;
  for (const double share : shares) add_term(total, {share});
  Estimates grad = softmax_formula(x);
  for (std::size_t i = 0; i < x.size(); ++i) {
    Estimate p = grad[i];
    // A probability that is flushed stays 0, however large the factor.
    if (p.value > 0) p.roundoffs += kSmallestNormal / roundoff;
    Estimate slope = p * total.value + Estimate{-shares[i], 4 * shares[i]};
    slope.roundoffs += (p.value * total.roundoffs) + (kReduction * magnitude(slope.value));
    grad[i] = slope * factor;
  }
  return grad;
}

/// Or its gradient, if there is a `dloss`.
void loss_and_metrics(const Problem& problem, Judge& judge) {
  judge.allow_flushing();
  const Integers& targets = problem.integers("target");
  const Values& weights = problem.input("weight");
  const std::int64_t ignored = ignored_target(problem);
  const std::string reduction = problem.options.get("reduction", "mean").word;
  Estimate weight_sum;
  for (const std::int64_t target : targets) {
    if (target != ignored) add_term(weight_sum, {weights.empty() ? 1 : weights[target]});
  }
  double share_of_row = 1;
  if (reduction == "mean") share_of_row = weight_sum.value == 0 ? 0 : 1 / weight_sum.value;
  const bool backward = problem.has("dloss");
  const std::string_view gradient = backward ? "dlogits" : "grad";
  Values factors = backward ? problem.input("dloss") : Values{problem.number("grad_scale")};
  factors.resize(targets.size(), factors.empty() ? 0 : factors[0]);

  Estimate loss_sum, count, top1_hits, topk_hits;
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    Estimate loss;
    Estimates grad(static_cast<std::size_t>(problem.cols()));
    if (const std::int64_t target = targets[row]; target != ignored) {
      const Values x = problem.row_of(problem.input("logits"), row);
      const Values shares = shares_of(problem, target);
      const Estimates log_p = log_softmax_formula(x);
      for (std::size_t i = 0; i < x.size(); ++i) {
        if (shares[i] != 0) add_term(loss, log_p[i] * -shares[i]);
      }
      if (share_of_row != 0 && problem.has(gradient))
        grad = loss_gradient(x, shares, factors[row] * share_of_row, judge.roundoff());
      count.value += 1;
      top1_hits.value += is_hit(x, target, 1) ? 1 : 0;
      topk_hits.value += is_hit(x, target, rank_of_hits(problem)) ? 1 : 0;
    }
    judge.expect(gradient, grad, row);
    if (reduction == "none") judge.expect("loss", {loss}, row);
    add_term(loss_sum, loss);
  }
  if (reduction != "none")
    judge.expect("loss", {share_of_row == 0 ? Estimate() : loss_sum * share_of_row});
  judge.expect("loss_sum", {loss_sum});
  judge.expect("weight_sum", {weight_sum});
  judge.expect("count", {count});
  judge.expect("top1_hits", {top1_hits});
  judge.expect("topk_hits", {topk_hits});
}

void hits(const Problem& problem, Judge& judge) {
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    const bool hit = is_hit(problem.row_of(problem.input("x"), row),
                            problem.integers("target")[row], rank_of_hits(problem));
    judge.expect("hits", {{hit ? 1.0 : 0.0}}, row);
  }
}

/// A target ties with one of the few largest scores, so that hits and misses are both close.
void choose_targets(Problem& problem, Random& random) {
  if (!problem.options.contains("top_k")) problem.drop("topk_hits");
  if (problem.has("weight")) {
    Values weights = problem.input("weight");
    for (double& weight : weights) weight = random.uniform(0.125, 2);
    problem.set("weight", weights);
  }
  const std::int64_t cols = problem.cols();
  const bool ignores = problem.kind_of_data() == Data::varied && problem.rows() > 3;
  const std::int64_t few =
      std::min(std::clamp<std::int64_t>(rank_of_hits(problem), 1, 99) + 1, cols);
  Values& scores = problem.at(problem.data().name).values;
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    std::int64_t& target = problem.at("target").integers[row];
    target = ignored_target(problem);
    if (cols == 0 || (ignores && random.below(5) == 0)) continue;
    target = edge_up_to(cols - 1, random);
    Values top = problem.row_of(scores, row);
    const auto nth = top.begin() + random.below(few);
    std::nth_element(top.begin(), nth, top.end(), std::greater());
    scores[problem.place(row, target)] = *nth;
  }
}

std::vector<char> not_ignored(const Problem& problem) {
  std::vector<char> kept(problem.data().values.size());
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    if (problem.integers("target")[row] == ignored_target(problem)) continue;
    for (std::int64_t col = 0; col < problem.cols(); ++col) kept[problem.place(row, col)] = 1;
  }
  return kept;
}

}  // namespace

std::vector<OpCases> loss_cases() {
  using enum DType;
  using enum Order;
  return {
      {.name = "cross_entropy",
       .function = public_function<cross_entropy>(),
       .reference = loss_and_metrics,
       .variants = {{"label_smoothing=0.1 top_k=3 grad_scale=1024 +grad_scale",
                     {{7, f32}, {1000, f16}, {21, f32, transposed}}},
                    {"top_k=5 -weight", {{7, f32}, {40001, bf16}, {131080, f32}}},
                    {"reduction=none -grad", {{12000, bf16}}}},
       .usual = {"4x50257 top_k=5 -weight", "1024x32768 -weight =loss =grad"},
       .adjust = choose_targets,
       .kept = not_ignored},
      {.name = "cross_entropy_backward",
       .function = public_function<cross_entropy_backward>(),
       .reference = loss_and_metrics,
       .variants = {{"label_smoothing=0.2", {{7, f32}}},
                    {"reduction=none -weight", {{30, f16, scattered}}}},
       .usual = {"4x50257 -weight", "1024x32768 -weight"},
       .adjust = choose_targets,
       .kept = not_ignored},
      {.name = "in_top_k",
       .function = public_function<in_top_k>(),
       .reference = hits,
       .variants = {{"k=3", {{7, f32}, {3000, bf16}}}},
       .usual = {"4x50257 k=5", "1024x32768 k=5"},
       .options = {{"k", 1}},
       .adjust = choose_targets,
       .kept = not_ignored},
  };
}

}  // namespace rowjit::cases
