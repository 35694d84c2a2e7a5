#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tests/support/call.hpp"
#include "tests/support/floats.hpp"

namespace rowjit::test {

inline constexpr std::array kNarrowDTypes = {DType::f32, DType::f16, DType::bf16};

/// A call as plain values, with no say in where they lie in memory.
class Problem {
 public:
  /// Every operand is given, in its usual dtype for `dtype` data, and the inputs are random.
  Problem(Op op, const Dims& shape, DType dtype = DType::f32, int axis = -1);

  /// Sets an input, rounded to its dtype; shorter `values` are repeated. For a backward op, setting
  /// x also sets mean, rstd or y to the results of the forward formula.
  Problem& set(Arg arg, const Values& values);
  /// Overwrites the start of one row of a full-shape input of rank 2, as `set` would.
  Problem& set_row(Arg arg, std::int64_t row, const Values& values);
  Problem& set_eps(double eps);
  Problem& retype(Arg arg, DType dtype);
  Problem& drop(Arg arg);
  /// Some rows of a problem of rank 2 that reduces its last axis.
  [[nodiscard]] Problem slice(std::int64_t first, std::int64_t count) const;

  [[nodiscard]] Op op() const { return op_; }
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] int axis() const { return axis_; }
  [[nodiscard]] double eps() const { return eps_; }
  [[nodiscard]] bool has(Arg arg) const { return dtypes_[arg].has_value(); }
  [[nodiscard]] DType dtype(Arg arg) const { return dtypes_[arg].value(); }
  [[nodiscard]] Dims shape(Arg arg) const;
  [[nodiscard]] const Values& input(Arg arg) const { return inputs_[arg]; }
  [[nodiscard]] bool is_f64() const { return dtype(inputs_of(op_).front()) == DType::f64; }

  [[nodiscard]] std::int64_t rows() const { return outer_ * inner_; }
  [[nodiscard]] std::int64_t cols() const { return cols_; }
  /// A row's elements are `column_step()` apart in the row-major order of a full-shape operand.
  [[nodiscard]] std::int64_t row_start(std::int64_t row) const;
  [[nodiscard]] std::int64_t column_step() const { return inner_; }
  [[nodiscard]] Values row_of(const Values& all, std::int64_t row) const;

  [[nodiscard]] std::string describe() const;

 private:
  [[nodiscard]] int first_reduced_axis() const { return axis_ < 0 ? axis_ + shape_.size() : axis_; }
  void fill_randomly(DType dtype);
  void run_forward();

  Op op_;
  Dims shape_;
  int axis_;
  double eps_ = 1e-5;
  std::int64_t outer_ = 1;
  std::int64_t cols_ = 1;
  std::int64_t inner_ = 1;
  ByArg<std::optional<DType>> dtypes_;
  ByArg<Values> inputs_;
};

}  // namespace rowjit::test
