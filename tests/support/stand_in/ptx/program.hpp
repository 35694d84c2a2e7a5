// PTX, decoded once at load into what the machine runs.
#pragma once

#include <array>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/support/stand_in/ptx/lanes.hpp"

namespace rowjit::stand_in {

/// What is not understood is refused at load, never skipped.
struct UnsupportedPtx : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Type {
  enum Kind : uint8_t { kNone, kPredicate, kBits, kUnsigned, kSigned, kFloat, kBrainFloat };
  Kind kind = kNone;
  uint8_t bits = 0;
  bool pair = false;  ///< f16x2 or bf16x2.

  bool operator==(const Type&) const = default;
  bool is_integer() const { return kind == kBits || kind == kUnsigned || kind == kSigned; }
  bool is_signed() const { return kind == kSigned; }
  uint64_t mask() const { return ~uint64_t{0} >> (64 - bits); }
  uint64_t sign() const { return uint64_t{is_signed()} << (bits - 1); }
  /// To 64 bits, with the sign or with zeros.
  uint64_t extend(uint64_t value) const { return ((value & mask()) ^ sign()) - sign(); }
};
constexpr Type kF16{Type::kFloat, 16}, kBf16{Type::kBrainFloat, 16};
constexpr Type kF32{Type::kFloat, 32}, kF64{Type::kFloat, 64};

enum class Rounding : uint8_t { nearest, zero, down, up };

/// The modifiers that a handler reads as it runs, which saves an instantiation for each.
struct Mode {
  Type type{};
  Type source{};  ///< Of cvt.
  Rounding rounding = Rounding::nearest;
  bool to_whole = false;  ///< .rni and the like.
  bool ftz = false;
  bool saturate = false;
  bool finite = false;  ///< .satfinite
  bool relu = false;
  uint8_t choice = 0;  ///< A truth table, or an enumerator that depends on the instruction.
};

enum class Action : uint8_t {
  compute,
  load,
  store,
  atomic,
  fence,
  branch,
  exit,
  trap,
  barrier,
  collective,
};
enum class Space : uint8_t { generic, global, shared, local, param };
/// In order of strength. The last two are relaxed, volatile or atomic within that scope.
enum class Strength : uint8_t { non_coherent, weak, block, device };
enum class Combiner : uint8_t { add, min, max, bit_and, bit_or, bit_xor, inc, dec, exch, cas };
enum class Vote : uint8_t { none, count, all, any };
enum class Collective : uint8_t {
  up,
  down,
  butterfly,
  index,
  all,
  any,
  uniform,
  ballot,
  match_any,
  match_all,
  reduce,
  sync,
};

/// Where each space lies among generic addresses. Global addresses lie above them all.
constexpr int kWindowBits = 40;
constexpr uint64_t window_of(Space space) {
  return space == Space::global ? 0 : uint64_t{static_cast<uint8_t>(space)} << kWindowBits;
}
/// Shared variable i lies in the MiB numbered i + 1, so an overrun cannot land in a neighbour.
constexpr int kSharedVariableBits = 20;

struct Instruction;
using Handler = void (*)(Registers, const Instruction&, Mask);

/// One PTX statement becomes one or a few of these. Accesses have their address in in[0], and
/// collectives their member mask.
struct Instruction {
  static constexpr Slot kUnguarded = -1;

  Handler run = nullptr;
  Handler rounded = nullptr;  ///< What `run` calls after it has set the host's rounding mode.
  int64_t offset = 0;         ///< Of an address; or the target of a branch.
  std::array<Slot, 4> out{};
  std::array<Slot, 5> in{};
  Slot guard = kUnguarded;
  uint8_t out_count = 0;
  uint8_t in_count = 0;
  bool guard_negated = false;
  Action action = Action::compute;
  Mode mode;
  Space space = Space::generic;
  Strength strength = Strength::weak;
  Collective collective = Collective::sync;
  bool aligned = false;  ///< Of a barrier: all threads must reach this very one.
  int line = 0;
  int source_line = 0;  ///< 0 in a cubin, whose PTX has lost its .loc directives.
};

enum class Special : uint8_t {
  thread,
  block_size,
  block,
  grid_size,
  lane,
  warp,
  lanes_equal,
  lanes_below,
  lanes_up_to,
  lanes_above,
  lanes_from,
  dynamic_shared_bytes,
};

struct Kernel {
  struct Parameter {
    uint32_t offset, bytes;
  };
  struct SharedVariable {
    std::string name;
    uint32_t alignment, bytes;
    bool dynamic;
  };
  struct SpecialRegister {
    Special special;
    int axis;
    Slot slot;
  };

  std::string name;
  std::shared_ptr<const std::string> text;  ///< Of the whole module.
  std::vector<Instruction> code;
  std::vector<Word> constants;
  std::vector<Parameter> parameters;
  std::vector<SharedVariable> shared;
  std::vector<SpecialRegister> specials;
  std::vector<Slot> undefined;  ///< Words that some path reads before it writes them.
  int words = 0;                ///< In the register file of a warp.
  uint32_t parameter_bytes = 0;
  uint32_t static_shared_bytes = 0;
  uint32_t local_bytes = 0;
  int max_threads = 1024;                      ///< .maxntid
  std::array<uint32_t, 3> required_threads{};  ///< .reqntid
  int min_blocks = 1;                          ///< .minnctapersm
  int max_registers = 255;                     ///< .maxnreg
  bool has_fences = false;
};

struct Program {
  int version = 0;  ///< 85 for PTX 8.5.
  int arch = 0;
  bool arch_specific = false;  ///< As sm_90a is.
  std::vector<Kernel> kernels;
};

Program parse_ptx(std::string text);

}  // namespace rowjit::stand_in
