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

/// A multiprocessor has the registers for this many threads of any sweep kernel along the rows. All
/// kernels of a stage are launched by this number, and so cut the rows into the same parts.
inline constexpr int kResidentThreads = 512;

/// A sweep is one pass along the row, or several if it may be redone.
struct SweepCode {
  int pass, last_pass;
  bool head;
  int reductions;

  [[nodiscard]] bool is_revised() const { return last_pass > pass; }
};

/// A part of a scalar stage, which some of its kernel's blocks run. See jobs.hpp.
struct Job {
  enum class Kind : std::uint8_t {
    kStores,  ///< For each position along `kept`: the reductions over `reduced`, then the stores.
    kTotals,  ///< Reductions with one result, whose parts it leaves in the workspace.
    kCheck,   ///< Every `expect` of the Plan.
  };
  Kind kind;
  ir::AxisSet kept = 0, reduced = 0;
  std::vector<ir::NodeId> nodes = {};  ///< Its stores, reductions or expectations.
  int first_total = 0;
  int phase = 0;  ///< It waits for the jobs of earlier phases.
};

/// A reduction with one result. In a scalar stage, the `uniform` with its number stands for it.
struct Total {
  ir::AxisSet axes;
  bool is_max;
};

/// What a GPU runs for one stage.
struct StageCode {
  int sums = 0;  ///< Across rows, for each column.
  std::vector<SweepCode> sweeps;
  int stash_bytes = 0;          ///< Of each chunk of a streamed row, that later sweeps read again.
  bool may_split = false;       ///< Several blocks may share a streamed row.
  bool may_be_stopped = false;  ///< By an `expect` in an earlier stage.
  Tiling tiling;
  int row_values = 0;  ///< Of each row, that a thread holds across a reduction.
  /// They give the same bits. The last takes whatever the layout allows.
  std::vector<Kernel> kernels;

  std::vector<Job> jobs;    ///< Of a scalar stage, in the order of their phases.
  bool is_in_next = false;  ///< This scalar stage has no kernel: the next stage's blocks run it.
  std::vector<int> own_values;   ///< In that next stage, the intermediates that it gives,
  int own_operands = 0;          ///< and the number of its operands.
  bool clears_counters = false;  ///< It runs first, and a later kernel has phases.

  [[nodiscard]] bool has_phases() const {
    return !jobs.empty() && jobs.front().phase != jobs.back().phase;
  }
};

struct Plan : jit::Plan {
  Variant variant;
  std::vector<StageCode> stage_code;  ///< One for each of `stages`.
  bool expects = false;               ///< A stage has an `expect` or a `check`.
  std::string source;                 ///< CUDA C++ that needs no header.
  std::vector<std::string> options;   ///< That NVRTC must be given for it.
  std::vector<Total> totals = {};
};

/// A pure function of a verified Program. If `report` is given, a readable account of the stages
/// and their schedules is added to it.
Plan compile(const ir::Program& program, const Variant& variant, std::string* report = nullptr);

}  // namespace rowjit::jit::cuda
