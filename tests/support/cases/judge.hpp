// Compares results with an op's reference, and with each other.
#pragma once

#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "tests/support/cases/operands.hpp"

namespace rowjit::cases {

/// A value and its bound. A bound is a few roundoffs of the terms that went into a result, not of
/// the result itself, which may have lost them to cancellation. No bound grows with the length of a
/// row. A value with no bound must be met exactly: a masked place is 0, not nearly 0.
struct Estimate {
  double value = 0;
  /// The error allowed before the store rounds, as a multiple of the unit roundoff (2^-24 in f32).
  double roundoffs = 0;
  double lost = 0;  ///< By `value`, as a total of add_term. So it is as good as one rounding.
};

using Estimates = std::vector<Estimate>;
using Row = std::span<const double>;

/// The roundoffs of a sum done in lanes and chunks, and the few operations around it: 9.5e-7 in
/// f32.
inline constexpr double kReduction = 16;
inline constexpr double kSmallestNormal = 0x1p-126;

/// Keeps the bound of an infinite result finite.
inline double magnitude(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

inline Estimate operator+(const Estimate& a, const Estimate& b) {
  return {a.value + b.value, a.roundoffs + b.roundoffs + magnitude(a.value + b.value)};
}

/// The factor may itself have been rounded.
inline Estimate operator*(const Estimate& a, double factor) {
  return {a.value * factor, (a.roundoffs + (2 * magnitude(a.value))) * std::abs(factor)};
}

inline void add_term(Estimate& total, const Estimate& term) {
  const double rough = total.value + term.value, part = rough - total.value;
  const double lost = total.lost + ((total.value - (rough - part)) + (term.value - part));
  total.value = std::isfinite(lost) ? rough + lost : rough;
  total.lost = std::isfinite(lost) ? lost - (total.value - rough) : 0;
  total.roundoffs += term.roundoffs + (kReduction * magnitude(term.value));
}

/// A value, and how far the roundings of a correct kernel can have taken its own from it. With no
/// error, even the sign of a zero must match.
struct Approximation {
  double value = 0;
  double error = 0;
};

struct Verdict {
  /// Describes the first result that is out of bounds. Empty if there is none.
  std::string difference;
  /// The largest error, relative to the result or to the terms that made it, whichever is larger.
  /// Infinite for a wrong integer or a stray NaN. This is for reports, and for other libraries.
  double error = 0;
};

/// What a reference gives its results to. It passes over the outputs that a problem leaves out.
///
/// A result is right if it is the rounding, to its dtype, of some value within the bound. So a
/// 16-bit result has no slack for a second rounding, while a tie may go either way, as on Bochs.
class Judge {
 public:
  Judge(const Problem& problem, const Results& results);

  /// For an op that flushes subnormals. In others only the last few operations may underflow.
  void allow_flushing() { underflow_ = kSmallestNormal; }
  [[nodiscard]] double roundoff() const { return roundoff_; }
  [[nodiscard]] const Results& results() const { return results_; }

  /// What an output has for one row, or all of it if it has no rows.
  void expect(std::string_view name, const Estimates& estimates, std::int64_t row = 0);
  void expect_within(std::string_view name, std::span<const Approximation> values,
                     std::int64_t row);
  /// Of the statistics of a row with an infinity or a NaN, all that is promised is "not finite".
  void expect_statistic(std::string_view name, Estimate estimate, std::int64_t row);
  void expect_integers(std::string_view name, const Integers& expected);

  /// Also finds fault with an output of which the reference has passed over any part.
  Verdict verdict();

 private:
  struct Output {
    const Operand* operand;
    const Values* actual;
    std::size_t judged = 0;
  };

  Output* start(std::string_view name, std::size_t count);
  void compare(const Output& output, std::int64_t index, double value, double tolerance);
  void fail(const Output& output, std::int64_t index, double value, double tolerance);

  const Problem& problem_;
  const Results& results_;
  double roundoff_;
  double underflow_ = 2 * 0x1p-149;
  std::vector<Output> outputs_;
  Verdict verdict_;
};

Verdict verdict_of(const Problem& problem, const Results& results);

// Each describes the first difference, and gives an empty string if there is none.
std::string compare_with_formula(const Problem& problem, const Results& results);
std::string compare_bits(const Values& actual, const Values& expected);
/// `expected` may have more outputs.
std::string compare_bits(const Results& actual, const Results& expected);
/// For numbers worked out elsewhere. The tolerance is relative to max(1, |expected|), and shorter
/// `expected` values are repeated.
std::string compare_near(const Values& actual, const Values& expected, double tolerance);

}  // namespace rowjit::cases
