// The ops that group keys, as plain loops in f64.
#include "tests/support/cases/ops/keys.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <functional>

#include "tests/support/cases/arguments.hpp"
#include "tests/support/cases/judge.hpp"
#include "tests/support/cases/random.hpp"

namespace rowjit::cases {
namespace {

struct Group {
  std::int64_t key;
  std::span<const std::int64_t> positions;
};

/// The distinct keys that are not padding, ascending or as they first appear.
class Groups {
 public:
  Groups(const Problem& problem, const std::function<bool(std::int64_t)>& is_padding, bool sorted) {
    const Integers& keys = problem.keys();
    // With its top bit flipped, a u64 sorts as a signed number does.
    const std::int64_t flip = problem.dtype(problem.keys_name()) == DType::u64 ? INT64_MIN : 0;
    std::vector<std::pair<std::int64_t, std::int64_t>> pairs;
    for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
      if (!is_padding(keys[i])) pairs.emplace_back(keys[i] ^ flip, i);
    }
    std::ranges::sort(pairs);
    positions_.resize(pairs.size());
    for (std::size_t first = 0, end = 0; first < pairs.size(); first = end) {
      for (; end < pairs.size() && pairs[end].first == pairs[first].first; ++end)
        positions_[end] = pairs[end].second;
      all.push_back({pairs[first].first ^ flip, std::span(positions_).subspan(first, end - first)});
    }
    if (!sorted) std::ranges::sort(all, {}, [](const Group& group) { return group.positions[0]; });
  }

  std::vector<Group> all;

 private:
  Integers positions_;
};

/// The key -1 is padding, and so is `padding_idx`.
std::function<bool(std::int64_t)> padding_of(const Problem& problem) {
  const std::int64_t padding = problem.options.get("padding_idx", -1).integer;
  return [=](std::int64_t key) { return key == -1 || key == padding; };
}

/// What each position adds to the sum of its key: a row, times a factor.
class Terms {
 public:
  Terms(const Problem& problem, std::string_view name)
      : rows_(problem.input(name)), width_(problem.cols()) {
    const Integers &offsets = problem.integers("offsets"), &keys = problem.keys();
    const bool is_mean = problem.options.get("mean").integer != 0;
    roundings = is_mean ? 3 : (problem.has("weights") ? 1 : 0);
    factors_ = problem.input("weights");
    for (std::int64_t bag = 0; bag + 1 < std::ssize(offsets); ++bag) {
      const std::span own(keys.begin() + offsets[bag], keys.begin() + offsets[bag + 1]);
      bags_.insert(bags_.end(), own.size(), bag);
      if (!is_mean) continue;
      const auto kept = std::ranges::count_if(own, std::not_fn(padding_of(problem)));
      factors_.insert(factors_.end(), own.size(), kept == 0 ? 0 : 1 / static_cast<double>(kept));
    }
  }

  [[nodiscard]] std::int64_t width() const { return width_; }
  [[nodiscard]] long double at(std::int64_t position, std::int64_t column) const {
    const long double element =
        rows_[((bags_.empty() ? position : bags_[position]) * width_) + column];
    return factors_.empty() ? element : element * factors_[position];
  }

  /// Of a product. A mean's factor has two more: those of the count and of its reciprocal.
  std::uint64_t roundings;

 private:
  const Values& rows_;
  std::int64_t width_;
  Integers bags_;
  Values factors_;
};

/// A running error analysis: each operation passes on the errors of its arguments, and adds one
/// rounding of its own.
class Arithmetic {
 public:
  // In f64 the reference rounds as much as the library does.
  explicit Arithmetic(bool in_f64) : unit_(in_f64 ? 0x1p-52 : 0x1p-24) {}

  [[nodiscard]] Approximation rounded(double value, double error = 0) const {
    return {value, error + (unit_ * (std::abs(value) + error)) + 0x1p-150};
  }
  [[nodiscard]] Approximation add(Approximation a, Approximation b) const {
    return rounded(a.value + b.value, a.error + b.error);
  }
  [[nodiscard]] Approximation multiply(Approximation a, Approximation b) const {
    return rounded(a.value * b.value,
                   (std::abs(a.value) * b.error) + ((std::abs(b.value) + b.error) * a.error));
  }
  [[nodiscard]] Approximation scale(double factor, Approximation a) const {
    return multiply(rounded(factor), a);
  }
  [[nodiscard]] Approximation subtract(Approximation a, Approximation b) const {
    return add(a, {-b.value, b.error});
  }
  /// a / (sqrt(squares) + eps)
  [[nodiscard]] Approximation over_root(Approximation a, Approximation squares, double eps) const {
    return divide(a, add(root(squares), rounded(eps)));
  }
  [[nodiscard]] Approximation divide(Approximation a, Approximation b) const {
    const double quotient = a.value / b.value;
    return rounded(quotient, (a.error + (std::abs(quotient) * b.error)) /
                                 std::max(std::abs(b.value) - b.error, 0.0));
  }
  [[nodiscard]] Approximation root(Approximation a) const {
    const double value = std::sqrt(a.value);
    return rounded(value, std::max(value - std::sqrt(std::max(a.value - a.error, 0.0)),
                                   std::sqrt(a.value + a.error) - value));
  }

  /// A term is rounded at most once for each other term of its chain, and for each other child of
  /// each node above it, in a tree with 32 children to a node.
  [[nodiscard]] Approximation sum(const Terms& rows, const Group& group,
                                  std::int64_t column) const {
    long double total = -0.0L;
    double magnitudes = 0;
    for (const std::int64_t position : group.positions) {
      const long double term = rows.at(position, column);
      total += term;
      magnitudes += static_cast<double>(std::abs(term));
    }
    const std::uint64_t terms = group.positions.size();
    const std::uint64_t chain =
        std::max<std::uint64_t>(128, std::bit_ceil<std::uint64_t>(rows.width()) / 2);
    std::uint64_t roundings = std::min(terms, chain) - 1 + rows.roundings;
    for (std::uint64_t span = chain; span < terms; span *= 32) {
      roundings += std::min<std::uint64_t>(31, (terms - 1) / span);
    }
    const double relative = unit_ * static_cast<double>(roundings);
    return {static_cast<double>(total), magnitudes * relative / (1 - relative)};
  }

  /// Along a row, a term is rounded at most width / 64 + 20 times.
  [[nodiscard]] Approximation mean_square(std::span<const Approximation> row) const {
    long double total = 0;
    double error = 0;
    for (const Approximation element : row) {
      const Approximation square = multiply(element, element);
      total += square.value;
      error += square.error;
    }
    const auto width = static_cast<double>(row.size()), sum = static_cast<double>(total);
    return scale(1 / width, {sum, error + ((sum + error) * unit_ * ((width / 64) + 20))});
  }

 private:
  double unit_;
};

void judge_keys(const Problem& problem, Judge& judge, const std::vector<Group>& groups,
                std::string_view distinct) {
  Integers values(problem.rows(), -1), inverse = values, first = values, counts(problem.rows(), 0);
  for (std::int64_t number = 0; number < std::ssize(groups); ++number) {
    const auto& [key, positions] = groups[number];
    values[number] = key;
    counts[number] = std::ssize(positions);
    first[number] = positions[0];
    for (const std::int64_t position : positions) inverse[position] = number;
  }
  judge.expect_integers(distinct, values);
  judge.expect_integers("inverse", inverse);
  judge.expect_integers("counts", counts);
  judge.expect_integers("first", first);
  judge.expect_integers("count", {std::ssize(groups)});
}

/// Row `i` of the sums is that of `groups[i]`, or all `absent` where that is null.
void judge_sums(const Problem& problem, Judge& judge, const std::vector<const Group*>& groups,
                double absent) {
  if (!problem.has("sums")) return;
  const Arithmetic math(problem.dtype("rows") == DType::f64 && problem.dtype("sums") == DType::f64);
  const Terms rows(problem, "rows");
  std::vector<Approximation> sums(problem.cols());
  for (std::int64_t row = 0; row < std::ssize(groups); ++row) {
    for (std::int64_t column = 0; column < problem.cols(); ++column) {
      sums[column] =
          groups[row] == nullptr ? Approximation{absent} : math.sum(rows, *groups[row], column);
    }
    judge.expect_within("sums", sums, row);
  }
}

void distinct_keys(const Problem& problem, Judge& judge) {
  const Groups groups(
      problem, [](std::int64_t) { return false; }, problem.options.get("sorted").integer != 0);
  judge_keys(problem, judge, groups.all, "values");
}

void sums_by_segment(const Problem& problem, Judge& judge) {
  const Groups groups(problem, [](std::int64_t key) { return key < 0; }, true);
  std::vector<const Group*> rows(problem.entries());
  for (const Group& group : groups.all) rows.at(group.key) = &group;
  judge_sums(problem, judge, rows, 0);
}

void sums_by_key(const Problem& problem, Judge& judge) {
  const Groups groups(problem, padding_of(problem), problem.options.get("sorted").integer != 0);
  judge_keys(problem, judge, groups.all, "unique_keys");
  std::vector<const Group*> rows(problem.rows());
  for (std::size_t number = 0; number < groups.all.size(); ++number)
    rows[number] = &groups.all[number];
  judge_sums(problem, judge, rows, kNan);  // The rows after the last are not written.
}

/// One element of the table, and then of each tensor of state.
using State = std::array<Approximation, 3>;
/// An optimizer's step for one element, given the sum of its gradients.
using Update = std::function<void(State&, Approximation g)>;

Update sgd_update(const Problem& problem, const Arithmetic& math) {
  return [=, lr = problem.number("lr")](State& state, Approximation g) {
    state[0] = math.subtract(state[0], math.scale(lr, g));
  };
}

Update adagrad_update(const Problem& problem, const Arithmetic& math) {
  return
      [=, lr = problem.number("lr"), eps = problem.number("eps")](State& state, Approximation g) {
        state[1] = math.add(state[1], math.multiply(g, g));
        state[0] = math.subtract(state[0], math.scale(lr, math.over_root(g, state[1], eps)));
      };
}

Update adam_update(const Problem& problem, const Arithmetic& math) {
  const double beta1 = problem.number("beta1"), beta2 = problem.number("beta2");
  // The size of the step is worked out in f64, where a power is off by a few roundings of 1, and
  // then rounded once.
  const double first = 1 - std::pow(beta1, problem.number("step"));
  const double second = 1 - std::pow(beta2, problem.number("step"));
  const double exact = problem.number("lr") * std::sqrt(second) / first;
  const Approximation size = math.rounded(exact, exact * 0x1p-50 * ((1 / first) + (1 / second)));
  return [=, eps = problem.number("eps")](State& state, Approximation g) {
    auto& [weight, m, v] = state;
    m = math.add(math.scale(beta1, m), math.scale(1 - beta1, g));
    v = math.add(math.scale(beta2, v), math.multiply(math.scale(1 - beta2, g), g));
    weight = math.subtract(weight, math.multiply(size, math.over_root(m, v, eps)));
  };
}

Arithmetic arithmetic_of_update(const Problem& problem) {
  return Arithmetic(problem.dtype("grads") == DType::f64 && problem.dtype("table") == DType::f64);
}

using MakeUpdate = Update (*)(const Problem&, const Arithmetic&);
using VisitRow =
    std::function<void(std::string_view, std::span<const Approximation>, std::int64_t)>;

/// Visits every row of each updated operand, as it is after one step.
void for_each_updated_row(const Problem& problem, MakeUpdate make_update, const VisitRow& visit) {
  const Arithmetic math = arithmetic_of_update(problem);
  const Update update = make_update(problem, math);
  const std::int64_t width = problem.cols();
  const Terms grads(problem, "grads");
  std::vector<const Operand*> updated;
  for (const Operand& operand : problem.operands) {
    if (operand.is_updated) updated.push_back(&operand);
  }
  std::vector rows(updated.size(), std::vector<Approximation>(width));
  const Groups groups(problem, padding_of(problem), true);
  auto next = groups.all.begin();
  for (std::int64_t row = 0; row < problem.entries(); ++row) {
    const Group* group = next != groups.all.end() && next->key == row ? &*next++ : nullptr;
    for (std::int64_t column = 0, index = row * width; column < width; ++column, ++index) {
      State state;
      for (std::size_t i = 0; i < updated.size(); ++i) {
        const Values& errors = updated[i]->errors;
        state[i] = {updated[i]->values[index], errors.empty() ? 0 : errors[index]};
      }
      if (group != nullptr) update(state, math.sum(grads, *group, column));
      for (std::size_t i = 0; i < updated.size(); ++i) rows[i][column] = state[i];
    }
    for (std::size_t i = 0; i < updated.size(); ++i) visit(updated[i]->name, rows[i], row);
  }
}

template <MakeUpdate kMakeUpdate>
void optimizer(const Problem& problem, Judge& judge) {
  for_each_updated_row(problem, kMakeUpdate, std::bind_front(&Judge::expect_within, &judge));
}

/// As FBGEMM defines it: state += mean(g^2); table -= lr / (sqrt(state) + eps) * g
void rowwise_adagrad(const Problem& problem, Judge& judge) {
  const Arithmetic math = arithmetic_of_update(problem);
  const Terms grads(problem, "grads");
  const std::int64_t width = problem.cols();
  const Approximation lr = math.rounded(problem.number("lr"));
  const Groups groups(problem, padding_of(problem), true);
  auto next = groups.all.begin();
  std::vector<Approximation> weights(width), g(width);
  for (std::int64_t row = 0; row < problem.entries(); ++row) {
    Approximation state = {problem.input("state")[row]};
    for (std::int64_t i = 0; i < width; ++i)
      weights[i] = {problem.input("table")[(row * width) + i]};
    if (next != groups.all.end() && next->key == row && width > 0) {
      for (std::int64_t i = 0; i < width; ++i) g[i] = math.sum(grads, *next, i);
      state = math.add(state, math.mean_square(g));
      const Approximation inverse = math.over_root({1}, state, problem.number("eps"));
      for (std::int64_t i = 0; i < width; ++i)
        weights[i] = math.subtract(weights[i], math.multiply(lr, math.multiply(g[i], inverse)));
      ++next;
    }
    judge.expect_within("table", weights, row);
    judge.expect_within("state", std::span(&state, 1), row);
  }
}

void adagrad(const Problem& problem, Judge& judge) {
  (problem.shape("state").size() == 1 ? rowwise_adagrad : optimizer<adagrad_update>)(problem,
                                                                                     judge);
}

/// The last tensor of state holds sums of squares.
void make_squares_positive(Problem& problem, Random& random) {
  Operand& squares = problem.at(problem.has("v") ? "v" : "state");
  for (double& value : squares.values) value = round_to(squares.dtype, random.uniform(0.01, 1));
}

}  // namespace

void advance_adam(Problem& problem) {
  const Problem before = problem;
  for_each_updated_row(before, adam_update, [&](auto name, auto values, std::int64_t row) {
    Operand& operand = problem.at(name);
    operand.errors.resize(operand.values.size());
    for (std::size_t i = 0, index = row * values.size(); i < values.size(); ++i, ++index) {
      operand.values[index] = values[i].value;
      operand.errors[index] = values[i].error;
    }
  });
}

std::vector<OpCases> key_cases() {
  // The larger ones are a recommender's batches.
  const std::vector<std::string_view> updates = {"10000x32 of 20000 zipf",
                                                 "70681x32 of 100000 zipf"};
  return {
      {.name = "unique",
       .function = public_function<unique>(),
       .reference = distinct_keys,
       .variants = {{"", {{4, DType::f32}}}},
       .usual = {"10000 -counts -first", "10000 of 20000 zipf key_bound=20000 -counts -first",
                 "315805 of 300000 zipf key_bound=300000 -counts -first"}},
      {.name = "segment_sum",
       .function = public_function<segment_sum>(),
       .reference = sums_by_segment,
       .variants = {{"of 9", {{4, DType::f32}}}},
       .usual = updates},
      {.name = "dedup_sum",
       .function = public_function<dedup_sum>(),
       .reference = sums_by_key,
       .variants = {{"of 9 padding_idx=2", {{4, DType::f32}}},
                    {"of 9 padding_idx=2 offsets[6] mean=1 sorted=1", {{4, DType::f32}}}},
       .usual = {"10000x32 of 20000 zipf key_bound=20000",
                 "70681x32 of 100000 zipf key_bound=100000"}},
      {.name = "sparse_sgd",
       .function = public_function<sparse_sgd>(),
       .reference = optimizer<sgd_update>,
       .variants = {{"of 9", {{4, DType::f32}}}},
       .usual = updates,
       .options = {{"lr", 0.1}}},
      {.name = "sparse_adagrad",
       .function = public_function<sparse_adagrad>(),
       .reference = adagrad,
       .variants = {{"of 9", {{4, DType::f32}}},
                    {"of 9 state[9] offsets[6] +weights", {{4, DType::f32}}}},
       .usual = updates,
       .options = {{"lr", 0.1}},
       .adjust = make_squares_positive},
      {.name = "sparse_adam",
       .function = public_function<sparse_adam>(),
       .reference = optimizer<adam_update>,
       .variants = {{"of 9 step=3 +step", {{4, DType::f32}}}},
       .usual = updates,
       .options = {{"step", 1}, {"lr", 0.1}},
       .adjust = make_squares_positive},
  };
}

}  // namespace rowjit::cases
