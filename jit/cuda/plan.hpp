// A Plan for a GPU: the source of its kernels, and what it takes to launch them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "jit/cuda/tiling.hpp"
#include "jit/outline.hpp"

namespace rowjit::jit::cuda {

/// A kernel's one parameter, as in prelude/thread.cuh. It takes only the operands that it has.
struct Arguments {
  struct Operand {
    std::uint64_t data;
    ir::PerAxis row_strides, column_strides;
  };
  std::int64_t units, groups, parts, cols, inner_rows;
  ir::PerAxis row_extents, column_extents;
  int row_rank, column_rank, team_blocks, teams;
  std::uint64_t mail, stopped;
  std::uint64_t in_place;  ///< A bit for each operand that is an output in an input's memory.
  Uniforms uniforms;
  std::array<Operand, kMaxStageOperands> operands;
};
static_assert(sizeof(Arguments) <= 4096, "the limit on a kernel's parameters");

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

struct Stage : StageOutline {
  bool accumulates = false;
  bool may_be_stopped = false;  ///< By an `expect` in an earlier stage.
  Tiling tiling;
  int batch_bytes = 0;  ///< What a thread loads before it uses any of it.
  int mask_bytes = 0;   ///< Those of them that are of masks, whose chunks are shorter.
  int row_values = 0;   ///< Of each row, that a thread holds across a reduction.
  /// They give the same bits. The last takes whatever the layout allows.
  std::vector<Kernel> kernels;
};

struct Plan : Outline {
  Variant variant;
  std::vector<Stage> stages;  ///< Or those of keyed.hpp or select.hpp.
  bool expects = false;
  std::string source;                ///< CUDA C++ that needs no header.
  std::vector<std::string> options;  ///< That NVRTC must be given for it.
};

/// A pure function of a verified Program. If `report` is given, a readable account of the stages
/// and their schedules is added to it.
Plan compile(const ir::Program& program, const Variant& variant, std::string* report = nullptr);

}  // namespace rowjit::jit::cuda
