#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tests/support/cases/memory/array.hpp"
#include "tests/support/cases/problem.hpp"

namespace rowjit::cases {

/// What a call has written, in row-major order.
struct Results : ByName<Values> {
  ByName<Integers> integers;  ///< Those that are not floats, once more and exactly.
  /// They may come from a GPU's strided kernel, which adds in an order of its own.
  bool strided_order = false;
};

Dims strides_of(const Dims& shape, Order order);

/// A Problem in memory on the current device. Outputs of floats start as poison. That would be -1
/// in those of integers, which is their padding, so they start as another number.
class Operands {
 public:
  /// Gives an operand memory, with these strides and so many elements past an aligned address.
  using Allocate = std::function<Array(const Operand&, const Dims& strides, std::int64_t shift)>;

  /// Without `allocate`, each operand lies between guards.
  explicit Operands(const Problem& problem, const Placement& placement = {},
                    const Allocate& allocate = {});

  /// Inputs are views of const.
  [[nodiscard]] const Call& call() const { return call_; }
  [[nodiscard]] const Tensor& operator[](std::string_view name) const {
    return call_.tensors[name];
  }
  /// Gives every operand, or one, the first contents of a problem of the same shapes.
  void load(const Problem& problem) const;
  void load(const Problem& problem, std::string_view name) const;

  [[nodiscard]] Results results() const;
  /// Names an input that has changed, or an operand with a write beside it. Empty if there is none.
  /// After a call that has `failed`, what it was to update or to replace counts as an input.
  [[nodiscard]] std::string damage(const Problem& problem, bool failed = false) const;
  [[nodiscard]] bool replaces_input(std::string_view output) const;
  /// Whether the outputs that replace no input are as they started.
  [[nodiscard]] bool unwritten() const;
  [[nodiscard]] std::string describe() const;

 private:
  struct Slot {
    std::string_view name;
    bool is_output, is_written;
    bool is_replaced = false;
    std::optional<Array> array = {};  ///< An output that replaces an input has none.
  };

  std::vector<Slot> slots_;
  Call call_;
  bool strided_order_ = false;
};

}  // namespace rowjit::cases
