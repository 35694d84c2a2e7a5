// An op is a list of arguments and a formula. This is all that the rest of the library knows of
// one.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/dtypes.hpp"
#include "ir/builder.hpp"

namespace rowjit::ir {

enum class Use : std::uint8_t {
  kInput,
  kOptionalInput,
  kOutput,
  kUpdate,  ///< Read, and written in place.
};

/// The dtypes that an operand may have. The wide dtype is f32, or f64 beside f64 data.
enum class Precision : std::uint8_t {
  kAny,  ///< Any float.
  kDataOrWide,
  kWide,
  kKey,       ///< Any integer.
  kLikeKeys,  ///< The returned_key_dtype of the keys.
  kIndex,     ///< i64.
  kNumber,    ///< Any float or integer.
  kData,
  kBoolean,
  kReal,            ///< Any float, usually that of the data, or any integer.
  kCast,            ///< Parameter::cast_to.
  kSingleOrDouble,  ///< f32 or f64, whatever the data's, and on any device.
};

/// How a tensor's shape follows from the data's, beyond what its axes say.
enum class Shape : std::uint8_t {
  kPlain,
  kBroadcast,  ///< Axes may have size 1, and leading ones may be left off.
  kReduced,    ///< One element, or one for each row: see Role::kReduction.
  kChannels,   ///< [C]
  kGroups,     ///< [N, groups]
  kRanks,      ///< The data's, with k columns.
  kOffsets,    ///< [bags + 1]. If it is given, the rows of keys are for each bag.
  kRowwise,    ///< A table's, or without the columns: see Role::kRowwise.
};

/// A tensor that an op takes.
struct Parameter {
  std::string_view name;
  Use use;
  AxisSet axes;
  Precision precision;
  std::string_view expects = {};  ///< If it is blamed: the words before any limit.
  Shape shape = Shape::kPlain;
  /// An input that broadcasts, or -1. This output has its shape, and is summed to that.
  int gradient_of = -1;
  DType cast_to = DType::f32;

  [[nodiscard]] bool is_written() const { return use == Use::kOutput || use == Use::kUpdate; }
  [[nodiscard]] bool is_required() const { return use == Use::kInput || use == Use::kUpdate; }
  /// Such values are read as f64, and leave the precision of the call alone.
  [[nodiscard]] bool holds_settings() const {
    return axes == 0 || precision == Precision::kNumber || precision == Precision::kSingleOrDouble;
  }
  [[nodiscard]] bool holds_integers() const {
    return precision == Precision::kKey || precision == Precision::kLikeKeys ||
           precision == Precision::kIndex || (precision == Precision::kCast && is_integer(cast_to));
  }
};

enum class OptionKind : std::uint8_t {
  kNumber,   ///< It must fit the precision of the call, unless the op orders.
  kInteger,  ///< An i64.
  kFlag,     ///< 0 or 1.
  kChoice,   ///< The number of one of its words. The first is the default.
};

/// What an option means for the shapes of a call.
enum class Role : std::uint8_t {
  kNone,
  kRanks,    ///< How many ranks a row has. Without such an option or Op::fixed_ranks, there is one.
  kGroups,   ///< How many groups the channels are split into.
  kEntries,  ///< How many rows the tables have.
  kQueries,  ///< If this flag is set, the data's axis -2 is kPerQuery.
  kReduction,  ///< With the last word of this choice, Shape::kReduced is one for each row.
  /// No call gives this flag. It is set if the tensor of Shape::kRowwise has one axis.
  kRowwise,
};

inline constexpr double kNoDefault = std::numeric_limits<double>::quiet_NaN();

/// A value that is given with each call. It must be in [min, below). If the op has a tensor of the
/// same name, a call may give that instead.
struct Option {
  std::string_view name;
  double usual = kNoDefault;
  double min = -kInfinity;
  double below = kInfinity;
  OptionKind kind = OptionKind::kNumber;
  bool required = false;
  /// It is *set* if it does not have its usual value. Whether it is, or which word a choice has,
  /// is then part of a kernel's key, and the formula may ask.
  bool in_key = false;
  bool fixed = false;    ///< A prepared call, or one under a C descriptor, may not change that.
  bool per_row = false;  ///< Its tensor has a value for each row, and not just one.
  bool whole = false;    ///< Though a kNumber, it may have no fraction.
  Role role = Role::kNone;
  std::string_view words = {};    ///< Of a choice, with blanks between.
  std::string_view expects = {};  ///< As in a Parameter, for the tensor of the same name.
  int position = 0;               ///< How many tensors come before it in the op's table.

  /// 0 unless it is set. Then 1, or for a choice the number of its word.
  [[nodiscard]] int state(double value) const {
    if (value == usual || std::isnan(value)) return 0;
    return kind == OptionKind::kChoice ? static_cast<int>(value) : 1;
  }
  [[nodiscard]] std::string_view word(int number) const;
  /// Whether it follows from a tensor's shape. Only a descriptor names it.
  [[nodiscard]] bool is_implied() const { return role == Role::kRowwise; }
};

/// Option::state of each option that is in the key, and 0 for the others.
struct OptionStates {
  static constexpr int kBits = 3, kMask = (1 << kBits) - 1;

  int operator[](int option) const { return static_cast<int>(bits >> kBits * option) & kMask; }
  void set(int option, int state) { bits ^= ((*this)[option] ^ state) << kBits * option; }
  friend bool operator==(OptionStates, OptionStates) = default;

  std::uint32_t bits = 0;
};

/// All of a call that its Program depends on.
struct Signature {
  /// The dtype of a parameter, or nothing where it is left out.
  std::optional<DType>& operator[](std::size_t parameter) { return dtypes[parameter]; }
  const std::optional<DType>& operator[](std::size_t parameter) const { return dtypes[parameter]; }
  friend bool operator==(const Signature&, const Signature&) = default;

  std::array<std::optional<DType>, kMaxOperands> dtypes = {};
  OptionStates options = {};
};

/// What a call gives, in the order of the op's parameters and of its options.
struct Arguments {
  std::array<const Tensor*, kMaxOperands> tensors;  ///< Those left out are not defined().
  std::array<double, kMaxScalars> scalars;          ///< NaN where an option is left out.
  std::array<std::int64_t, kMaxScalars> integers;   ///< The same exactly, for OptionKind::kInteger.
  int axis;
};

/// Which axes of the data are the columns, and which axes of program.hpp the Program has.
enum class Reduces : std::uint8_t {
  kTrailingAxes,  ///< From `axis` to the last.
  kOneAxis,       ///< `axis`.
  kToRanks,       ///< `axis`, and outputs have ranks in its place.
  kInOrder,       ///< `axis`, in a Program that orders.
  kByGroup,       ///< Those after [N, C], where C is split into groups of channels.
  kByKey,
};

class Formula;
struct UserOp;

struct Op {
  std::string_view name;
  std::span<const Parameter> parameters = {};  ///< Inputs, then outputs.
  std::span<const Option> options = {};
  int data = 0;  ///< The parameter that sets the shape and the dtype of the call.
  Reduces reduces = Reduces::kTrailingAxes;
  void (*formula)(Formula&) = nullptr;
  bool flush_subnormals = false;
  bool sums_rows = false;         ///< For each column, even if no output is per column.
  bool has_steps = false;         ///< It has no Program of its own: see ir/user/steps.hpp.
  std::int64_t fixed_ranks = -1;  ///< How many ranks a row has, if the formula gives a number.
  const UserOp* user = nullptr;   ///< If a user defined it: then that stands in for the formula.

  [[nodiscard]] bool is_keyed() const { return reduces == Reduces::kByKey; }
  [[nodiscard]] bool ranks() const { return reduces == Reduces::kToRanks; }
  [[nodiscard]] bool orders() const { return reduces == Reduces::kInOrder; }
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
  // These four give -1 if there is none.
  [[nodiscard]] int parameter_named(std::string_view word) const {
    return index_of(parameters, word, &Parameter::name);
  }
  [[nodiscard]] int option_named(std::string_view word) const {
    return index_of(options, word, &Option::name);
  }
  [[nodiscard]] int option_for(Role role) const { return index_of(options, role, &Option::role); }
  [[nodiscard]] int parameter_with(Shape shape) const {
    return index_of(parameters, shape, &Parameter::shape);
  }
  /// Those of a parameter, with Shape::kReduced and kRowwise settled. `in_bags` is for a call that
  /// has offsets.
  [[nodiscard]] AxisSet axes_of(int parameter, OptionStates states, bool in_bags = false) const;
  [[nodiscard]] bool has_queries(OptionStates states) const {
    const int flag = option_for(Role::kQueries);
    return flag >= 0 && states[flag] != 0;
  }

  /// Calls on_parameter(index) and on_option(index) in the order of the op's table.
  template <class OnParameter, class OnOption>
  void for_each_argument(OnParameter on_parameter, OnOption on_option) const {
    for (int parameter = 0, option = 0; parameter <= std::ssize(parameters); ++parameter) {
      while (option < std::ssize(options) && options[option].position <= parameter)
        on_option(option++);
      if (parameter < std::ssize(parameters)) on_parameter(parameter);
    }
  }
};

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
  /// From the tensor of that name, if the call gives one.
  Value option(std::string_view name);
  /// An option as an exact integer, for an op on keys.
  Value integer(std::string_view name);
  // These two are for an option that is in the key.
  [[nodiscard]] bool is_set(std::string_view name) const {
    return states_[op_.option_named(name)] != 0;
  }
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
  Value bags(std::string_view offsets) { return on(offsets, Opcode::kBags, {}); }
  void check(std::string_view name, Value holds, Value value) {
    on(name, Opcode::kCheck, {holds, value});
  }
  Value gather(std::string_view name, Value index) { return on(name, Opcode::kGather, {index}); }
  void scatter(std::string_view name, Value index, Value value) {
    on(name, Opcode::kScatter, {index, value});
  }
  void clear(std::string_view name) { on(name, Opcode::kClear, {}); }

 private:
  friend Program build_program(const Op& op, const Signature& signature);
  Formula(const Op& op, OptionStates states, Interface interface)
      : op_(op), states_(states), builder_(std::move(interface)) {}

  Value on(std::string_view name, Opcode opcode, std::initializer_list<Value> arguments) {
    return builder_.make({.opcode = opcode, .index = find(name)}, arguments);
  }

  const Op& op_;
  OptionStates states_;
  Builder builder_;
};

/// The verified Program of a call. Its operands are the parameters that are given, in order.
Program build_program(const Op& op, const Signature& signature);

}  // namespace rowjit::ir
