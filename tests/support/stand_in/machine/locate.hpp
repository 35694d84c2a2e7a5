#pragma once

#include "tests/support/stand_in/machine/threads.hpp"

namespace rowjit::stand_in {

struct Places {
  uint8_t* bytes[kLanes];  ///< The host's address for each active lane.
  Mask global = 0;         ///< The lanes whose place is in global memory.
};

/// Checks, records and counts an access of `bytes` by each lane of `mask`, but moves no data.
void locate(Warp& warp, const Instruction& instruction, Mask mask, uint32_t bytes, Places& places);

}  // namespace rowjit::stand_in
