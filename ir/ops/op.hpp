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

enum class Use : std::uint8_t {
  kInput,
  kOptionalInput,
  kOutput,
  kUpdate,   ///< Read, and written in place.
  kInteger,  ///< An optional i64 that is given by value, and not in a tensor.
  kFlag,     ///< Likewise, but all that counts is whether it is given.
};

/// The dtypes that an operand may have. The wide dtype is f32, or f64 beside f64 data.
enum class Precision : std::uint8_t {
  kAny,  ///< Any float.
  kDataOrWide,
  kWide,
  kKey,  ///< i32 or i64.
  kLikeKeys,
  kIndex,   ///< i64.
  kNumber,  ///< Any float or integer.
};

struct Parameter {
  std::string_view name;
  Use use;
  AxisSet axes;
  Precision precision;
  std::string_view expects = {};  ///< If a `require` blames it: the words before the limit.

  [[nodiscard]] bool is_written() const { return use == Use::kOutput || use == Use::kUpdate; }
  [[nodiscard]] bool is_required() const { return use == Use::kInput || use == Use::kUpdate; }
  [[nodiscard]] bool is_by_value() const { return use == Use::kInteger || use == Use::kFlag; }
};

/// A number given with each call. It must be in [min, below), and fit the precision of the call.
/// A parameter of the same name takes its place where that is given.
struct Option {
  std::string_view name;
  double usual;  ///< NaN if it must be given.
  double min;
  double below = kInfinity;
};

/// The dtype of each of an op's parameters, or nothing where it is left out.
using Signature = std::array<std::optional<DType>, kMaxOperands>;

/// What `axis` selects: all axes from it to the last, or itself alone. An op that reduces by key
/// has no `axis`, and has all four axes of program.hpp; the others have the first two.
enum class Reduces : std::uint8_t { kTrailingAxes, kOneAxis, kByKey };

class Formula;

struct Op {
  std::string_view name;
  std::span<const Parameter> parameters;  ///< Inputs, then outputs.
  std::span<const Option> options;
  int data;  ///< The parameter that sets the shape and the dtype of the call.
  Reduces reduces;
  void (*formula)(Formula&);
  bool flush_subnormals = false;

  [[nodiscard]] bool is_keyed() const { return reduces == Reduces::kByKey; }
};

/// What a formula is written against.
class Formula {
 public:
  [[nodiscard]] bool has(std::string_view name) const { return find(name) >= 0; }
  /// An integer if the tensor holds those, and otherwise a float.
  Value input(std::string_view name);
  Value input_or(std::string_view name, double otherwise) {
    return has(name) ? input(name) : otherwise;
  }
  Value option(std::string_view name);
  Value row_length() { return builder_.count(kPerColumn); }
  /// Does nothing if the call leaves that output out.
  void output(std::string_view name, Value value);
  /// For an integer. `padding` is for the positions after the last group.
  void output(std::string_view name, Value value, Value padding);

  /// The number of rows in the tables.
  Value entries() { return builder_.make({.opcode = Opcode::kExtent, .axes = kPerEntry}); }
  void require(std::string_view name, Value holds, Value limit) {
    on(name, Opcode::kRequire, {holds, limit});
  }
  Value gather(std::string_view name, Value index) { return on(name, Opcode::kGather, {index}); }
  void scatter(std::string_view name, Value index, Value value) {
    on(name, Opcode::kScatter, {index, value});
  }
  void clear(std::string_view name) { on(name, Opcode::kClear, {}); }

 private:
  friend Program build_program(const Op& op, const Signature& signature);
  explicit Formula(Interface interface) : builder_(std::move(interface)) {}
  [[nodiscard]] int find(std::string_view name) const;
  Value on(std::string_view name, Opcode opcode, std::initializer_list<Value> arguments) {
    return builder_.make({.opcode = opcode, .index = find(name)}, arguments);
  }

  Builder builder_;
};

/// The verified Program of a call. Its operands are the parameters that are given, in order.
Program build_program(const Op& op, const Signature& signature);

extern const Op kLayerNorm, kLayerNormBackward, kRmsNorm, kRmsNormBackward;
extern const Op kSoftmax, kSoftmaxBackward, kLogSoftmax, kLogSoftmaxBackward;
extern const Op kUnique, kSegmentSum, kDedupSum, kSparseSgd, kSparseAdagrad, kSparseAdam;

std::span<const Op* const> all_ops();

}  // namespace rowjit::ir
