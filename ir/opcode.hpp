// The opcodes, and the one table that the builder, verifier, printer and parser read.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rowjit::ir {

enum class Type : std::uint8_t {
  kNone,
  kFloat,
  kBool,
  kMoments,
  kExpSum,
  kInt,
  kGroups,
  kRanks,
  kBags
};

enum class Opcode : std::uint8_t {
  kConstant,
  kScalar,
  kCount,  // The number of positions along `axes`.
  kLoad,   // Of any dtype. A boolean gives its byte.
  kStore,  // To an integer, the value is cut toward zero and clamped, and NaN is 0.

  kNeg,
  kAbs,
  kSqrt,
  kExp,
  kLog,
  kFloor,
  kRound,  // To a whole number; a half goes to the even one.
  // From here to kPow they are composite: the scheduler spells them in other opcodes.
  kTanh,
  kSigmoid,
  kErf,
  kLog1p,
  kExpm1,
  kPow,  // |a|^b, times (-1)^b if a < 0. NaN if either argument is.
  kAdd,
  kSub,
  kMul,
  kDiv,
  // For the chain rule: zero times infinity is 0, and so are 0 / 0 and inf / inf. A NaN passes.
  kChainMul,
  kChainDiv,
  kMaximum,  // NaN if either argument is.
  kFma,
  kLess,
  kLessEqual,
  kEqual,
  kAnd,
  kOr,
  kNot,
  kSelect,
  kRoundF32,  // To the nearest value of that dtype.
  kRoundF16,
  kRoundBf16,
  kCast,  // To a dtype. Only a user's Definition has it: see ir/user/cast.hpp.

  kSum,
  kMax,         // NaN if any element is; -inf if there is none.
  kMoments,     // (x, eps), about the mean.
  kRawMoments,  // (x, eps), about zero.
  kNormalized,  // (x - mean) * rstd, with no overflow or cancellation on the way.
  kMean,
  kRstd,
  kExpSum,
  kTop,    // The maximum, or 0 where that is -inf. NaN if any element is.
  kTotal,  // sum(exp(x - top))

  // These are for a Program without a group. A position is a value that is fixed along the row,
  // and is made an integer as by a store.
  kIndex,   // The position along `axes`.
  kBefore,  // (position): whether the column is before it.
  kAt,      // (position): whether the column is at it.
  kPick,    // (position): the operand's element in that column; 0 if there is none.
  // (position): from there on a row's elements are not read, and are left out of its reductions.
  kLimit,
  kPad,     // (value): what the output gets from the limit on, in place of 0.
  kExpect,  // (holds, limit): kRequire with a float.
  // (x, k): a position along `axes` for each of the row's k largest elements, in order. NaN is
  // above +inf, and of equal elements the first comes first.
  kRankLargest,
  kRankSmallest,  // The same for the smallest.
  kRankedValue,
  kRankedIndex,
  kArgmax,  // The position of the first of them.

  // Only a user's Definition has these. ir/user/positions.hpp and steps.hpp turn them into others.
  kKthLargest,  // (x, k): the last of the k largest along `axes`.
  kKthIndex,    // Its position.
  kTake,        // (x, position): the element of x at that position along `axes`.
  kSpread,      // (x, positions): at each position along `axes`, the sum of the x that name it.

  // These make a Program one that orders: see ordering.hpp. It may also have kKthLargest, which is
  // then -inf for a k beyond the row.
  // (x, weight, share): the least x whose larger elements have less than that share of the weight.
  // The largest x if there is none, and -inf for a share of 1 or more.
  kMassThreshold,
  // (weight, share): the first position at which the running sum exceeds that share of the whole.
  // It has some weight: if there is no such position, it is the last that has, or -1.
  kFirstBeyond,
  // (holds, value): the operand is blamed, with the value, for the first row in which it fails.
  kCheck,

  // These are for a Program that groups keys. An integer has 64 bits.
  kInteger,
  kExtent,     // kCount, as an integer.
  kIntScalar,  // kScalar, as an integer.
  kLoadInt,
  kStoreInt,  // (value, padding): the padding is for the positions after the last group.
  kIntLess,
  kIntEqual,
  kRequire,  // (holds, limit): if it fails anywhere, the operand is blamed and nothing is updated.
  // (keys, keep, bound): a position along `axes` for each distinct key that is kept, in the order
  // of first appearance. `bound` is only a hint, that most keys lie in [0, bound).
  kGroup,
  kSortedGroup,  // The same in ascending order.
  kKey,
  kMembers,     // How many positions have the key.
  kFirst,       // The first of them.
  kInverse,     // The group of each position; -1 if it is not kept.
  kDistinct,    // How many groups there are.
  kSegmentSum,  // (groups, x): for each group, the sum of x over its positions.
  // The operand's offsets cut the positions into runs. Unless they rise from 0 to the number of
  // positions, it is blamed as by a kRequire.
  kBags,
  kOfBag,       // (bags, x): for each position, the x of its bag.
  kCountInBag,  // (bags, holds): for each bag, at how many of its positions that holds.
  kGather,      // (index): that row of the operand as it was before the run; 0 if there is none.
  kScatter,     // (index, value): stores that row, if there is one.
  kClear,       // Stores 0 everywhere, ahead of any kScatter.

  // Only the scheduler makes the rest.
  kUniform,         // A value that the host computes once for each call.
  kWiden,           // Its argument. What follows from it is computed in f64, by a scalar stage.
  kLarger,          // a > b ? a : b
  kExpNonPositive,  // exp, for an argument that is at most zero, or NaN.
  kFastMax,         // kMax that may lose a NaN.
  kDot,             // sum(a * b), with no rounding of the products.
  kExpTotal,        // The total of an exp_sum, found in the same sweep as its top.
  kHeadMean,        // The mean of the row's first few columns; exact if they are equal.
  kGuess,           // Starts as its argument, and may be revised.
  kRevise,          // (guess, next, again): while `again`, take `next` and redo the guess's sweep.
  kAccumulate,      // Adds a * b to an operand that varies over columns only.
};

constexpr bool is_composite(Opcode opcode) {
  return opcode >= Opcode::kTanh && opcode <= Opcode::kPow;
}

/// How a node gets its value, which decides the axes that it varies over.
enum class Form : std::uint8_t {
  kLeaf,
  kElementwise,
  kReduction,
  kPart,
  kGuess,
  kEffect,
  kKeyed,
  kPositional,
  kRanked
};

/// What a node holds beside its arguments. A kOperand is an input or an output.
enum class Attribute : std::uint8_t {
  kNone,
  kNumber,
  kScalar,
  kInput,
  kOutput,
  kOperand,
  kAxes,
  kDType,
  kSlot
};

constexpr bool names_operand(Attribute attribute) {
  return attribute >= Attribute::kInput && attribute <= Attribute::kOperand;
}

struct OpcodeInfo {
  Opcode opcode;
  std::string_view name;
  Form form;
  Attribute attribute;
  Type result;
  std::array<Type, 3> arguments;
  bool lowered = false;

  [[nodiscard]] constexpr int arity() const {
    int count = 0;
    for (const Type type : arguments) count += type != Type::kNone ? 1 : 0;
    return count;
  }
};

inline constexpr auto kOpcodes = [] {
  using O = Opcode;
  using A = Attribute;
  constexpr Type kF = Type::kFloat, kB = Type::kBool, kVoid = Type::kNone;
  constexpr Type kI = Type::kInt, kG = Type::kGroups;
  constexpr Form kEach = Form::kElementwise, kFold = Form::kReduction;
  constexpr bool kLowered = true;
  return std::to_array<OpcodeInfo>({
      {O::kConstant, "constant", Form::kLeaf, A::kNumber, kF, {}},
      {O::kScalar, "scalar", Form::kLeaf, A::kScalar, kF, {}},
      {O::kCount, "count", Form::kLeaf, A::kAxes, kF, {}},
      {O::kLoad, "load", Form::kLeaf, A::kInput, kF, {}},
      {O::kStore, "store", Form::kEffect, A::kOutput, kVoid, {kF}},
      {O::kNeg, "neg", kEach, A::kNone, kF, {kF}},
      {O::kAbs, "abs", kEach, A::kNone, kF, {kF}},
      {O::kSqrt, "sqrt", kEach, A::kNone, kF, {kF}},
      {O::kExp, "exp", kEach, A::kNone, kF, {kF}},
      {O::kLog, "log", kEach, A::kNone, kF, {kF}},
      {O::kFloor, "floor", kEach, A::kNone, kF, {kF}},
      {O::kRound, "round", kEach, A::kNone, kF, {kF}},
      {O::kTanh, "tanh", kEach, A::kNone, kF, {kF}},
      {O::kSigmoid, "sigmoid", kEach, A::kNone, kF, {kF}},
      {O::kErf, "erf", kEach, A::kNone, kF, {kF}},
      {O::kLog1p, "log1p", kEach, A::kNone, kF, {kF}},
      {O::kExpm1, "expm1", kEach, A::kNone, kF, {kF}},
      {O::kPow, "pow", kEach, A::kNone, kF, {kF, kF}},
      {O::kAdd, "add", kEach, A::kNone, kF, {kF, kF}},
      {O::kSub, "sub", kEach, A::kNone, kF, {kF, kF}},
      {O::kMul, "mul", kEach, A::kNone, kF, {kF, kF}},
      {O::kDiv, "div", kEach, A::kNone, kF, {kF, kF}},
      {O::kChainMul, "chain_mul", kEach, A::kNone, kF, {kF, kF}},
      {O::kChainDiv, "chain_div", kEach, A::kNone, kF, {kF, kF}},
      {O::kMaximum, "maximum", kEach, A::kNone, kF, {kF, kF}},
      {O::kFma, "fma", kEach, A::kNone, kF, {kF, kF, kF}},
      {O::kLess, "less", kEach, A::kNone, kB, {kF, kF}},
      {O::kLessEqual, "less_equal", kEach, A::kNone, kB, {kF, kF}},
      {O::kEqual, "equal", kEach, A::kNone, kB, {kF, kF}},
      {O::kAnd, "and", kEach, A::kNone, kB, {kB, kB}},
      {O::kOr, "or", kEach, A::kNone, kB, {kB, kB}},
      {O::kNot, "not", kEach, A::kNone, kB, {kB}},
      {O::kSelect, "select", kEach, A::kNone, kF, {kB, kF, kF}},
      {O::kRoundF32, "round_f32", kEach, A::kNone, kF, {kF}},
      {O::kRoundF16, "round_f16", kEach, A::kNone, kF, {kF}},
      {O::kRoundBf16, "round_bf16", kEach, A::kNone, kF, {kF}},
      {O::kCast, "cast", kEach, A::kDType, kF, {kF}},
      {O::kSum, "sum", kFold, A::kAxes, kF, {kF}},
      {O::kMax, "max", kFold, A::kAxes, kF, {kF}},
      {O::kMoments, "moments", kFold, A::kAxes, Type::kMoments, {kF, kF}},
      {O::kRawMoments, "raw_moments", kFold, A::kAxes, Type::kMoments, {kF, kF}},
      {O::kNormalized, "normalized", Form::kPart, A::kNone, kF, {Type::kMoments}},
      {O::kMean, "mean", Form::kPart, A::kNone, kF, {Type::kMoments}},
      {O::kRstd, "rstd", Form::kPart, A::kNone, kF, {Type::kMoments}},
      {O::kExpSum, "exp_sum", kFold, A::kAxes, Type::kExpSum, {kF}},
      {O::kTop, "top", Form::kPart, A::kNone, kF, {Type::kExpSum}},
      {O::kTotal, "total", Form::kPart, A::kNone, kF, {Type::kExpSum}},
      {O::kIndex, "index", Form::kLeaf, A::kAxes, kF, {}},
      {O::kBefore, "before", Form::kPositional, A::kNone, kB, {kF}},
      {O::kAt, "at", Form::kPositional, A::kNone, kB, {kF}},
      {O::kPick, "load_at", Form::kPositional, A::kInput, kF, {kF}},
      {O::kLimit, "limit", Form::kEffect, A::kNone, kVoid, {kF}},
      {O::kPad, "pad", Form::kEffect, A::kOutput, kVoid, {kF}},
      {O::kExpect, "expect", Form::kEffect, A::kInput, kVoid, {kB, kF}},
      {O::kRankLargest, "top_k", Form::kRanked, A::kAxes, Type::kRanks, {kF, kF}},
      {O::kRankSmallest, "bottom_k", Form::kRanked, A::kAxes, Type::kRanks, {kF, kF}},
      {O::kRankedValue, "ranked_value", Form::kRanked, A::kNone, kF, {Type::kRanks}},
      {O::kRankedIndex, "ranked_index", Form::kRanked, A::kNone, kF, {Type::kRanks}},
      {O::kArgmax, "argmax", Form::kRanked, A::kAxes, kF, {kF}},
      {O::kKthLargest, "kth_largest", Form::kRanked, A::kAxes, kF, {kF, kF}},
      {O::kKthIndex, "kth_index", Form::kRanked, A::kAxes, kF, {kF, kF}},
      {O::kTake, "pick", Form::kRanked, A::kAxes, kF, {kF, kF}},
      {O::kSpread, "spread", Form::kRanked, A::kAxes, kF, {kF, kF}},
      {O::kMassThreshold, "mass_threshold", Form::kRanked, A::kAxes, kF, {kF, kF, kF}},
      {O::kFirstBeyond, "first_beyond", Form::kRanked, A::kAxes, kF, {kF, kF}},
      {O::kCheck, "check", Form::kEffect, A::kInput, kVoid, {kB, kF}},
      {O::kInteger, "integer", Form::kLeaf, A::kNumber, kI, {}},
      {O::kExtent, "extent", Form::kLeaf, A::kAxes, kI, {}},
      {O::kIntScalar, "int_scalar", Form::kLeaf, A::kScalar, kI, {}},
      {O::kLoadInt, "load_int", Form::kLeaf, A::kInput, kI, {}},
      {O::kStoreInt, "store_int", Form::kEffect, A::kOutput, kVoid, {kI, kI}},
      {O::kIntLess, "int_less", kEach, A::kNone, kB, {kI, kI}},
      {O::kIntEqual, "int_equal", kEach, A::kNone, kB, {kI, kI}},
      {O::kRequire, "require", Form::kEffect, A::kInput, kVoid, {kB, kI}},
      {O::kGroup, "group", Form::kKeyed, A::kAxes, kG, {kI, kB, kI}},
      {O::kSortedGroup, "sorted_group", Form::kKeyed, A::kAxes, kG, {kI, kB, kI}},
      {O::kKey, "key", Form::kKeyed, A::kNone, kI, {kG}},
      {O::kMembers, "members", Form::kKeyed, A::kNone, kI, {kG}},
      {O::kFirst, "first", Form::kKeyed, A::kNone, kI, {kG}},
      {O::kInverse, "inverse", Form::kKeyed, A::kNone, kI, {kG}},
      {O::kDistinct, "distinct", Form::kKeyed, A::kNone, kI, {kG}},
      {O::kSegmentSum, "segment_sum", Form::kKeyed, A::kNone, kF, {kG, kF}},
      {O::kBags, "bags", Form::kEffect, A::kInput, Type::kBags, {}},
      {O::kOfBag, "of_bag", Form::kKeyed, A::kNone, kF, {Type::kBags, kF}},
      {O::kCountInBag, "count_in_bag", Form::kKeyed, A::kNone, kF, {Type::kBags, kB}},
      {O::kGather, "gather", Form::kKeyed, A::kOperand, kF, {kI}},
      {O::kScatter, "scatter", Form::kEffect, A::kOutput, kVoid, {kI, kF}},
      {O::kClear, "clear", Form::kEffect, A::kOutput, kVoid, {}},
      {O::kUniform, "uniform", Form::kLeaf, A::kSlot, kF, {}, kLowered},
      {O::kWiden, "widen", kEach, A::kNone, kF, {kF}, kLowered},
      {O::kLarger, "larger", kEach, A::kNone, kF, {kF, kF}, kLowered},
      {O::kExpNonPositive, "exp_nonpositive", kEach, A::kNone, kF, {kF}, kLowered},
      {O::kFastMax, "fast_max", kFold, A::kAxes, kF, {kF}, kLowered},
      {O::kDot, "dot", kFold, A::kAxes, kF, {kF, kF}, kLowered},
      {O::kExpTotal, "exp_total", kFold, A::kAxes, kF, {kF}, kLowered},
      {O::kHeadMean, "head_mean", kFold, A::kAxes, kF, {kF}, kLowered},
      {O::kGuess, "guess", Form::kGuess, A::kSlot, kF, {kF}, kLowered},
      {O::kRevise, "revise", Form::kEffect, A::kNone, kVoid, {kF, kF, kB}, kLowered},
      {O::kAccumulate, "accumulate", Form::kEffect, A::kOutput, kVoid, {kF, kF}, kLowered},
  });
}();

constexpr const OpcodeInfo& info(Opcode opcode) {
  return kOpcodes[static_cast<std::size_t>(opcode)];
}

static_assert(
    [] {
      for (const OpcodeInfo& entry : kOpcodes) {
        if (&info(entry.opcode) != &entry) return false;
      }
      return true;
    }(),
    "kOpcodes must follow the order of Opcode");

}  // namespace rowjit::ir
