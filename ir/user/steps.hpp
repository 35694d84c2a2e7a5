// A formula that ranks runs in steps: plain formulas, with selections between them. So the rest of
// the library sees only ops that it can compile. Values pass between the steps in temporaries.
#pragma once

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "ir/user/definition.hpp"

namespace rowjit::ir {

struct UserOp;

inline constexpr int kMaxTemporaries = 32;

/// How many values a row has.
struct Length {
  enum class Kind : std::uint8_t {
    kColumns,
    kRanks,    ///< The k of top_k.
    kUniform,  ///< `k`, which is a scalar or a constant.
    kLongest,  ///< All of `within`, but filled only as far as the temporary `positions` reaches.
  };
  Kind kind = Kind::kColumns;
  Node k = {};
  int positions = -1;
  Kind within = Kind::kColumns;  ///< For the last two: the row that those are selected from.
};

struct Temporary {
  DType dtype;   ///< i64, or f32, which stands for f64 in a call that has any.
  AxisSet axes;  ///< kPerColumn stands for `length`.
  Length length = {};
  /// The operand that has the same values, or -1. If its tensor suits, it takes this one's place.
  int operand = -1;
  bool any_float = false;  ///< Such a tensor suits whatever its float dtype.
};

/// The memory behind a tensor of a step.
struct Place {
  enum class Kind : std::uint8_t {
    kNone,     ///< An output that is left out, or data that is never read and only sets a shape.
    kOperand,  ///< One of the whole op's.
    kTemporary,
    kLast,  ///< The last value in each row of a temporary.
  };
  Kind kind = Kind::kNone;
  int index = -1;

  friend bool operator==(const Place&, const Place&) = default;
};

struct FormulaStep {
  Definition definition;
  std::vector<Place> places;  ///< One for each of its operands.
  Length length;              ///< Of its rows.
  /// It has a row for each rank of each row. That makes the indices of top_k row values, which are
  /// exact, and may pick.
  bool row_for_each_rank = false;
  std::shared_ptr<const UserOp> op = {};  ///< Of `definition`. The runtime makes it.
};

/// The built-in top_k, on temporaries. The values have the dtype of x.
struct SelectStep {
  int x, values, indices;
};

/// Opcode::kSpread, on temporaries.
struct SpreadStep {
  int values, positions, result;
};

using Step = std::variant<FormulaStep, SelectStep, SpreadStep>;

struct Steps {
  std::vector<Temporary> temporaries;
  std::vector<Step> list;  ///< In order. Only the last stores elements, so a call may be in place.
  bool rows_are_apart = true;  ///< They may be run in batches.
};

/// None if the Definition, which is finished, can run as one Program.
Steps cut_into_steps(const Definition& definition);

}  // namespace rowjit::ir
