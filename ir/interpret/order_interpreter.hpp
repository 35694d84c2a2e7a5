// The rows of a Program that orders. The interpreter and the CPU's kernels differ only in how they
// reduce a row, and share the rest.
#pragma once

#include <optional>
#include <span>

#include "ir/interpret/binding.hpp"

namespace rowjit::ir {

/// Finds the results of the reductions of one row at a time.
class RowReducer {
 public:
  /// The keys lie `step` bytes apart.
  virtual void open(const std::byte* keys, std::int64_t step) = 0;
  /// `values` has the row values of the nodes before it.
  virtual double reduce(NodeId id, std::span<const double> values) = 0;

 protected:
  ~RowReducer() = default;
};

class OrderedRows {
 public:
  OrderedRows(const Program& program, const Binding& binding);

  [[nodiscard]] std::int64_t rows() const { return binding_.count(kPerRow); }
  [[nodiscard]] std::int64_t cols() const { return binding_.count(kPerColumn); }
  [[nodiscard]] int outputs() const { return outputs_; }

  /// `values` is room for one for each node. Unless the row fails a check, `results` gets one for
  /// each output.
  std::optional<DataFault> evaluate(std::int64_t row, RowReducer& reducer, std::span<double> values,
                                    double* results) const;
  /// Those of all rows, in turn.
  void store(const double* results) const;

 private:
  [[nodiscard]] std::byte* place(int operand, std::int64_t row) const;
  [[nodiscard]] double load(int operand, const std::byte* from) const;

  const Program& program_;
  const Binding& binding_;
  int key_, outputs_;
  std::int64_t step_ = 0;
};

/// This defines the meaning of such a Program. After a fault nothing has been stored.
std::optional<DataFault> interpret_in_order(const Program& program, const Binding& binding);

}  // namespace rowjit::ir
