// sample, from a sort of each row.
#include <algorithm>
#include <array>
#include <numeric>

#include "tests/support/cases/arguments.hpp"
#include "tests/support/cases/judge.hpp"
#include "tests/support/cases/random.hpp"

namespace rowjit::cases {
namespace {

/// What the manual allows a sum of probabilities, in roundoffs of their total.
constexpr double kMassRoundoffs = 64;

struct Settings {
  double uniform, temperature, top_k, top_p, min_p;
};

Settings settings_of(const Problem& problem, std::int64_t row) {
  const auto of = [&](std::string_view name) {
    if (!problem.has(name)) return problem.number(name);
    const Operand& operand = problem.at(name);
    return operand.values.empty()
               ? static_cast<double>(operand.integers[row % operand.integers.size()])
               : operand.values[row % operand.values.size()];
  };
  return {of("uniform"), of("temperature"), of("top_k"), of("top_p"), of("min_p")};
}

/// The probabilities of the tokens that are kept, and 0 for the others. `slack` moves the
/// boundaries of top-p and min-p outward.
Values kept_probabilities(const Values& x, const Integers& order, const Settings& settings,
                          double slack) {
  const auto k = static_cast<std::int64_t>(std::min<double>(settings.top_k, std::ssize(x)));
  const double top = x[order[0]], kth = x[order[k == 0 ? x.size() - 1 : k - 1]];
  Values p(x.size());
  Estimate total, above, through;
  for (const std::int64_t i : order) {
    if (x[i] >= kth) p[i] = std::exp((x[i] - top) / settings.temperature);
    add_term(total, {p[i]});
  }
  Estimate kept;
  double previous = top;
  for (const std::int64_t i : order) {
    if (x[i] < std::exchange(previous, x[i])) above = through;
    add_term(through, {p[i]});
    const bool in_nucleus =
        settings.top_p == 1 || above.value < (settings.top_p + slack) * total.value;
    const bool is_likely = p[i] >= settings.min_p * (1 - std::copysign(0x1p-40, slack));
    if (x[i] < top && !(in_nucleus && is_likely)) p[i] = 0;
    add_term(kept, {p[i]});
  }
  for (double& each : p) each /= kept.value;
  return p;
}

/// `given`, if that is right within `bound`. Otherwise the exact token.
std::int64_t token_of(const Values& x, const Settings& settings, std::int64_t given, double bound) {
  Integers order(x.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t i) { return x[i]; });
  if (settings.temperature == 0) return order[0];
  std::int64_t exact = -1;
  for (const double slack : {0.0, bound, -bound}) {
    const Values p = kept_probabilities(x, order, settings, slack);
    Estimate running;
    for (std::int64_t i = 0; i < std::ssize(p); ++i) {
      if (p[i] == 0) continue;
      const double before = running.value;
      add_term(running, {p[i]});
      if (slack == 0 && before <= settings.uniform) exact = i;
      if (i == given && settings.uniform >= before - bound &&
          settings.uniform < running.value + bound)
        return given;
    }
  }
  return exact;
}

void draw(const Problem& problem, Judge& judge) {
  judge.allow_flushing();
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    const Values x = problem.row_of(problem.input("logits"), row);
    const std::int64_t given = problem.has("token") ? judge.results().integers["token"][row] : -1;
    const std::int64_t token =
        token_of(x, settings_of(problem, row), given, kMassRoundoffs * judge.roundoff());
    judge.expect("token", {{static_cast<double>(token)}}, row);
    const double top = std::ranges::max(x);
    Estimate total;
    for (const double each : x) add_term(total, {std::exp(each - top)});
    const double logprob = x[token] - top - std::log(total.value);
    judge.expect("logprob", {{logprob, 2 * kReduction + magnitude(logprob)}}, row);
  }
}

/// Each row gets settings of its own, and some leave a filter off.
void draw_settings(Problem& problem, Random& random) {
  const auto cols = static_cast<double>(problem.cols());
  const ByName<Values> choices = {{"temperature", {0, 0.3, 0.7, 1, 1, 2.5}},
                                  {"top_k", {0, 0, 1, 5, 50, std::ceil(cols / 3), cols + 1}},
                                  {"top_p", {1, 1, 0, 0.1, 0.5, 0.9, 0.99}},
                                  {"min_p", {0, 0, 0, 0.001, 0.1, 1}}};
  for (const auto& [name, values] : choices) {
    if (!problem.has(name)) continue;
    Values chosen(problem.rows() + 1);
    for (double& value : chosen) value = values[random.below(std::ssize(values))];
    problem.set(name, chosen);
  }
  Values uniform(problem.rows() + 1);
  for (double& value : uniform) value = random.uniform(0, 1 - 0x1p-24);
  problem.set("uniform", uniform);
}

}  // namespace

std::vector<OpCases> sample_cases() {
  return {{.name = "sample",
           .function = public_function<sample>(),
           .reference = draw,
           .variants = {{"+temperature +top_k +top_p +min_p top_k:i64 uniform:f64",
                         {{7, DType::f32}, {1001, DType::f32}}},
                        {"temperature=0.8 top_p=0.9", {{2500, DType::bf16}}}},
           .usual = {"4x50257 top_p=0.9 =token", "4x128256 top_k=50 top_p=0.9 =token"},
           .adjust = draw_settings}};
}

}  // namespace rowjit::cases
