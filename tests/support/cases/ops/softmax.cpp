// Softmax and log-softmax, with a scale, a bias, a mask, lengths and causal rows.
#include "tests/support/cases/ops/softmax.hpp"

#include <algorithm>

#include "tests/support/cases/arguments.hpp"

namespace rowjit::cases {
namespace {

bool is_fully_masked(Row x) {
  return std::ranges::all_of(x, [](double value) { return value == -kInfinity; });
}

struct ExpSum {
  double top = -kInfinity;
  double total = 0;
};

/// The total is NaN if the row holds a NaN or +inf.
ExpSum exp_sum(Row x) {
  ExpSum result;
  for (const double value : x) result.top = std::max(result.top, value);
  Estimate total;
  for (const double value : x) add_term(total, {std::exp(value - result.top)});
  result.total = total.value;
  return result;
}

Estimates softmax_backward_formula(Row dy, Row y) {
  Estimate dot;
  double term_size = 0;
  for (std::size_t i = 0; i < y.size(); ++i) {
    add_term(dot, {dy[i] * y[i]});
    term_size += std::abs(dy[i] * y[i]);
  }
  Estimates dx(y.size());
  for (std::size_t i = 0; i < y.size(); ++i) {
    dx[i] = {y[i] * (dy[i] - dot.value),
             std::abs(y[i]) * ((4 * std::abs(dy[i])) + (kReduction * term_size))};
  }
  return dx;
}

Estimates log_softmax_backward_formula(Row dy, Row y) {
  Estimates dx(y.size());
  if (is_fully_masked(y)) return dx;
  Estimate total;
  double term_size = 0;
  for (const double value : dy) {
    add_term(total, {value});
    term_size += std::abs(value);
  }
  for (std::size_t i = 0; i < y.size(); ++i) {
    const double probability = std::exp(y[i]);
    dx[i] = {dy[i] - (probability * total.value),
             (2 * std::abs(dy[i])) + (kReduction * probability * term_size)};
  }
  return dx;
}

/// As NumPy does.
template <class Elements>
Elements broadcast_to(Elements values, const Dims& from, const Dims& shape) {
  if (values.empty()) return values;
  std::int64_t block = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const int own = axis - (shape.size() - from.size());
    if (own < 0 || from[own] != shape[axis]) {
      Elements repeated;
      for (auto start = values.begin(); start != values.end(); start += block) {
        for (std::int64_t i = 0; i < shape[axis]; ++i)
          repeated.insert(repeated.end(), start, start + block);
      }
      values = std::move(repeated);
    }
    block *= shape[axis];
  }
  return values;
}

std::vector<char> unmasked(const Problem& problem) {
  const Dims& shape = problem.shape();
  const int rank = shape.size();
  std::vector<char> kept(static_cast<std::size_t>(element_count(shape)));
  if (kept.empty()) return kept;
  Integers lengths(static_cast<std::size_t>(problem.rows()), problem.cols()), mask;
  if (problem.has("lengths")) {
    const Dims& given = problem.shape("lengths");
    Dims per_row;
    for (int axis = 0; axis < rank; ++axis) {
      if (axis != problem.axis() || given.size() == rank)
        per_row.push_back(axis == problem.axis() ? 1 : shape[axis]);
    }
    lengths = broadcast_to(problem.integers("lengths"), given, per_row);
  }
  if (problem.has("mask"))
    mask = broadcast_to(problem.integers("mask"), problem.shape("mask"), shape);
  const bool causal = problem.options.get("causal").integer != 0;
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    std::int64_t place = problem.place(row, 0), length = lengths[row];
    if (causal) {
      const std::int64_t queries = shape[rank - 2];
      length += (place / shape[rank - 1] % queries) + 1 - queries;
    }
    for (std::int64_t col = 0; col < length; ++col, place += problem.column_step())
      kept[place] = static_cast<char>(mask.empty() || mask[place] != 0);
  }
  return kept;
}

/// Of the kept values alone.
Estimates scaled_softmax(Values x, const Values& bias, double scale, bool is_log) {
  if (scale == 1 && bias.empty()) return is_log ? log_softmax_formula(x) : softmax_formula(x);
  Values errors(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    Estimate z = {x[i]};
    if (scale != 1) z = z * scale;
    if (!bias.empty()) z = z + Estimate{bias[i]};
    x[i] = z.value;
    errors[i] = z.roundoffs;
  }
  // The rounding of z moves each exponential, and their sum, by that fraction.
  Estimates y = softmax_formula(x);
  double shared = 0;
  for (std::size_t i = 0; i < x.size(); ++i) shared += y[i].value * errors[i];
  if (is_log) y = log_softmax_formula(x);
  for (std::size_t i = 0; i < x.size(); ++i)
    y[i].roundoffs += (errors[i] + shared) * (is_log ? 1 : y[i].value);
  return y;
}

/// Or its gradient, if there is a `dy`.
template <bool kLog>
void masked_softmax(const Problem& problem, Judge& judge) {
  judge.allow_flushing();
  const bool backward = problem.has("dy");
  const double scale = problem.number("scale");
  const std::vector<char> kept = unmasked(problem);
  const Values bias = problem.has("bias") ? broadcast_to(problem.input("bias"),
                                                         problem.shape("bias"), problem.shape())
                                          : Values();
  const Values& others = backward ? problem.input("dy") : bias;
  const Values& data = problem.data().values;
  std::vector<std::int64_t> cols;
  Values x, other;
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    cols.clear(), x.clear(), other.clear();
    std::int64_t place = problem.place(row, 0);
    for (std::int64_t col = 0; col < problem.cols(); ++col, place += problem.column_step()) {
      if (kept[place] == 0) continue;
      cols.push_back(col);
      x.push_back(data[place]);
      if (!others.empty()) other.push_back(others[place]);
    }
    const auto gradient = kLog ? log_softmax_backward_formula : softmax_backward_formula;
    const Estimates part = backward ? gradient(other, x) : scaled_softmax(x, other, scale, kLog);
    double rest = kLog && !backward ? -kInfinity : 0;
    if (!backward && !part.empty() && std::isnan(part[0].value)) rest = kNan;
    Estimates all(static_cast<std::size_t>(problem.cols()), {rest});
    for (std::size_t i = 0; i < cols.size(); ++i)
      all[cols[i]] = backward && scale != 1 ? part[i] * scale : part[i];
    judge.expect(backward ? "dx" : "y", all, row);
  }
}

template <Estimates (*kFormula)(Row)>
void save_result(Problem& problem) {
  Operand& y = problem.at("y");
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    const Estimates result = kFormula(problem.row_of(problem.input("x"), row));
    for (std::int64_t col = 0; col < problem.cols(); ++col)
      y.values[problem.place(row, col)] = result[col].value;
  }
  round_all(y.dtype, y.values);
}

}  // namespace

Estimates softmax_formula(Row x) {
  Estimates y(x.size());
  if (is_fully_masked(x)) return y;
  const auto [top, total] = exp_sum(x);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double probability = std::exp(x[i] - top) / total;
    // The rounding of x - top becomes a relative error of its exponential.
    y[i] = {probability, probability * (kReduction + (2 * magnitude(x[i] - top)))};
  }
  return y;
}

Estimates log_softmax_formula(Row x) {
  Estimates y(x.size(), {.value = -kInfinity});
  if (is_fully_masked(x)) return y;
  const auto [top, total] = exp_sum(x);
  const double log_total = std::log(total);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double value = (x[i] - top) - log_total;
    y[i] = {value, kReduction + (4 * magnitude(value))};
  }
  return y;
}

std::vector<OpCases> softmax_cases() {
  using enum DType;
  using enum Order;
  return {
      {.name = "softmax",
       .function = public_function<softmax>(),
       .reference = masked_softmax<false>,
       .variants = {{""},
                    {"scale=0.3 +bias +mask +lengths",
                     {{7, f32}, {200, f16}, {30, bf16, scattered}}},
                    {"+lengths", {{16000, f32}, {131080, bf16}, {1100, f16, transposed}}}},
       .usual = {"256x768", "16384x8", "16x100x100 axis=1", "4x50257", "512x512 +mask",
                 "512x512 causal=1", "4096x1024"},
       .kept = unmasked},
      {.name = "softmax_backward",
       .function = public_function<softmax_backward>(),
       .reference = masked_softmax<false>,
       .variants = {{""}, {"scale=0.3 +mask +lengths", {{7, f32}, {9001, bf16}}}},
       .usual = {"256x768", "4096x1024"},
       .derive = save_result<softmax_formula>,
       .source = "x",
       .kept = unmasked},
      {.name = "log_softmax",
       .function = public_function<log_softmax>(),
       .reference = masked_softmax<true>,
       .variants = {{""}, {"scale=-1.5 +bias +mask +lengths", {{7, f32}, {40, f32, transposed}}}},
       .usual = {"256x768", "4096x1024"},
       .kept = unmasked},
      {.name = "log_softmax_backward",
       .function = public_function<log_softmax_backward>(),
       .reference = masked_softmax<true>,
       .variants = {{""}, {"scale=2 +mask +lengths", {{7, f32}}}},
       .usual = {"256x768", "4096x1024"},
       .derive = save_result<log_softmax_formula>,
       .source = "x",
       .kept = unmasked},
  };
}

}  // namespace rowjit::cases
