// Collects the code of a kernel over virtual registers, then packs those into few Words.
#pragma once

#include <unordered_map>
#include <vector>

#include "tests/support/stand_in/ptx/program.hpp"

namespace rowjit::stand_in {

enum class Width : uint8_t { predicate, narrow, wide };

class Builder {
 public:
  explicit Builder(Kernel& kernel) : kernel_(kernel) {}

  Kernel& kernel() const { return kernel_; }
  Slot make_register(Width width);
  /// It can be read at either width.
  Slot constant(uint64_t value);
  Slot special(Special special, int axis);

  Width width(Slot slot) const { return widths_[slot]; }
  uint64_t constant_value(Slot slot) const { return constants_[-slot / 2 - 1]; }

  /// NVRTC gives nearly every value a register of its own. Unpacked, the registers of a block would
  /// take megabytes, and every instruction would miss the cache.
  void finish();

 private:
  Kernel& kernel_;
  std::vector<Width> widths_;
  std::vector<uint64_t> constants_;
  std::unordered_map<uint64_t, Slot> constant_slots_;
};

}  // namespace rowjit::stand_in
