// Runs a kernel on the host, and checks what it does.
#pragma once

#include <array>
#include <memory>
#include <stdexcept>
#include <vector>

#include "tests/support/stand_in/control.hpp"
#include "tests/support/stand_in/machine/region.hpp"
#include "tests/support/stand_in/profile.hpp"

namespace rowjit::stand_in {

struct Fault : std::runtime_error {
  enum Kind : uint8_t { kIllegalAddress, kMisaligned, kTimeout, kOther };

  Fault(Kind what_kind, const std::string& text) : runtime_error(text), kind(what_kind) {}
  Kind kind;
};

using Extent = std::array<uint32_t, 3>;
inline uint64_t volume(const Extent& extent) { return uint64_t{extent[0]} * extent[1] * extent[2]; }

struct Launch {
  Extent grid;
  Extent block;
  uint32_t dynamic_shared_bytes;
  int device = 0;
  std::vector<uint8_t> parameters{};
};

struct Block;

/// What outlasts a launch. It runs one at a time.
struct Machine {
  Machine();
  ~Machine();

  /// Throws Fault.
  void run(const Kernel& kernel, const Launch& launch, const Config& config);

  AddressSpace memory;
  Traffic traffic;
  uint64_t watched_address = 0;
  uint64_t watched_bytes = ~uint64_t{0};
  int64_t warp_instructions = 0;
  /// Empty, or one for each instruction of the kernel that runs.
  std::vector<LineProfile> profile;

  // Kept only so that a small launch allocates little.
  History global_history;
  std::vector<Block> blocks;
};

}  // namespace rowjit::stand_in
