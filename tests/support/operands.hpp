#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/support/array.hpp"
#include "tests/support/problem.hpp"

namespace rowjit::test {

/// Where the operands of a Problem lie in memory.
struct Arrangement {
  Edge edge = Edge::end;
  ByArg<Dims> strides = {};           ///< Empty: row-major.
  ByArg<std::int64_t> shifts = {};    ///< Elements between an operand and its guard page.
  std::optional<Arg> overwrite = {};  ///< The input that the first output replaces.

  /// Gives these strides to x, y, dy and dx.
  static Arrangement with_strides(const Dims& strides, Edge edge = Edge::end);
  /// For a problem of rank 2: the unit stride runs along the rows.
  static Arrangement transposed(const Problem& problem, Edge edge = Edge::end);
  /// For a problem of rank 2: neither axis has a unit stride.
  static Arrangement scattered(const Problem& problem, Edge edge = Edge::end);
  /// The same, with every operand one element past an aligned address.
  [[nodiscard]] Arrangement misaligned(const Problem& problem) const;
  /// The same, with the first output in the place of the first input.
  [[nodiscard]] Arrangement in_place(const Problem& problem) const;
};

/// The outputs of a call, in row-major order.
struct Results : ByArg<Values> {
  /// They may come from a GPU's strided kernel, which adds in an order of its own.
  bool strided_order = false;
};

/// A Problem in guarded memory on the current device: inputs written, outputs poisoned.
class Operands {
 public:
  explicit Operands(const Problem& problem, const Arrangement& arrangement = {});

  /// Inputs are views of const, unless overwritten.
  [[nodiscard]] const Call& call() const { return call_; }
  [[nodiscard]] Results results() const;
  /// Names an input that has changed, or an operand with a write beside it. Empty if there is none.
  [[nodiscard]] std::string damage(const Problem& problem) const;
  /// Whether the outputs are still poison.
  [[nodiscard]] bool unwritten() const;
  [[nodiscard]] std::string describe() const;

 private:
  ByArg<std::optional<Array>> arrays_;
  std::optional<Arg> overwritten_;
  Call call_;
};

}  // namespace rowjit::test
