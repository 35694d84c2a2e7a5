// The vector IR: three-address instructions on virtual registers, with structured control flow.
// A register may be assigned more than once. It must be defined, or declared, before any loop that
// carries it from one turn to the next.
#pragma once

#include <array>
#include <cstdint>
#include <rowjit/tensor.hpp>
#include <vector>

#include "jit/cpu/target.hpp"

namespace rowjit::jit::cpu {

using Reg = std::int32_t;
inline constexpr Reg kNoReg = -1;

/// On a target without kMask registers, masks are vectors.
enum class Bank : std::uint8_t { kInt, kVector, kMask };

/// For the integer instructions, `imm` stands in for a last source that is left out.
enum class Op : std::uint8_t {
  kParameter,  // Number `imm` of the function.
  kDeclare,    // Starts a register's life, and emits nothing.
  kMove,
  kReload,  // A whole register of any bank, from memory. An integer may be widened from i32.
  kSpill,

  kIntConstant,
  kAddress,
  kIntAdd,
  kIntSub,
  kIntMul,
  kIntAnd,
  kIntMin,
  kIntCountBits,
  kIntShiftRight,

  // These convert from and to `dtype`, except that bf16 is only cut short, and integers and
  // booleans are lanes of integers. See dtype_in_code. They touch the first `imm` lanes; if that is
  // 0, as many as the count source says. A target takes only the sources that it needs.
  kLoad,    // (mask, count). The other lanes become 0.
  kStore,   // (value, mask, count)
  kStream,  // Past the cache, to an aligned address.
  kBroadcast,
  kPrefetch,
  kFence,

  kAdd,
  kSub,
  kMul,
  kDiv,      // For this and kSqrt, `imm` is 1 if all lanes are equal.
  kLarger,   // a > b ? a : b
  kSmaller,  // a < b ? a : b
  kSqrt,
  kFma,
  kScale,  // a * 2^b. Only if the target has_scale.
  kAnd,
  kAndNot,  // ~a & b
  kXor,
  kAddLanes,  // From here to kToFloat, lanes are integers of their size.
  kSubLanes,
  kLargerLanes,
  kSmallerLanes,
  kShiftLeft,
  kShiftRight,  // Arithmetic for 32 bits, and logical for 64.
  kToInteger,   // Cuts toward zero, to i32. From f64 that fills half a vector, which only a store
                // takes.
  kToFloat,

  kSplat,          // An integer register, in every lane.
  kLaneNumbers,    // 0, 1, 2... as floats.
  kRoundToHalf,    // To the nearest float of half a lane's size.
  kJoinHalves,     // The lower halves of both sources.
  kNarrowDoubles,  // Rounds a vector that holds the bits of f64 to the lower half of one of f32.
  kRoundToWhole,   // Down if `imm` is 1, and otherwise to the nearest.
  kFixUp,          // (value, mask), by the table in constant `imm`. Only if the target has_fix_up.
  // The steps that round two vectors to one of bf16. See Builder::pack_bf16.
  kSplitHalves,
  kRoundHalves,
  kOrderHalves,

  // (value, mask): moves the lanes of the mask to the front. A target without masks takes an order
  // from pack_orders in its place.
  kPack,
  kSwap,  // Each lane trades with the one at distance `imm`.
  // The two halves of a step that reduces two vectors at once. Of the lanes at distance `imm`, the
  // first gathers the lower ones of both sources, and the second their partners.
  kFoldLow,
  kFoldHigh,

  kCompare,     // By the predicate `imm`.
  kSelect,      // (mask, if set, if clear)
  kFirstLanes,  // (count), or `imm` of them. A count may be more than there are.
  kMaskAnd,
  kMaskAndNot,  // ~a & b
  kMaskOr,
  kMaskNot,
  kMaskBits,

  kLoop,  // `imm` estimates its turns.
  kRepeatIf,
  kIf,
  kIfRarely,
  kElse,
  kEnd,
};

enum class Condition : std::uint8_t { kEqual, kNotEqual, kLess, kGreaterEqual, kUnsignedLess };

/// Those of vcmpps; all but kUnordered are false for NaN. The last is ours, and takes the lanes as
/// integers.
enum class Predicate : std::uint8_t {
  kEqual = 0x00,
  kUnordered = 0x03,
  kOrdered = 0x07,
  kLess = 0x11,
  kLessEqual = 0x12,
  kGreaterLanes = 0x20
};

struct Address {
  enum class Space : std::uint8_t { kData, kConstants, kFrame };

  Reg base = kNoReg;
  Reg index = kNoReg;
  std::int32_t offset = 0;  ///< For a constant, its number.
  std::uint8_t scale = 1;
  Space space = Space::kData;

  Address operator+(std::int64_t bytes) const {
    Address moved = *this;
    moved.offset += static_cast<std::int32_t>(bytes);
    return moved;
  }
};

struct Instruction {
  Op op = Op::kDeclare;
  Bank bank = Bank::kVector;  ///< Of what is moved, reloaded or spilled.
  DType dtype = DType::f32;
  Condition condition = Condition::kEqual;
  std::int8_t from_memory = -1;  ///< The source that `address` stands in for.
  Reg result = kNoReg;
  std::array<Reg, 3> sources = {kNoReg, kNoReg, kNoReg};
  Reg temporary = kNoReg;  ///< For the emitter to overwrite.
  Address address = {};
  std::int64_t imm = 0;
};

/// Bit i is set if source i of `op` may be a vector in memory.
constexpr unsigned memory_sources(Op op) {
  switch (op) {
    case Op::kFma:
      return 0b111;
    case Op::kAdd:
    case Op::kMul:
    case Op::kAnd:
    case Op::kXor:
    case Op::kAddLanes:
      return 0b011;
    case Op::kAndNot:
    case Op::kSub:
    case Op::kDiv:
    case Op::kLarger:
    case Op::kSmaller:
    case Op::kSubLanes:
    case Op::kLargerLanes:
    case Op::kSmallerLanes:
    case Op::kCompare:
    case Op::kSelect:
      return 0b010;
    default:
      return 0;
  }
}

struct VirtualRegister {
  Bank bank;
  /// It holds this one of Function::constants in every lane, and needs no place in the frame. If no
  /// instruction defines it, it is read from memory at each use.
  std::int32_t constant = -1;
};

struct Function {
  VectorTarget target;
  std::vector<Instruction> code = {};
  std::vector<VirtualRegister> registers = {};  ///< Empty once registers are allocated.
  std::vector<std::uint64_t> constants = {};    ///< The bits of a lane.
  bool packs_bf16 = false;
  std::int32_t frame_bytes = 0;
  int int_registers = 0;  ///< How many of them the allocated code uses.
};

constexpr int register_count(const VectorTarget& target, Bank bank) {
  if (bank == Bank::kInt) return target.int_registers;
  return bank == Bank::kMask ? target.mask_registers : target.vector_registers;
}

}  // namespace rowjit::jit::cpu
