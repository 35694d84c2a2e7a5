// What NVIDIA's compiler and disassembler tell of a Plan, with no GPU.
#pragma once

#include <string>

namespace bench {

/// Instructions that reach global memory.
struct Accesses {
  int wide_loads = 0;  ///< Of 128 bits.
  int wide_stores = 0;
  int narrow = 0;  ///< A row's statistics and the words that blocks exchange are among these.
};

struct MachineCode {
  // Over all kernels of the Plan.
  int most_registers = 0;
  int spill_bytes = 0;
  int local_bytes = 0;

  int first_registers = 0;  ///< Of the first kernel, which for an op on keys groups them.

  // Of the aligned kernel. All 0 for a Plan that only groups keys.
  int registers = 0;
  int shared_bytes = 0;
  int resident_threads = 0;  ///< On one multiprocessor.
  int batch_bytes = 0;       ///< What a thread loads before it uses any of it.
  int mask_bytes = 0;        ///< Those of them that are of masks, whose chunks are shorter.
  int slots = 0;             ///< The 16-byte chunks that it stores in one turn of a sweep.
  Accesses accesses;
  Accesses unaligned_accesses;  ///< Of its unaligned twin.

  [[nodiscard]] int bytes_in_flight() const { return resident_threads * batch_bytes; }
};

/// For sm_80, sm_90 or sm_120. Needs nvdisasm on the path.
MachineCode inspect(const std::string& descriptor, int arch);

}  // namespace bench
