#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/cases/op_cases.hpp"

namespace rowjit::cases {

/// What an operand has an element for.
enum class Span : std::uint8_t {
  element,  ///< Of the data, unless the operand broadcasts.
  row,      ///< Or a few for each row, if the op ranks.
  column,   ///< Or channel.
  call,
  key,    ///< A row or an element for each distinct key.
  entry,  ///< A row for each key that there could be.
};

struct Operand {
  std::string_view name;
  Span span = Span::element;
  bool is_output = false;
  bool is_updated = false;  ///< It is read, and written in place. It is not `is_output`.
  bool is_optional = false;
  bool is_option = false;  ///< It holds the one value of the option of its name.
  DType dtype = DType::f32;
  Dims shape = {};
  // An input has one of these, in row-major order.
  Values values = {};
  Integers integers = {};
  /// For an operand that is updated: how far earlier steps may have taken it from `values`.
  Values errors = {};

  [[nodiscard]] bool is_written() const { return is_output || is_updated; }
};

/// The operands that a case gives, in the order of the op's table, without their values.
std::vector<Operand> operands_of(const Case& form);

/// A call as plain values, with no say in where they lie in memory.
class Problem {
 public:
  explicit Problem(const Case& form);
  /// For tests, with Data::varied.
  Problem(std::string_view name, const Dims& shape, DType dtype = DType::f32,
          const Options& given = {});

  /// Sets an input, rounded to its dtype; shorter `values` are repeated. For a backward op, setting
  /// the forward op's input also sets what that would have saved.
  Problem& set(std::string_view name, const Values& values);
  /// Overwrites the start of one row of an input of rank 2, as `set` would.
  Problem& set_row(std::string_view name, std::int64_t row, const Values& values);
  Problem& set_option(std::string_view name, const OptionValue& value);
  /// Forgets all options but these, and those that have no default.
  Problem& set_options(const Options& given);
  /// Rounds what an input holds. This also makes a tensor of an option that can be one.
  Problem& retype(std::string_view name, DType dtype);
  /// An input keeps its first values, or repeats them.
  Problem& reshape(std::string_view name, const Dims& shape);
  /// Leaves out those that the op has.
  Problem& drop(std::initializer_list<std::string_view> names);
  Problem& drop(std::string_view name) { return drop({name}); }
  Problem& drop_outputs_but(std::string_view name);
  /// Puts NaNs, infinities and large numbers at masked places and in ignored rows.
  Problem& spoil();
  /// A part of the first axis, which must be a row axis.
  [[nodiscard]] Problem slice(std::int64_t first, std::int64_t count) const;

  [[nodiscard]] std::string_view op() const { return cases_->name; }
  [[nodiscard]] const ir::Op& table() const { return *table_; }
  [[nodiscard]] bool is_keyed() const { return table_->reduces == ir::Reduces::kByKey; }
  [[nodiscard]] Data kind_of_data() const { return kind_; }
  [[nodiscard]] bool has(std::string_view name) const;
  /// These throw if the operand is left out.
  [[nodiscard]] const Operand& at(std::string_view name) const;
  Operand& at(std::string_view name);
  [[nodiscard]] DType dtype(std::string_view name) const { return at(name).dtype; }
  [[nodiscard]] const Dims& shape(std::string_view name) const { return at(name).shape; }
  /// These are empty if it is.
  [[nodiscard]] const Values& input(std::string_view name) const;
  [[nodiscard]] const Integers& integers(std::string_view name) const;
  /// The input that sets the shape and the dtype of the call.
  [[nodiscard]] const Operand& data() const { return at(table_->parameters[table_->data].name); }
  [[nodiscard]] const Dims& shape() const { return data().shape; }
  /// The data, or the forward op's input if the data is derived from that.
  [[nodiscard]] const Operand& source() const { return source_ ? *source_ : data(); }
  /// An option as the op will see it: with its default, and rounded if a tensor holds it.
  [[nodiscard]] double number(std::string_view name) const;

  /// For an op that groups keys, these are the keys and the width.
  [[nodiscard]] std::int64_t rows() const { return outer_ * inner_; }
  [[nodiscard]] std::int64_t cols() const { return cols_; }
  [[nodiscard]] std::int64_t entries() const { return entries_; }
  [[nodiscard]] int axis() const { return axis_; }
  /// Where an element is in row-major order, if rows have `length` elements.
  [[nodiscard]] std::int64_t place(std::int64_t row, std::int64_t col, std::int64_t length) const {
    return inner_ == 1 ? (row * length) + col
                       : (((row / inner_ * length) + col) * inner_) + (row % inner_);
  }
  [[nodiscard]] std::int64_t place(std::int64_t row, std::int64_t col) const {
    return place(row, col, cols_);
  }
  /// From one column's place to the next.
  [[nodiscard]] std::int64_t column_step() const { return inner_; }
  /// Of values that have the data's shape. Empty if they are.
  [[nodiscard]] Values row_of(const Values& all, std::int64_t row) const;

  // For an op that groups keys.
  [[nodiscard]] std::string_view keys_name() const;
  [[nodiscard]] const Integers& keys() const { return integers(keys_name()); }
  Integers& keys() { return at(keys_name()).integers; }
  /// Makes `entries` the bound of the keys, for the ops that take it from no table.
  Problem& set_bound() {
    return set_option("key_bound", entries_).set_option("segments", entries_);
  }
  /// Gives the keys, and all that has a part for each of them, another shape of as many elements.
  Problem& reshape_keys(const Dims& shape);

  [[nodiscard]] std::string describe() const;

  Options options;
  std::vector<Operand> operands;

 private:
  [[nodiscard]] const Operand* find(std::string_view name) const;

  const OpCases* cases_;
  const ir::Op* table_;
  Data kind_;
  std::optional<Operand> source_;
  int axis_ = 0;
  std::int64_t outer_ = 1;
  std::int64_t cols_ = 1;
  std::int64_t inner_ = 1;
  std::int64_t entries_ = 0;
};

/// The bytes of the operands, each read or written once, and both if it is updated. Of a table that
/// is updated, and of what there is for each distinct key, only the rows in use count.
std::int64_t bytes_moved(const Problem& problem);

}  // namespace rowjit::cases
