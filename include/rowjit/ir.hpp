// Ops of your own: write a formula, derive its gradient, and run both as fused kernels on any back
// end. docs/own_ops.md has the rules, the limits and the text format.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <rowjit/context.hpp>
#include <rowjit/prepared.hpp>
#include <rowjit/tensor.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rowjit {

namespace detail {
struct Draft;
struct IrAccess;
}  // namespace detail

/// A tensor has one value for each of these. For `call`, it has no axes. For `rank`, it has the k
/// values of `top_k` in the place of each row.
enum class Per : std::uint8_t { element, row, column, call, rank };

/// A float or a mask of a formula, or a number. Values broadcast against each other.
class Value {
 public:
  Value(double number) : number_(number) {}
  // Declared so that there is no move, and hence no empty Value. Likewise below.
  Value(const Value&) = default;
  Value& operator=(const Value&) = default;
  ~Value() = default;

 private:
  friend struct detail::IrAccess;
  std::shared_ptr<detail::Draft> draft_;
  int node_ = 0;
  double number_;
};

Value operator-(const Value& a);
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
inline Value& operator+=(Value& a, const Value& b) { return a = a + b; }
inline Value& operator-=(Value& a, const Value& b) { return a = a - b; }
inline Value& operator*=(Value& a, const Value& b) { return a = a * b; }
inline Value& operator/=(Value& a, const Value& b) { return a = a / b; }
Value abs(const Value& a);
Value sqrt(const Value& a);
Value exp(const Value& a);
Value log(const Value& a);
Value expm1(const Value& a);
Value log1p(const Value& a);
Value tanh(const Value& a);
Value sigmoid(const Value& a);
Value erf(const Value& a);
/// NaN if `a` is negative and `power` is a fraction.
Value pow(const Value& a, const Value& power);
Value floor(const Value& a);
/// A half goes to the even number.
Value round(const Value& a);
/// To f32, f16, bf16, i8, i32 or i64. To an integer it rounds as `round` does and saturates, and
/// NaN is 0. An output that is a cast has that dtype.
Value cast(const Value& a, DType dtype);
/// NaN if either is.
Value maximum(const Value& a, const Value& b);
inline Value minimum(const Value& a, const Value& b) { return -maximum(-a, -b); }
/// a * b + c, rounded once.
Value fma(const Value& a, const Value& b, const Value& c);

// Comparisons give masks.
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator==(const Value& a, const Value& b);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator!(const Value& a);
inline Value operator>(const Value& a, const Value& b) { return b < a; }
inline Value operator>=(const Value& a, const Value& b) { return b <= a; }
inline Value operator!=(const Value& a, const Value& b) { return !(a == b); }
/// `a` where the mask holds, and `b` elsewhere.
Value select(const Value& mask, const Value& a, const Value& b);

// Reductions along each row, or along the k results of `top_k` for a value that follows from those.
Value sum(const Value& x);
Value mean(const Value& x);
/// NaN if any element is.
Value max(const Value& x);
inline Value min(const Value& x) { return 0 - max(-x); }

struct Moments {
  Value normalized;  ///< (x - mean) * rstd, with no overflow or cancellation on the way.
  Value mean;
  Value rstd;  ///< 1 / sqrt(variance + eps)
};
Moments moments(const Value& x, const Value& eps);
/// The same about zero, so that rstd = 1 / sqrt(mean(x^2) + eps).
Moments raw_moments(const Value& x, const Value& eps);

struct ExpSum {
  Value top;    ///< The maximum, or 0 where that is -inf.
  Value total;  ///< sum(exp(x - top))
};
ExpSum exp_sum(const Value& x);

// A position is exact where it is compared, picked with or stored, and arithmetic makes it a float.
// In ranking, NaN is above infinity, and of equal elements the first comes first.
/// The position of each element of `x` in its row.
Value column_index(const Value& x);
/// The element at `position`, which is rounded down. One outside the row is
/// ErrorCode::invalid_data.
Value pick(const Value& x, const Value& position);
Value argmax(const Value& x);
/// `k` is from 1 to the row's length. Each row may have its own.
Value kth_largest(const Value& x, const Value& k);

struct TopK {
  Value values;   ///< The largest first.
  Value indices;  ///< Their positions.
};
/// `k` is an option or a number, and the same in all of a formula.
TopK top_k(const Value& x, const Value& k);

/// One sum for each column, or of a value for each row one in all.
Value sum_across_rows(const Value& x);

/// A finished op. It never changes, and any number of threads may use it. Programs with the same
/// text share their kernels.
class Program {
 public:
  /// Takes the text of this release or an earlier one. An Error names the line at fault.
  static Program parse(std::string_view text);

  Program(const Program&) = default;
  Program& operator=(const Program&) = default;
  ~Program() = default;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string text() const;

 private:
  friend struct detail::IrAccess;
  explicit Program(std::shared_ptr<const void> op) : op_(std::move(op)) {}

  std::shared_ptr<const void> op_;
};

struct ProgramTraits {
  /// Rows run along `axis` alone, as in softmax, and not from there to the last, as in the norms.
  bool one_axis = false;
  /// Values below the normal range of f32 are read and stored as zero, which is faster.
  bool flush_subnormals = false;
};

/// Collects a formula, on one thread at a time. A copy refers to the same formula. Names are made
/// of lower-case letters, digits and underscores.
class Builder {
 public:
  explicit Builder(std::string_view name, const ProgramTraits& traits = {});
  Builder(const Builder&) = default;
  Builder& operator=(const Builder&) = default;
  ~Builder() = default;

  /// A tensor of floats, or of integers that are read as floats. The first one that is per element
  /// sets the shape of a call.
  Value input(std::string_view name, Per per = Per::element);
  /// A boolean tensor.
  Value mask(std::string_view name, Per per = Per::element);
  /// A position for each row, in a tensor of any integer dtype.
  Value index(std::string_view name);
  /// A number that each call must give.
  Value option(std::string_view name);
  /// One that is `usual` unless the call gives it.
  Value option(std::string_view name, double usual);
  Value row_length();
  Value row_count();

  /// A tensor with the axes that `value` varies over: of i64 for positions, and else of any float
  /// dtype.
  void output(std::string_view name, const Value& value);
  /// The same, broadcast.
  void output(std::string_view name, const Value& value, Per per);

  /// Throws unless every back end can run the formula.
  [[nodiscard]] Program build() const;

 private:
  std::shared_ptr<detail::Draft> draft_;
};

/// Each field lists tensors of the forward program.
struct GradArgs {
  std::vector<std::string> of = {};   ///< Outputs that have a gradient. Empty: the first of floats.
  std::vector<std::string> wrt = {};  ///< Inputs that get one. Empty: all of floats.
  /// Outputs that the backward program reads, and so need not compute again.
  std::vector<std::string> saved = {};
};

/// The backward program. It takes the inputs and options of `forward`, the saved outputs, and `dy`
/// for each `y` in `of`. It gives `dx` for each `x` in `wrt`.
Program grad(const Program& forward, const GradArgs& args = {});

/// The argument struct of a Program, also for `prepare` and `workspace_bytes`.
struct ProgramArgs {
  Program program;
  /// Inputs and outputs. An output that is left out is not computed.
  std::map<std::string, Tensor> tensors = {};
  std::map<std::string, double> options = {};
  int axis = -1;
};

void run(const ProgramArgs& args, const Exec& exec = {});

}  // namespace rowjit
