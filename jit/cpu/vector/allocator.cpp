// Linear scan. A virtual register lives either in one real register or in memory, all its life.
// When a bank is full, the live value that is cheapest to use from memory is spilled: on x86 most
// such uses fold into their instruction, and a constant needs no store at all.
//
// One scan chooses the spills and a second writes the code. The second always fits, because a
// spilled value borrows a register only at instructions where it used to hold one.
#include "jit/cpu/vector/allocator.hpp"

#include <algorithm>
#include <bit>

#include "jit/cpu/vector/liveness.hpp"
#include "jit/layout.hpp"

namespace rowjit::jit::cpu {
namespace {

// Where a value is, if not in a real register.
constexpr std::int8_t kNowhere = kNoReg, kInMemory = -2;

class Allocator {
 public:
  explicit Allocator(Function& function)
      : function_(function),
        liveness_(function),
        places_(function.registers.size() + 1, kNowhere),
        slots_(function.registers.size(), -1) {
    for (Reg reg = 0; reg < std::ssize(function.registers); ++reg) {
      if (is_constant(reg) && !liveness_.is_defined(reg)) place(reg) = kInMemory;
    }
  }

  void run() {
    scan<false>();
    out_.reserve(function_.code.size() * 5 / 4);
    scan<true>();
    function_.code = std::move(out_);
    function_.registers.clear();
    function_.int_registers = std::bit_width(files_[static_cast<std::size_t>(Bank::kInt)].used);
  }

 private:
  struct File {
    std::uint64_t free = 0, used = 0;
    std::array<Reg, 32> holder = {};
  };
  /// A register that a spilled value has for one instruction.
  struct Loan {
    Reg reg;
    int real;
  };

  /// The real registers of an instruction.
  struct Operands {
    std::array<Reg, 3> sources;
    Reg base, index;
    Reg temporary = kNoReg, result = kNoReg;
    int from_home = -1;  // The source that is read from where it was spilled.
  };

  [[nodiscard]] Bank bank_of(Reg reg) const { return function_.registers[reg].bank; }
  [[nodiscard]] bool is_constant(Reg reg) const { return function_.registers[reg].constant >= 0; }
  File& file_of(Reg reg) { return files_[static_cast<std::size_t>(bank_of(reg))]; }
  /// That of kNoReg is kNowhere, which saves a test for every operand.
  std::int8_t& place(Reg reg) { return places_[reg + 1]; }

  template <bool kWrite>
  void scan() {
    for (const Bank bank : {Bank::kInt, Bank::kVector, Bank::kMask}) {
      files_[static_cast<std::size_t>(bank)] = {
          (std::uint64_t{1} << register_count(function_.target, bank)) - 1};
    }
    for (std::int8_t& where : places_) where = std::min(where, kNowhere);
    const int size = static_cast<int>(function_.code.size());
    for (int at = 0; at < size; ++at) {
      const Instruction& current = function_.code[at];
      const Reg result = current.result;
      if (result != kNoReg && (liveness_.is_dead(result) || stays_in_memory(current))) {
        release_ending(at);
        continue;
      }
      Operands real = read_sources<kWrite>(current);
      // The result may take the register of a source that ends here.
      release_ending(at, result);
      if (result != kNoReg)
        real.result = place(result) >= 0 ? place(result) : give_result(current, real);
      if constexpr (kWrite) write(current, real);
      if (result != kNoReg && liveness_.end(result) == at) release(result);
      return_loans();
    }
  }

  /// With no code to run, a constant or a declaration can go to memory without borrowing a
  /// register.
  bool stays_in_memory(const Instruction& current) {
    const Reg result = current.result;
    if (!is_constant(result) && current.op != Op::kDeclare) return false;
    if (place(result) != kInMemory && file_of(result).free == 0 &&
        liveness_.cost(result) <= liveness_.cost(cheapest(result, current))) {
      place(result) = kInMemory;
    }
    return place(result) == kInMemory;
  }

  template <bool kWrite>
  Operands read_sources(const Instruction& current) {
    Operands real = {
        {place(current.sources[0]), place(current.sources[1]), place(current.sources[2])},
        place(current.address.base),
        place(current.address.index)};
    const Reg lowest =
        std::min(std::min(std::min(real.sources[0], real.sources[1]), real.sources[2]),
                 std::min(real.base, real.index));
    if (lowest != kInMemory && current.temporary == kNoReg) return real;
    for (int i = 2; i >= 0; --i) {
      const Reg source = current.sources[i];
      if (real.sources[i] != kInMemory) continue;
      const bool folds = current.from_memory < 0 && real.from_home < 0 &&
                         (memory_sources(current.op) >> i & 1) != 0 &&
                         std::ranges::count(current.sources, source) == 1;
      real.sources[i] = folds ? kNoReg : reload<kWrite>(source, current);
      if (folds) real.from_home = i;
    }
    if (real.base == kInMemory) real.base = reload<kWrite>(current.address.base, current);
    if (real.index == kInMemory) real.index = reload<kWrite>(current.address.index, current);
    if (current.temporary != kNoReg) real.temporary = borrow(current.temporary, current);
    return_loans();
    return real;
  }

  template <bool kWrite>
  int reload(Reg reg, const Instruction& current) {
    for (int i = 0; i < loan_count_; ++i) {
      if (loans_[i].reg == reg) return loans_[i].real;
    }
    const int real = borrow(reg, current);
    if constexpr (kWrite) {
      out_.push_back(
          {.op = Op::kReload, .bank = bank_of(reg), .result = real, .address = home(reg)});
    }
    return real;
  }

  int give_result(const Instruction& current, const Operands& real) {
    const Reg result = current.result;
    // Taking the register of a source saves a move, an FMA or an integer instruction its copy.
    std::uint64_t wishes = 0;
    if (current.op == Op::kFma || current.op == Op::kMove || bank_of(result) == Bank::kInt) {
      for (const Reg source : real.sources) wishes |= std::uint64_t{1} << (source & 63);
    }
    if (place(result) == kInMemory) return borrow(result, current, wishes);
    return place(result) = static_cast<std::int8_t>(take(result, current, wishes));
  }

  void write(const Instruction& current, const Operands& real) {
    if (current.op != Op::kMove || real.result != real.sources[0]) {
      Instruction& out = out_.emplace_back(current);
      out.result = real.result;
      for (int i = 0; i < 3; ++i) out.sources[i] = real.sources[i];
      out.temporary = real.temporary;
      out.address.base = real.base;
      out.address.index = real.index;
      if (real.from_home >= 0) {
        out.from_memory = static_cast<std::int8_t>(real.from_home);
        out.address = home(current.sources[real.from_home]);
      }
    }
    if (place(current.result) != kInMemory) return;
    out_.push_back({.op = Op::kSpill,
                    .bank = bank_of(current.result),
                    .sources = {real.result, kNoReg, kNoReg},
                    .address = home(current.result)});
  }

  void release(Reg reg) {
    if (place(reg) < 0) return;
    file_of(reg).free |= std::uint64_t{1} << place(reg);
    place(reg) = kNowhere;
  }

  void release_ending(int at, Reg except = kNoReg) {
    liveness_.for_each_ending(at, [&](Reg reg) {
      if (reg != except) release(reg);
    });
  }

  void return_loans() {
    for (; loan_count_ > 0; --loan_count_) {
      const Loan& loan = loans_[loan_count_ - 1];
      file_of(loan.reg).free |= std::uint64_t{1} << loan.real;
    }
  }

  /// Of the values that fill the bank of `reg`, the cheapest that `current` does not touch.
  Reg cheapest(Reg reg, const Instruction& current) {
    Reg best = kNoReg;
    for (int real = 0; real < register_count(function_.target, bank_of(reg)); ++real) {
      const Reg holder = file_of(reg).holder[real];
      if (best != kNoReg && liveness_.cost(holder) >= liveness_.cost(best)) continue;
      bool busy = place(holder) != real || holder == current.result;
      for_each_read(current, [&](Reg read) { busy = busy || read == holder; });
      if (!busy) best = holder;
    }
    return best;
  }

  int take(Reg reg, const Instruction& current, std::uint64_t wishes) {
    File& file = file_of(reg);
    if (file.free == 0) [[unlikely]] {
      const Reg victim = cheapest(reg, current);
      release(victim);
      place(victim) = kInMemory;
    }
    const int real = std::countr_zero((file.free & wishes) != 0 ? file.free & wishes : file.free);
    file.free &= ~(std::uint64_t{1} << real);
    file.used |= std::uint64_t{1} << real;
    file.holder[real] = reg;
    return real;
  }

  int borrow(Reg reg, const Instruction& current, std::uint64_t wishes = 0) {
    const int real = take(reg, current, wishes);
    loans_[loan_count_++] = {reg, real};
    return real;
  }

  Address home(Reg reg) {
    if (is_constant(reg)) {
      return {.offset = function_.registers[reg].constant, .space = Address::Space::kConstants};
    }
    std::int32_t& slot = slots_[reg];
    if (slot < 0) {
      const int size = bank_of(reg) == Bank::kVector
                           ? function_.target.lane_bytes() * function_.target.lanes
                           : 8;
      slot = (function_.frame_bytes + size - 1) & -size;
      function_.frame_bytes = slot + size;
    }
    return {.offset = slot, .space = Address::Space::kFrame};
  }

  Function& function_;
  Liveness liveness_;
  std::vector<std::int8_t> places_;
  std::vector<std::int32_t> slots_;  // In the frame.
  std::vector<Instruction> out_;
  std::array<File, 3> files_;
  std::array<Loan, 6> loans_ = {};
  int loan_count_ = 0;
};

}  // namespace

void allocate_registers(Function& function) { Allocator(function).run(); }

}  // namespace rowjit::jit::cpu
