#pragma once

#include "tests/support/keyed_problem.hpp"

namespace rowjit::test {

enum class Spacing : std::uint8_t {
  dense,
  padded,      ///< An odd gap follows each run of the last axis.
  scattered,   ///< No axis has a unit stride.
  transposed,  ///< Column-major.
  reversed,    ///< The first axis runs backwards.
};

/// Where the operands of a KeyedProblem lie in memory.
struct Placement {
  Placement() = default;
  explicit Placement(Spacing all, Edge at = Edge::end, std::int64_t shift = 0);

  Edge edge = Edge::end;
  ByPart<Spacing> spacings;
  ByPart<std::int64_t> shifts;  ///< Elements between an operand and its guard page.
};

/// A KeyedProblem in guarded memory on the current device. Outputs of floats start as poison. That
/// would be -1 in those of integers, which is their padding, so they start as another number.
class KeyedOperands {
 public:
  explicit KeyedOperands(const KeyedProblem& problem, const Placement& placement = {});

  /// Inputs are views of const.
  [[nodiscard]] const KeyedCall& call() const { return call_; }
  /// Gives every operand the first contents of another problem of the same form.
  void fill(const KeyedProblem& problem) const;
  void fill(const KeyedProblem& problem, Part part) const;

  [[nodiscard]] KeyedResults results() const;
  /// Names an input that has changed, or an operand with a write beside it. Empty if there is none.
  [[nodiscard]] std::string damage(const KeyedProblem& problem) const;
  [[nodiscard]] std::string describe() const;

 private:
  ByPart<std::optional<Array>> arrays_;
  KeyedCall call_;
};

}  // namespace rowjit::test
