// An op is a list of arguments and a formula. This is all that the rest of the library knows of
// one.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/builder.hpp"

namespace rowjit::ir {

enum class Use : std::uint8_t {
  kInput,
  kOptionalInput,
  kOutput,
  kUpdate,   ///< Read, and written in place.
  kInteger,  ///< An optional i64 that is given by value, and not in a tensor.
  kFlag,     ///< Likewise, but all that counts is whether it is given.
  kOption,   ///< A flag that the option of this name does not have its usual value.
  kChoice,   ///< One of the words in `expects`. For the first it is left out.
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
  kData,
  kBoolean,
};

/// How a tensor's shape follows from the data's, beyond what its axes say.
enum class Shape : std::uint8_t {
  kPlain,
  kBroadcast,  ///< Axes may have size 1, and leading ones may be left off.
  kReduced,    ///< One element, but one for each row if the op's choice is its last word.
  kChannels,   ///< [C]
  kGroups,     ///< [N, groups]
  kRanks,      ///< The data's, with k columns.
};

struct Parameter {
  std::string_view name;
  Use use;
  AxisSet axes;
  Precision precision;
  std::string_view expects = {};  ///< If a `require` blames it: the words before the limit.
  Shape shape = Shape::kPlain;
  bool may_be_negative = false;  ///< For Use::kInteger.

  [[nodiscard]] bool is_written() const { return use == Use::kOutput || use == Use::kUpdate; }
  [[nodiscard]] bool is_required() const { return use == Use::kInput || use == Use::kUpdate; }
  [[nodiscard]] bool is_by_value() const { return use >= Use::kInteger; }
};

/// A number given with each call. It must be in [min, below), and fit the precision of the call.
/// A tensor of the same name takes its place where that is given.
struct Option {
  std::string_view name;
  double usual;  ///< NaN if it must be given.
  double min;
  double below = kInfinity;
  bool whole = false;
};

inline constexpr double kNoDefault = std::numeric_limits<double>::quiet_NaN();

/// The dtype of each of an op's parameters, or nothing where it is left out.
using Signature = std::array<std::optional<DType>, kMaxOperands>;

/// In a Signature, a choice of word number `word` >= 1 is held as this dtype.
constexpr DType dtype_of_choice(int word) { return static_cast<DType>(word - 1); }
std::vector<std::string_view> words_of(const Parameter& choice);
std::string_view word_of(const Parameter& choice, std::optional<DType> held);

/// Which axes of the data are the columns, and which axes of program.hpp the Program has.
enum class Reduces : std::uint8_t {
  kTrailingAxes,  ///< From `axis` to the last.
  kOneAxis,       ///< `axis`. If a flag of kPerQuery is given, the data's axis -2 is that.
  kToRanks,       ///< `axis`. The first option, if there is one, is k.
  kByGroup,       ///< Those after [N, C]. The first option splits C into groups of channels.
  kByKey,
};

class Formula;
struct UserOp;

struct Op {
  std::string_view name;
  std::span<const Parameter> parameters;  ///< Inputs, then outputs.
  std::span<const Option> options;
  int data;  ///< The parameter that sets the shape and the dtype of the call.
  Reduces reduces;
  void (*formula)(Formula&);
  bool flush_subnormals = false;
  bool sums_rows = false;        ///< For each column, even if no output is per column.
  const UserOp* user = nullptr;  ///< If a user defined it: then that stands in for the formula.

  [[nodiscard]] bool is_keyed() const { return reduces == Reduces::kByKey; }
  [[nodiscard]] bool ranks() const { return reduces == Reduces::kToRanks; }
  [[nodiscard]] bool has_axis() const { return reduces < Reduces::kByGroup; }
  /// The parameter with the keys. It must group some.
  [[nodiscard]] int keys() const {
    return static_cast<int>(std::ranges::find(parameters, Precision::kKey, &Parameter::precision) -
                            parameters.begin());
  }
  /// The parameter whose dtype decides those that another may have.
  [[nodiscard]] int deciding(const Parameter& other) const {
    return other.precision == Precision::kLikeKeys ? keys() : data;
  }
  /// Those of a parameter, with Shape::kReduced settled.
  [[nodiscard]] AxisSet axes_of(int parameter, const Signature& signature) const;
};

/// Whether it sums across the rows for each column.
bool sums_rows(const Program& program);

/// What a formula is written against.
class Formula {
 public:
  /// Its operand, or -1 if the call leaves it out.
  [[nodiscard]] int find(std::string_view name) const {
    return index_of(builder_.program().operands, name, &Operand::name);
  }
  [[nodiscard]] bool has(std::string_view name) const { return find(name) >= 0; }
  [[nodiscard]] DType dtype(std::string_view name) const {
    return builder_.program().operands[find(name)].dtype;
  }
  /// A bool if the tensor holds those, an integer if it holds keys, and otherwise a float.
  Value input(std::string_view name);
  Value input_or(std::string_view name, double otherwise) {
    return has(name) ? input(name) : otherwise;
  }
  Value option(std::string_view name);
  [[nodiscard]] std::string_view choice(std::string_view name) const;
  Value count(AxisSet axes) { return builder_.count(axes); }
  Value row_length() { return count(kPerColumn); }
  /// Does nothing if the call leaves that output out.
  void output(std::string_view name, Value value);
  /// `padding` is for the columns from the limit on, or the integers after the last group.
  void output(std::string_view name, Value value, Value padding);
  /// For arguments that do not go together.
  [[noreturn]] void refuse(std::string_view name, std::string_view fault) const;
  Builder& builder() { return builder_; }
  [[nodiscard]] const Op& op() const { return op_; }

  Value index(AxisSet axes) { return builder_.make({.opcode = Opcode::kIndex, .axes = axes}); }
  Value pick(std::string_view name, Value position) { return on(name, Opcode::kPick, {position}); }
  void limit(Value position) { builder_.make({.opcode = Opcode::kLimit}, {position}); }

  /// The number of rows in the tables.
  Value entries() { return builder_.make({.opcode = Opcode::kExtent, .axes = kPerEntry}); }
  void require(std::string_view name, Value holds, Value limit) {
    on(name, op_.is_keyed() ? Opcode::kRequire : Opcode::kExpect, {holds, limit});
  }
  Value gather(std::string_view name, Value index) { return on(name, Opcode::kGather, {index}); }
  void scatter(std::string_view name, Value index, Value value) {
    on(name, Opcode::kScatter, {index, value});
  }
  void clear(std::string_view name) { on(name, Opcode::kClear, {}); }

 private:
  friend Program build_program(const Op& op, const Signature& signature);
  Formula(const Op& op, Interface interface) : op_(op), builder_(std::move(interface)) {}

  Value on(std::string_view name, Opcode opcode, std::initializer_list<Value> arguments) {
    return builder_.make({.opcode = opcode, .index = find(name)}, arguments);
  }

  [[nodiscard]] const Parameter& parameter(std::string_view name) const;

  const Op& op_;
  Builder builder_;
};

/// The verified Program of a call. Its operands are the parameters that are given, in order.
Program build_program(const Op& op, const Signature& signature);

extern const Op kLayerNorm, kLayerNormBackward, kRmsNorm, kRmsNormBackward;
extern const Op kAddLayerNorm, kAddLayerNormBackward, kAddRmsNorm, kAddRmsNormBackward;
extern const Op kGroupNorm, kGroupNormBackward, kL2Normalize, kL2NormalizeBackward;
extern const Op kCrossEntropy, kCrossEntropyBackward, kInTopK, kTopK, kArgmax;
extern const Op kSoftmax, kSoftmaxBackward, kLogSoftmax, kLogSoftmaxBackward;
extern const Op kUnique, kSegmentSum, kDedupSum, kSparseSgd, kSparseAdagrad, kSparseAdam;

std::span<const Op* const> all_ops();

}  // namespace rowjit::ir
