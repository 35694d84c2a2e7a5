// A GPU's machine code, and how much of it a launch on the stand-in would have run.
//
// The stand-in runs PTX, and counts how often a warp reaches each line. A cubin says which line
// each machine instruction came from. The compiler moves instructions between basic blocks, so the
// instructions of a block vote on how often it ran.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/stand_in/profile.hpp"

namespace bench {

struct MachineInstruction {
  std::string opcode;  ///< With its modifiers, such as "LDG.E.128".
  std::string operands;
  bool guarded = false;
  int line = 0;  ///< Of the PTX.
};

struct BasicBlock {
  std::vector<MachineInstruction> instructions;
  bool branches_back = false;
  bool is_in_loop = false;
};

/// In the order of their addresses. It lacks the compiler's own rare paths: the subroutines for
/// extreme operands of a division or a root, and the shuffles for a warp that has diverged.
using MachineKernel = std::vector<BasicBlock>;

/// The kernels of a cubin that has line information, by name. Needs nvdisasm on the path.
std::map<std::string, MachineKernel> disassemble(std::string_view cubin);

/// The instructions that reach local memory, where the compiler spills registers.
int count_spills(const MachineKernel& kernel);

/// Over all warps of the launch. One that a guard turns off counts too, as it is still issued.
double count_instructions(const MachineKernel& kernel,
                          const rowjit::stand_in::LaunchProfile& launch);

/// The most bytes that a warp has asked for and not yet used while a load is under way, as a mean
/// over all bytes. `loaded` gives those that count, of all that a line of PTX loaded.
double bytes_in_flight(const MachineKernel& kernel, const rowjit::stand_in::LaunchProfile& launch,
                       const std::function<double(const rowjit::stand_in::LineProfile&)>& loaded);

}  // namespace bench
