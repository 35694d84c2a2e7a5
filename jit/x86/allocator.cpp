// Linear scan. A virtual register lives either in one real register or in memory, all its life.
// When a bank is full, the live value that is cheapest to use from memory is spilled: on x86 most
// such uses fold into their instruction, and a constant needs no store at all.
//
// A scan that spills is run again to write the code. That one always fits, because a spilled value
// borrows a register only at instructions where it used to hold one.
#include "jit/x86/allocator.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "jit/target.hpp"

namespace rowjit::jit::x86 {
namespace {

// A spilled definition is a store, and makes the next use wait for it.
constexpr float kDefinitionCost = 4;
constexpr float kRarely = 1.0F / 64;

struct Interval {
  std::int32_t start = -1, end = -1;
  float cost = 0;
  std::int32_t slot = -1;  // In the frame.
  std::int16_t real = -1;
  bool spilled = false;
};

template <class Visit>
void for_each_read(const Instruction& instruction, Visit visit) {
  for (const Reg reg : {instruction.sources[0], instruction.sources[1], instruction.sources[2],
                        instruction.address.base, instruction.address.index}) {
    if (reg != kNoReg) visit(reg);
  }
}

class Allocator {
 public:
  explicit Allocator(Function& function)
      : function_(function), intervals_(function.registers.size()) {}

  void run() {
    measure_intervals();
    out_.reserve(function_.code.size() * 5 / 4);
    while (!scan()) {
    }
    function_.code = std::move(out_);
    function_.registers.clear();
  }

 private:
  struct File {
    std::uint64_t free = 0;
    std::array<Reg, 32> holder = {};
  };
  /// A register that a spilled value has for one instruction.
  struct Loan {
    Reg reg;
    int real;
  };

  [[nodiscard]] Bank bank_of(Reg reg) const { return function_.registers[reg].bank; }
  [[nodiscard]] bool is_constant(Reg reg) const { return function_.registers[reg].constant >= 0; }
  File& file_of(Reg reg) { return files_[static_cast<std::size_t>(bank_of(reg))]; }

  void measure_intervals() {
    struct Region {
      int start;
      float frequency, outer;
      bool loop;
    };
    const std::vector<Instruction>& code = function_.code;
    std::vector<int> loop_end(code.size());
    std::vector<Region> open;
    for (int at = 0; at < std::ssize(code); ++at) {
      if (code[at].op == Op::kLoop) open.push_back({at, 0, 0, true});
      if (code[at].op != Op::kRepeatIf) continue;
      loop_end[open.back().start] = at;
      open.pop_back();
    }
    open.push_back({-1, 1, 1, false});
    for (int at = 0; at < std::ssize(code); ++at) {
      const Instruction& instruction = code[at];
      const float frequency = open.back().frequency;
      // What is alive before a loop and touched inside it stays alive to the loop's end.
      const auto touch = [&](Reg reg, float cost) {
        Interval& interval = intervals_[reg];
        interval.cost += cost * frequency;
        interval.end = std::max(interval.end, at);
        if (interval.start > open.back().start) return;
        for (const Region& region : open) {
          if (!region.loop || region.start < interval.start) continue;
          interval.end = std::max(interval.end, loop_end[region.start] + 1);
          break;
        }
      };
      for_each_read(instruction, [&](Reg reg) {
        if (intervals_[reg].start < 0) intervals_[reg].spilled = true;  // A constant in memory.
        touch(reg, 1);
      });
      if (const Reg result = instruction.result; result != kNoReg) {
        if (intervals_[result].start < 0) intervals_[result].start = at;
        touch(result, is_constant(result) ? 0 : kDefinitionCost);
      }
      if (instruction.op < Op::kLoop) continue;
      if (instruction.op == Op::kLoop) {
        open.push_back({at, frequency * static_cast<float>(instruction.imm), frequency, true});
      } else if (instruction.op == Op::kIf || instruction.op == Op::kIfRarely) {
        open.push_back(
            {at, frequency * (instruction.op == Op::kIf ? 1 : kRarely), frequency, false});
      } else if (instruction.op == Op::kElse) {
        open.back().frequency = open.back().outer;
      } else {
        open.pop_back();
      }
    }
    dying_.assign(code.size() + 1, kNoReg);
    next_dying_.resize(intervals_.size());
    for (Reg reg = 0; reg < std::ssize(intervals_); ++reg) {
      Interval& interval = intervals_[reg];
      if (interval.start < 0) continue;
      if (is_constant(reg) && interval.end == interval.start) interval.spilled = true;  // Unused.
      next_dying_[reg] = std::exchange(dying_[interval.end], reg);
    }
  }

  /// False if it had to spill.
  bool scan() {
    out_.clear();
    spilled_ = false;
    function_.int_registers = 0;
    for (const Bank bank : {Bank::kInt, Bank::kVector, Bank::kMask}) {
      files_[static_cast<std::size_t>(bank)].free =
          (std::uint64_t{1} << register_count(function_.isa, bank)) - 1;
    }
    for (Interval& interval : intervals_) interval.real = -1;
    for (int at = 0; at < std::ssize(function_.code); ++at) {
      rewrite(function_.code[at], at);
      release_dying(at);
    }
    return !spilled_;
  }

  void release(Reg reg) {
    Interval& interval = intervals_[reg];
    if (interval.real >= 0) file_of(reg).free |= std::uint64_t{1} << interval.real;
    interval.real = -1;
  }

  void release_dying(int at) {
    for (Reg reg = dying_[at]; reg != kNoReg; reg = next_dying_[reg]) release(reg);
  }

  void return_loans() {
    for (; loan_count_ > 0; --loan_count_) {
      const Loan& loan = loans_[loan_count_ - 1];
      file_of(loan.reg).free |= std::uint64_t{1} << loan.real;
    }
  }

  void spill(Reg reg) {
    release(reg);
    intervals_[reg].spilled = true;
    spilled_ = true;
  }

  /// Of the values that fill the bank of `reg`, the cheapest that `current` does not touch.
  Reg cheapest(Reg reg, const Instruction& current) {
    Reg best = kNoReg;
    for (int real = 0; real < register_count(function_.isa, bank_of(reg)); ++real) {
      const Reg holder = file_of(reg).holder[real];
      bool busy = intervals_[holder].real != real || holder == current.result;
      for_each_read(current, [&](Reg read) { busy = busy || read == holder; });
      if (!busy && (best == kNoReg || intervals_[holder].cost < intervals_[best].cost))
        best = holder;
    }
    return best;
  }

  int take(Reg reg, const Instruction& current, int wish = -1) {
    File& file = file_of(reg);
    if (file.free == 0) spill(cheapest(reg, current));
    const int real = wish >= 0 && (file.free >> wish & 1) != 0 ? wish : std::countr_zero(file.free);
    file.free &= ~(std::uint64_t{1} << real);
    file.holder[real] = reg;
    if (bank_of(reg) == Bank::kInt) {
      function_.int_registers = std::max(function_.int_registers, real + 1);
    }
    return real;
  }

  int borrow(Reg reg, const Instruction& current, int wish = -1) {
    const int real = take(reg, current, wish);
    loans_[loan_count_++] = {reg, real};
    return real;
  }

  Address home(Reg reg) {
    if (is_constant(reg)) {
      return {.offset = function_.registers[reg].constant, .space = Address::Space::kConstants};
    }
    std::int32_t& slot = intervals_[reg].slot;
    if (slot < 0) {
      const int size = bank_of(reg) == Bank::kVector ? 4 * lanes_of(function_.isa) : 8;
      slot = (function_.frame_bytes + size - 1) & -size;
      function_.frame_bytes = slot + size;
    }
    return {.offset = slot, .space = Address::Space::kFrame};
  }

  int read(Reg reg, const Instruction& current) {
    if (reg == kNoReg) return kNoReg;
    if (!intervals_[reg].spilled) return intervals_[reg].real;
    for (int i = 0; i < loan_count_; ++i) {
      if (loans_[i].reg == reg) return loans_[i].real;
    }
    const int real = borrow(reg, current);
    out_.push_back({.op = Op::kReload, .bank = bank_of(reg), .result = real, .address = home(reg)});
    return real;
  }

  void rewrite(const Instruction& current, int at) {
    const Reg result = current.result;
    if (result != kNoReg && (is_constant(result) || current.op == Op::kDeclare)) {
      // With no code to run, these can go to memory without borrowing a register.
      if (!intervals_[result].spilled && file_of(result).free == 0 &&
          intervals_[result].cost <= intervals_[cheapest(result, current)].cost) {
        spill(result);
      }
      if (intervals_[result].spilled) return;
    }

    Instruction real = current;
    for (int i = 2; i >= 0; --i) {
      const Reg source = current.sources[i];
      if (source == kNoReg) continue;
      if (intervals_[source].spilled && real.from_memory < 0 &&
          (memory_sources(current.op) >> i & 1) != 0 &&
          std::ranges::count(current.sources, source) == 1) {
        real.from_memory = static_cast<std::int8_t>(i);
        real.address = home(source);
        real.sources[i] = kNoReg;
      } else {
        real.sources[i] = read(source, current);
      }
    }
    if (current.address.base != kNoReg) {
      real.address.base = read(current.address.base, current);
      real.address.index = read(current.address.index, current);
    }
    if (current.temporary != kNoReg) real.temporary = borrow(current.temporary, current);
    if (result == kNoReg) {
      out_.push_back(real);
      return return_loans();
    }

    // The result may take the register of a source that ends here. That saves an FMA its move.
    return_loans();
    if (intervals_[result].end != at || intervals_[result].real < 0) release_dying(at);
    int wish = -1;
    for (int i = 0; i < 3 && wish < 0; ++i) {
      const Reg source = current.sources[i];
      if (real.sources[i] != kNoReg && bank_of(source) == bank_of(result) &&
          (file_of(result).free >> real.sources[i] & 1) != 0) {
        wish = real.sources[i];
      }
    }
    Interval& interval = intervals_[result];
    if (!interval.spilled && interval.real < 0) {
      interval.real = static_cast<std::int16_t>(take(result, current, wish));
    }
    real.result = interval.spilled ? borrow(result, current, wish) : interval.real;
    if (current.op != Op::kMove || real.result != real.sources[0]) out_.push_back(real);
    if (interval.spilled) {
      out_.push_back({.op = Op::kSpill,
                      .bank = bank_of(result),
                      .sources = {real.result, kNoReg, kNoReg},
                      .address = home(result)});
    }
    return_loans();
  }

  Function& function_;
  std::vector<Interval> intervals_;
  std::vector<Reg> dying_,
      next_dying_;  // For each instruction, a list of the values that end there.
  std::vector<Instruction> out_;
  std::array<File, 3> files_;
  std::array<Loan, 6> loans_ = {};
  int loan_count_ = 0;
  bool spilled_ = false;
};

}  // namespace

void allocate_registers(Function& function) { Allocator(function).run(); }

}  // namespace rowjit::jit::x86
