// An op is a list of arguments and a formula. This is all that the rest of the library knows of
// one.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ir/builder.hpp"

namespace rowjit::ir {

/// The two axes of the ops' programs, and so the three shapes that their operands have.
inline constexpr AxisSet kPerRow = 1, kPerColumn = 2, kPerElement = kPerRow | kPerColumn;

enum class Use : std::uint8_t { kInput, kOptionalInput, kOutput };

/// The dtypes that an operand may have. The wide dtype is f32, or f64 beside f64 data.
enum class Precision : std::uint8_t { kAny, kDataOrWide, kWide };

struct Parameter {
  std::string_view name;
  Use use;
  AxisSet axes;
  Precision precision;
};

/// A number given with each call. It must be at least `min`, and fit the precision of the call.
struct Option {
  std::string_view name;
  double usual;
  double min;
};

/// The dtype of each of an op's parameters, or nothing where it is left out.
using Signature = std::array<std::optional<DType>, kMaxOperands>;

/// What `axis` selects: all axes from it to the last, or itself alone.
enum class Reduces : std::uint8_t { kTrailingAxes, kOneAxis };

class Formula;

struct Op {
  std::string_view name;
  std::span<const Parameter> parameters;  ///< Inputs, then outputs.
  std::span<const Option> options;
  int data;  ///< The parameter that sets the shape and the dtype of the call.
  Reduces reduces;
  void (*formula)(Formula&);
  bool flush_subnormals = false;
};

/// What a formula is written against.
class Formula {
 public:
  [[nodiscard]] bool has(std::string_view name) const { return find(name) >= 0; }
  Value input(std::string_view name) { return builder_.load(find(name)); }
  Value input_or(std::string_view name, double otherwise) {
    return has(name) ? input(name) : otherwise;
  }
  Value option(std::string_view name);
  Value row_length() { return builder_.count(kPerColumn); }
  /// Does nothing if the call leaves that output out.
  void output(std::string_view name, Value value);

 private:
  friend Program build_program(const Op& op, const Signature& signature);
  explicit Formula(Interface interface) : builder_(std::move(interface)) {}
  [[nodiscard]] int find(std::string_view name) const;

  Builder builder_;
};

/// The verified Program of a call. Its operands are the parameters that are given, in order.
Program build_program(const Op& op, const Signature& signature);

extern const Op kLayerNorm, kLayerNormBackward, kRmsNorm, kRmsNormBackward;
extern const Op kSoftmax, kSoftmaxBackward, kLogSoftmax, kLogSoftmaxBackward;

std::span<const Op* const> all_ops();

}  // namespace rowjit::ir
