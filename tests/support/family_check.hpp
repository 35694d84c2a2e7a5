// check.hpp, for the ops of family_call.hpp.
#pragma once

#include "tests/support/check.hpp"
#include "tests/support/family_reference.hpp"

namespace rowjit::test {

enum class Order : std::uint8_t {
  dense,
  gapped,         ///< Poison lies between the rows of the last axis.
  transposed,     ///< Column-major.
  channels_last,  ///< Axis 1 is the dense one.
  scattered,      ///< No operand has a unit stride, and the first axis runs backwards.
};

/// Where the operands of a FamilyProblem lie in memory.
struct FamilyPlacement {
  Order order = Order::dense;
  /// If not 0, the outputs of the data's shape replace such inputs, starting with this one.
  int in_place = 0;
  Edge edge = Edge::end;
  std::int64_t shift = 0;                         ///< Elements between each one and its guard page.
  std::map<std::string_view, Dims> strides = {};  ///< Exceptions to `order`.
};

/// A FamilyProblem in guarded memory on the current device: inputs written, outputs poisoned.
class FamilyOperands {
 public:
  explicit FamilyOperands(const FamilyProblem& problem, const FamilyPlacement& placement = {});

  /// Writes the inputs of a problem with the same shapes.
  void load(const FamilyProblem& problem) const;
  [[nodiscard]] FamilyResults results() const;
  /// Names an input that has changed, or an operand with a write beside it. Empty if there is none.
  /// After a call that has `failed`, an input that an output was to replace counts too.
  [[nodiscard]] std::string damage(const FamilyProblem& problem, bool failed = false) const;

  // These three are about the outputs that replace no input.
  [[nodiscard]] bool outputs_are(double of_floats, double of_others) const;
  [[nodiscard]] bool unwritten() const { return outputs_are(kNan, -1); }
  void fill_outputs_with_ones() const;

  /// Inputs are views of const.
  FamilyCall call;

 private:
  std::map<std::string_view, Array> arrays_;
  std::vector<std::string_view> outputs_;
  std::vector<std::string_view> replaced_;
};

/// Runs `problem` in guarded memory. Requires that nothing but the outputs is written, and that
/// generated code did the work if the context and the dtype allow it.
FamilyResults solve(const FamilyProblem& problem, const Context& context,
                    const FamilyPlacement& placement = {});
/// The same, and requires that the results agree with the reference formulas.
FamilyResults solve_and_check(const FamilyProblem& problem, const Context& context,
                              const FamilyPlacement& placement = {});
void check_same_bits(const FamilyProblem& problem, const FamilyResults& expected,
                     const Context& context, const FamilyPlacement& placement = {});

/// Checks a problem against the formulas, then requires the same bits in place and misaligned. On
/// the CPU, where that is cheap, it also requires them of an exact kernel and of every order.
FamilyResults solve_every_way(const FamilyProblem& problem, const Backend& backend);

/// Expected values, to seven digits unless a tolerance follows. Shorter ones are repeated.
struct Expected {
  std::string_view name;
  Values values;
  double tolerance = 2e-6;
};

void check_values(const FamilyProblem& problem, const Backend& backend,
                  const std::vector<Expected>& expected);

/// Requires an argument error that names the op and has these words, and that nothing is written.
void check_refused(const FamilyProblem& problem, const Backend& backend,
                   const std::vector<std::string>& words);
/// Requires a data error that has these words, and that the inputs are intact, even in place. On a
/// GPU the other outputs must be NaN, or 0 if they are not floats.
void check_bad_data(const FamilyProblem& problem, const Context& context,
                    const std::vector<std::string>& words, Order order = Order::dense);

}  // namespace rowjit::test
