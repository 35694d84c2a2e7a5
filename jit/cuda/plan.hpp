// A Plan for a GPU: the source of its kernels, and what it takes to launch them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "jit/cuda/tiling.hpp"
#include "jit/plan.hpp"

namespace rowjit::jit::cuda {

enum class Access : std::uint8_t { kAligned, kUnaligned, kGeneral };

struct Kernel {
  std::string name;
  Access access;
  /// A multiprocessor has room for this many blocks: the compiler is held to it. With 0 it
  /// chooses, which is only for kernels that take a block for each group.
  int resident_blocks;
};

/// Kernels that accumulate have room for this many threads on a multiprocessor, whatever their
/// access, so that all of them cut the rows into the same parts.
inline constexpr int kAccumulatingThreads = 512;

/// What a GPU runs for one stage.
struct StageCode {
  bool accumulates = false;
  bool may_be_stopped = false;  ///< By an `expect` in an earlier stage.
  Tiling tiling;
  int batch_bytes = 0;  ///< What a thread loads before it uses any of it.
  int mask_bytes = 0;   ///< Those of them that are of masks, whose chunks are shorter.
  int row_values = 0;   ///< Of each row, that a thread holds across a reduction.
  /// They give the same bits. The last takes whatever the layout allows.
  std::vector<Kernel> kernels;
};

struct Plan : jit::Plan {
  Variant variant;
  std::vector<StageCode> stage_code;  ///< One for each of `stages`.
  bool expects = false;               ///< A ScalarStage has an `expect`.
  std::string source;                 ///< CUDA C++ that needs no header.
  std::vector<std::string> options;   ///< That NVRTC must be given for it.
};

/// A pure function of a verified Program. If `report` is given, a readable account of the stages
/// and their schedules is added to it.
Plan compile(const ir::Program& program, const Variant& variant, std::string* report = nullptr);

}  // namespace rowjit::jit::cuda
