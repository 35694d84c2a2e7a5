// Builds a Program from formulas that read as mathematics.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "ir/program.hpp"

namespace rowjit::ir {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Builder;

/// A node of a Builder, or a literal, which becomes a constant when it meets one.
struct Value {
  Value(double number) : literal(number) {}
  Value(Builder& owner, NodeId node) : builder(&owner), id(node) {}

  Builder* builder = nullptr;
  NodeId id = kNoNode;
  double literal = 0;
};

/// Folds constants and shares equal nodes. No rewrite changes a bit of any result, so `x + 0`
/// stays: it turns -0 into +0. Nor does one change the axes that a value varies over, which give
/// an output its shape and a sum its terms.
class Builder {
 public:
  explicit Builder(Interface interface);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Declares an operand, and gives its index.
  int declare(Operand operand);

  Value load(int operand) { return make({.opcode = Opcode::kLoad, .index = operand}); }
  Value scalar(int index) { return make({.opcode = Opcode::kScalar, .index = index}); }
  Value count(AxisSet axes) { return make({.opcode = Opcode::kCount, .axes = axes}); }
  void store(int operand, Value value);

  /// Adds any node, or finds one that has the same value.
  Value make(Node node);
  /// The same, on these arguments. A literal becomes an integer where the opcode takes one.
  Value make(Node node, std::initializer_list<Value> arguments);
  NodeId id_of(Value value);

  [[nodiscard]] const Program& program() const { return program_; }
  /// The Program, not yet verified. Nothing more may be built.
  Program release() { return std::move(program_); }

 private:
  NodeId simplify(const Node& node);
  NodeId intern(const Node& node);

  Program program_;
  std::array<NodeId, 128> buckets_ = {};  // The newest node with each hash.
  std::vector<NodeId> older_;             // For each node, the one before it in its bucket.
};

/// A node of the builder that the arguments belong to. At least one must not be a literal.
/// Comparisons also take integers.
Value apply(Opcode opcode, std::initializer_list<Value> arguments, AxisSet axes = 0);

inline Value operator-(Value a) { return apply(Opcode::kNeg, {a}); }
inline Value operator+(Value a, Value b) { return apply(Opcode::kAdd, {a, b}); }
inline Value operator-(Value a, Value b) { return apply(Opcode::kSub, {a, b}); }
inline Value operator*(Value a, Value b) { return apply(Opcode::kMul, {a, b}); }
inline Value operator/(Value a, Value b) { return apply(Opcode::kDiv, {a, b}); }
inline Value operator<(Value a, Value b) { return apply(Opcode::kLess, {a, b}); }
inline Value operator>(Value a, Value b) { return b < a; }
inline Value operator<=(Value a, Value b) { return apply(Opcode::kLessEqual, {a, b}); }
inline Value operator>=(Value a, Value b) { return b <= a; }
inline Value operator==(Value a, Value b) { return apply(Opcode::kEqual, {a, b}); }
inline Value operator&(Value a, Value b) { return apply(Opcode::kAnd, {a, b}); }
inline Value operator|(Value a, Value b) { return apply(Opcode::kOr, {a, b}); }
inline Value operator!(Value a) { return apply(Opcode::kNot, {a}); }
inline Value abs(Value a) { return apply(Opcode::kAbs, {a}); }
inline Value sqrt(Value a) { return apply(Opcode::kSqrt, {a}); }
inline Value exp(Value a) { return apply(Opcode::kExp, {a}); }
inline Value log(Value a) { return apply(Opcode::kLog, {a}); }
inline Value maximum(Value a, Value b) { return apply(Opcode::kMaximum, {a, b}); }
inline Value fma(Value a, Value b, Value c) { return apply(Opcode::kFma, {a, b, c}); }
inline Value select(Value condition, Value a, Value b) {
  return apply(Opcode::kSelect, {condition, a, b});
}

/// To the nearest value of a float dtype.
Value rounded(Value x, DType dtype);
inline Value before(Value position) { return apply(Opcode::kBefore, {position}); }
inline Value at(Value position) { return apply(Opcode::kAt, {position}); }

/// As the axes of a reduction: all column axes.
inline constexpr AxisSet kAlongRow = 0;

inline Value sum(Value x, AxisSet axes = kAlongRow) { return apply(Opcode::kSum, {x}, axes); }
inline Value max(Value x, AxisSet axes = kAlongRow) { return apply(Opcode::kMax, {x}, axes); }
Value mean(Value x, AxisSet axes = kAlongRow);
Value sum_across_rows(Value x);

struct Moments {
  Value normalized, mean, rstd;
};
Moments moments(Value x, Value eps, AxisSet axes = kAlongRow);
/// The same about zero, so that rstd = 1 / sqrt(mean(x^2) + eps).
Moments raw_moments(Value x, Value eps, AxisSet axes = kAlongRow);

struct ExpSum {
  Value top, total;
};
ExpSum exp_sum(Value x, AxisSet axes = kAlongRow);

struct Ranked {
  Value values, indices;
};
/// Along kPerRank, the k largest of each row of x, or the k smallest.
Ranked top_k(Value x, Value k, bool largest = true);
inline Value argmax(Value x, AxisSet axes = kAlongRow) { return apply(Opcode::kArgmax, {x}, axes); }

// These are for a Program that orders: see ordering.hpp.
inline Value kth_largest(Value x, Value k) { return apply(Opcode::kKthLargest, {x, k}); }
inline Value mass_threshold(Value x, Value weight, Value share) {
  return apply(Opcode::kMassThreshold, {x, weight, share});
}
inline Value first_beyond(Value weight, Value share) {
  return apply(Opcode::kFirstBeyond, {weight, share});
}

struct Groups {
  Value all, key, members, first, inverse, distinct;
};
Groups group(Value keys, Value keep, Value bound, bool sorted = false);
inline Value segment_sum(const Groups& groups, Value x) {
  return apply(Opcode::kSegmentSum, {groups.all, x});
}
inline Value of_bag(Value bags, Value x) { return apply(Opcode::kOfBag, {bags, x}); }
inline Value count_in_bag(Value bags, Value holds) {
  return apply(Opcode::kCountInBag, {bags, holds});
}

}  // namespace rowjit::ir
