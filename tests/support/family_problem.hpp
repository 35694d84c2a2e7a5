#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "tests/support/family_call.hpp"
#include "tests/support/floats.hpp"

namespace rowjit::test {

/// What an operand has an element for.
enum class Span : std::uint8_t { element, row, weight, call };

struct FamilyOperand {
  std::string_view name;
  Span span = Span::element;
  bool is_output = false;
  DType dtype = DType::f32;
  Dims shape = {};
  Values values = {};  ///< Of an input, even an integer or a boolean one.
};

/// A call as plain values, with no say in where they lie in memory.
class FamilyProblem {
 public:
  /// Every operand is given, with no broadcasting, and the inputs are random. Lengths and targets
  /// gather about the multiples of powers of two, where kernels change from one loop to the next.
  FamilyProblem(std::string_view name, const Dims& shape, DType dtype = DType::f32,
                const FamilyOptions& given = {}, std::uint64_t seed = 0);

  /// Sets an input, rounded to its dtype; shorter `values` are repeated. Setting the data of a
  /// backward norm also sets its statistics.
  FamilyProblem& set(std::string_view name, const Values& values);
  FamilyProblem& retype(std::string_view name, DType dtype);
  /// An input keeps its first values, or repeats them.
  FamilyProblem& reshape(std::string_view name, const Dims& shape);
  FamilyProblem& drop(std::initializer_list<std::string_view> names);
  /// Puts NaNs, infinities and large numbers at masked places and in ignored rows.
  FamilyProblem& spoil();
  /// A part of the first axis, which must be a row axis.
  [[nodiscard]] FamilyProblem slice(std::int64_t first, std::int64_t count) const;

  [[nodiscard]] bool is(std::string_view part) const { return op.find(part) != op.npos; }
  [[nodiscard]] bool has(std::string_view name) const;
  /// Throws if it is left out.
  [[nodiscard]] const FamilyOperand& at(std::string_view name) const;
  /// Empty if it is left out.
  [[nodiscard]] const Values& input(std::string_view name) const;
  /// The input that the op is about: x, sum, y or logits.
  [[nodiscard]] const FamilyOperand& data() const { return at(data_name_); }

  [[nodiscard]] std::int64_t rows() const { return outer_ * inner_; }
  [[nodiscard]] std::int64_t cols() const { return cols_; }
  /// Where an element is in the row-major order of the data.
  [[nodiscard]] std::int64_t place(std::int64_t row, std::int64_t col) const {
    return inner_ == 1 ? (row * cols_) + col
                       : (((row / inner_ * cols_) + col) * inner_) + (row % inner_);
  }
  [[nodiscard]] Values row_of(const Values& all, std::int64_t row) const;
  /// An input, broadcast to the shape of the data.
  [[nodiscard]] Values broadcast(std::string_view name) const;
  /// For each element, whether it is neither masked nor in an ignored row.
  [[nodiscard]] std::vector<char> kept() const;
  [[nodiscard]] std::string describe() const;

  std::string_view op;
  FamilyOptions options;
  std::vector<FamilyOperand> operands;

 private:
  FamilyOperand& edit(std::string_view name) { return const_cast<FamilyOperand&>(at(name)); }
  void add(std::string_view name, bool is_output, const Dims& shape, DType dtype);
  void fill_randomly(std::uint64_t seed);
  void update_statistics();

  std::string_view data_name_;
  int axis_ = 0;
  std::int64_t outer_ = 1;
  std::int64_t cols_ = 1;
  std::int64_t inner_ = 1;
};

}  // namespace rowjit::test
