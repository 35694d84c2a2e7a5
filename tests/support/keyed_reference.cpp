#include "tests/support/keyed_reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <sstream>

namespace rowjit::test {
namespace {

struct Group {
  std::int64_t key;
  Integers positions;
};

std::vector<Group> groups_of(const KeyedProblem& problem) {
  std::map<std::int64_t, Integers> positions;
  for (std::int64_t i = 0; i < std::ssize(problem.keys); ++i) {
    const std::int64_t key = problem.keys[i];
    const bool is_padding = problem.op == KeyedOp::segment_sum
                                ? key < 0
                                : key == -1 || key == problem.options.padding_idx;
    if (problem.op == KeyedOp::unique || !is_padding) positions[key].push_back(i);
  }
  std::vector<Group> groups;
  groups.reserve(positions.size());
  for (auto& [key, own] : positions) groups.push_back({key, std::move(own)});
  if (problem.op != KeyedOp::unique || !problem.options.sorted) {
    std::ranges::sort(groups, {}, [](const Group& group) { return group.positions[0]; });
  }
  return groups;
}

ByPart<Integers> integers_of(const std::vector<Group>& groups, std::size_t keys) {
  ByPart<Integers> outputs;
  outputs[Part::values] = outputs[Part::inverse] = outputs[Part::first] = Integers(keys, -1);
  outputs[Part::counts] = Integers(keys, 0);
  outputs[Part::count] = {std::ssize(groups)};
  for (std::int64_t number = 0; number < std::ssize(groups); ++number) {
    const auto& [key, positions] = groups[number];
    outputs[Part::values][number] = key;
    outputs[Part::counts][number] = std::ssize(positions);
    outputs[Part::first][number] = positions[0];
    for (const std::int64_t position : positions) outputs[Part::inverse][position] = number;
  }
  return outputs;
}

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
  [[nodiscard]] Approximation sum(const KeyedProblem& problem, const Group& group,
                                  std::int64_t column) const {
    long double total = -0.0L;
    double magnitudes = 0;
    for (const std::int64_t position : group.positions) {
      const double term = problem.floats[Part::rows][(position * problem.width) + column];
      total += term;
      magnitudes += std::abs(term);
    }
    const std::uint64_t terms = group.positions.size();
    const std::uint64_t chain =
        std::max<std::uint64_t>(128, std::bit_ceil<std::uint64_t>(problem.width) / 2);
    std::uint64_t roundings = std::min(terms, chain) - 1;
    for (std::uint64_t span = chain; span < terms; span *= 32) {
      roundings += std::min<std::uint64_t>(31, (terms - 1) / span);
    }
    const double relative = unit_ * static_cast<double>(roundings);
    return {static_cast<double>(total), magnitudes * relative / (1 - relative)};
  }

  /// lr * sqrt(1 - beta2^step) / (1 - beta1^step). It is worked out in f64, where a power is off by
  /// a few roundings of 1, and then rounded once.
  [[nodiscard]] Approximation step_size(const KeyedProblem& problem) const {
    const auto [beta1, beta2] = problem.options.betas;
    const double first = 1 - std::pow(beta1, problem.scalar(Part::step));
    const double second = 1 - std::pow(beta2, problem.scalar(Part::step));
    const double size = problem.scalar(Part::lr) * std::sqrt(second) / first;
    return rounded(size, size * 0x1p-50 * ((1 / first) + (1 / second)));
  }

 private:
  double unit_;
};

void update(const KeyedProblem& problem, const Arithmetic& math, Approximation g,
            std::int64_t index, ByPart<std::vector<Approximation>>& floats) {
  const auto scaled = [&](double factor, Approximation x) {
    return math.multiply(math.rounded(factor), x);
  };
  const auto over_root = [&](Approximation x, Approximation squares) {
    return math.divide(x, math.add(math.root(squares), math.rounded(problem.options.eps)));
  };
  Approximation change;
  if (problem.op == KeyedOp::sgd) {
    change = scaled(problem.scalar(Part::lr), g);
  } else if (problem.op == KeyedOp::adagrad) {
    Approximation& state = floats[Part::v][index];
    state = math.add(state, math.multiply(g, g));
    change = scaled(problem.scalar(Part::lr), over_root(g, state));
  } else {
    const auto [beta1, beta2] = problem.options.betas;
    Approximation& m = floats[Part::m][index];
    Approximation& v = floats[Part::v][index];
    m = math.add(scaled(beta1, m), scaled(1 - beta1, g));
    v = math.add(scaled(beta2, v), math.multiply(scaled(1 - beta2, g), g));
    change = math.multiply(math.step_size(problem), over_root(m, v));
  }
  Approximation& weight = floats[Part::table][index];
  weight = math.add(weight, {-change.value, change.error});
}

/// Rounding keeps order, so the rounded ends bound the rounded result.
bool allows(Approximation expected, DType dtype, double found) {
  if (expected.error == 0 || !std::isfinite(expected.value)) {
    return same_bits(found, round_to(dtype, expected.value));
  }
  return std::isfinite(expected.error) &&
         found >= round_to(dtype, expected.value - expected.error) &&
         found <= round_to(dtype, expected.value + expected.error);
}

std::ostream& operator<<(std::ostream& text, Approximation estimate) {
  return text << estimate.value << " within " << estimate.error;
}

template <class Found, class Expected, class Agree>
std::string first_difference(Part part, const Found& found, const Expected& expected, Agree agree) {
  const auto [got, wanted] = std::ranges::mismatch(found, expected, agree);
  if (got == found.end() && wanted == expected.end()) return {};
  std::ostringstream text;
  text.precision(17);
  text << name_of(part) << '[' << got - found.begin() << "] is ";
  if (got == found.end() || wanted == expected.end()) return text.str() + "on one side only. ";
  text << *got << ", not " << *wanted << ". ";
  return text.str();
}

}  // namespace

KeyedExpectation expectation_of(const KeyedProblem& problem, const KeyedExpectation* before) {
  const std::vector<Group> groups = groups_of(problem);
  KeyedExpectation expected = {{}, integers_of(groups, problem.keys.size())};
  if (problem.op == KeyedOp::unique) return expected;

  const Part target = is_optimizer(problem.op) ? Part::table : Part::sums;
  const Arithmetic math(problem.dtypes[Part::rows] == DType::f64 &&
                        problem.dtypes[target] == DType::f64);
  for (const Part part : {Part::table, Part::m, Part::v}) {
    for (const double value : problem.floats[part]) expected.floats[part].push_back({value});
  }
  if (before != nullptr) expected.floats = before->floats;
  if (target == Part::sums) {
    expected.floats[target].assign(element_count(problem.shape_of(target)),
                                   {problem.op == KeyedOp::dedup_sum ? kNan : 0});
  }
  for (std::int64_t number = 0; number < std::ssize(groups); ++number) {
    const std::int64_t row = problem.op == KeyedOp::dedup_sum ? number : groups[number].key;
    for (std::int64_t column = 0; column < problem.width; ++column) {
      const Approximation sum = math.sum(problem, groups[number], column);
      const std::int64_t index = (row * problem.width) + column;
      if (target == Part::sums) {
        expected.floats[target].at(index) = sum;
      } else {
        update(problem, math, sum, index, expected.floats);
      }
    }
  }
  return expected;
}

std::string compare(const KeyedProblem& problem, const KeyedResults& results,
                    const KeyedExpectation& expected) {
  std::string text;
  for (const Part part : kParts) {
    const std::optional<DType> dtype = problem.dtypes[part];
    if (!dtype || is_input(part)) continue;
    const auto agree = [&](double found, Approximation wanted) {
      return allows(wanted, *dtype, found);
    };
    text +=
        first_difference(part, results.integers[part], expected.integers[part], std::equal_to());
    text += first_difference(part, results.floats[part], expected.floats[part], agree);
  }
  return text;
}

std::string compare_bits(const KeyedResults& results, const KeyedResults& expected) {
  std::string text;
  for (const Part part : kParts) {
    text +=
        first_difference(part, results.integers[part], expected.integers[part], std::equal_to());
    text += first_difference(part, results.floats[part], expected.floats[part],
                             [](double a, double b) { return same_bits(a, b); });
  }
  return text;
}

}  // namespace rowjit::test
