#include "runtime/cuda/launch/passes.hpp"

#include <algorithm>

#include "jit/schedule/sweeps.hpp"

namespace rowjit::runtime::cuda {
namespace {

using jit::divide_up;
using jit::cuda::kResidentThreads;
using jit::cuda::StageCode;
using jit::cuda::SweepCode;
using jit::cuda::Tiling;

// A thread adds at most this many rows in a chain. Fewer would mean more partial sums to move.
constexpr std::int64_t kRowsPerPartial = 256;
// A launch is reckoned to take as long as one block does for this many batches.
constexpr std::int64_t kBatchesPerLaunch = 4;
// A stash of less than a quarter of the row would not repay the blocks that it crowds out.
constexpr std::int64_t kLeastStashedShare = 4;

/// Of whole runs.
std::int64_t chunks_in(const Tiling& tiling, std::int64_t columns) {
  return divide_up(columns, tiling.run_columns()) * tiling.run_columns() / tiling.chunk_columns() *
         tiling.side;
}

int resident_blocks(const Tiling& tiling) { return kResidentThreads / tiling.class_threads; }

int sum_bytes(const StageCode& code) { return code.sums * code.tiling.width * 4; }

/// Whether a block for each piece is sooner done than one for the row, for all their launches.
bool repays_launches(const StageCode& code, std::int64_t cols) {
  int sweeps = 0, launches = code.sweeps.back().reductions > 0 ? 1 : 0;
  for (const SweepCode& sweep : code.sweeps) {
    if (sweep.head) continue;
    ++sweeps;
    launches += sweep.is_revised() ? 3 : 1;
  }
  return launches == 1 ||
         divide_up(cols, code.tiling.batch_columns()) * sweeps >= kBatchesPerLaunch * launches;
}

}  // namespace

Passes::Passes(const StageCode& code, std::int64_t groups, std::int64_t cols, const Properties& gpu)
    : code_(code),
      groups_(groups),
      cols_(cols),
      parts_(groups),
      resident_(std::int64_t{gpu.multiprocessors} * resident_blocks(code.tiling)),
      room_(gpu.shared_bytes - code.tiling.static_shared_bytes()) {
  if (code.tiling.streamed) {
    choose_blocks();
    share_out_memory();
  }
  if (code.sums > 0) {
    // The parts decide the bits, so they must not depend on which outputs a call has. Pieces count
    // only where even one sum would need them.
    const int blocks = fits(cols, code.tiling.width * 4) ? 1 : blocks_;
    const std::int64_t at_once = std::max<std::int64_t>(resident_ / blocks, 1);
    parts_ = std::min(groups, divide_up(groups, at_once * kRowsPerPartial) * at_once);
  }
}

bool Passes::fits(std::int64_t columns, int chunk_bytes) const {
  return chunk_bytes == 0 || chunks_in(code_.tiling, columns) <= room_ / chunk_bytes;
}

// A block takes a whole row if that lets it read the row once. It cannot if there is no room for
// the row's partial sums.
void Passes::choose_blocks() {
  const Tiling& tiling = code_.tiling;
  piece_batches_ = tiling.piece_batches(cols_);
  const bool is_held = code_.stash_bytes > 0 && fits(cols_, code_.stash_bytes + sum_bytes(code_));
  const bool are_few = code_.may_split && groups_ <= few_groups();
  if (!fits(cols_, sum_bytes(code_)) || (are_few && !is_held && repays_launches(code_, cols_)))
    blocks_ = static_cast<int>(divide_up(cols_, piece_batches_ * tiling.batch_columns()));
  if (blocks_ == 1) return;

  if (are_few || code_.sweeps.back().reductions > 0) recorded_ = blocks_;
  for (const SweepCode& sweep : code_.sweeps) {
    int records = sweep.head ? 1 : recorded_;
    if (sweep.is_revised()) records += recorded_ + jit::kMaxRevisions - 1;
    group_records_ += std::int64_t{records} * (tiling.threads / 32) * sweep.reductions *
                      tiling.unit_rows() * tiling.side;
  }
}

// The sums come first, as they are both read and written for each row.
void Passes::share_out_memory() {
  const Tiling& tiling = code_.tiling;
  const std::int64_t columns = blocks_ == 1 ? cols_ : piece_batches_ * tiling.batch_columns();
  if (code_.sums > 0 && fits(columns, sum_bytes(code_)))
    sum_chunks_ = static_cast<int>(chunks_in(tiling, columns));
  if (blocks_ > 1 || code_.stash_bytes == 0) return;

  const std::int64_t runs_in_room =
      (room_ - sum_chunks_ * sum_bytes(code_)) / (chunks_in(tiling, 1) * code_.stash_bytes);
  std::int64_t runs = divide_up(cols_, tiling.run_columns());
  if (runs > runs_in_room) {
    const std::int64_t most = runs_in_room / resident_blocks(tiling);
    runs = most * kLeastStashedShare >= runs ? most : 0;
  }
  stash_columns_ = static_cast<int>(runs * tiling.run_columns());
}

// A sweep is often redone once, as in rows with a trend. One block makes any further passes.
Passes::Step Passes::step_from(int first_pass) const {
  if (blocks_ == 1) return {1, kToTheEnd};
  const SweepCode& last = code_.sweeps.back();
  if (recorded_ == 1 && first_pass < last.pass) return {1, last.pass - 1};
  for (const SweepCode& sweep : code_.sweeps) {
    if (sweep.head || first_pass > sweep.last_pass) continue;
    const int pass = std::max(first_pass, sweep.pass);
    if (pass > sweep.pass + 1) return {1, sweep.last_pass};
    return {blocks_, sweep.reductions > 0 ? pass : kToTheEnd};
  }
  return {1, kToTheEnd};
}

int Passes::set_up(jit::cuda::SweepCall& call, int first_pass, CUdeviceptr records) const {
  const Step step = step_from(first_pass);
  const int last_sweep = code_.sweeps.back().pass;
  const bool accumulates =
      code_.sums > 0 && first_pass <= last_sweep && last_sweep <= step.last_pass;
  call.groups = groups_;
  call.parts = accumulates ? parts_ : groups_;
  call.ahead = code_.tiling.group_units() *
               (accumulates ? parts_ : std::max<std::int64_t>(resident_ / step.blocks, 1));
  call.followed_units = call.row_rank == 1 ? std::max<std::int64_t>(call.units - call.ahead, 0) : 0;
  call.blocks = step.blocks;
  call.piece_batches = static_cast<int>(piece_batches_);
  call.first_pass = first_pass;
  call.last_pass = step.last_pass;
  call.recorded = recorded_;
  call.records = group_records_ > 0 ? records : 0;
  call.group_records = group_records_;
  call.sum_chunks = accumulates ? sum_chunks_ : 0;
  call.stash_offset = call.sum_chunks * sum_bytes(code_);
  call.stash_chunks = static_cast<int>(chunks_in(code_.tiling, stash_columns_));
  call.stash_columns = stash_columns_;
  return call.stash_offset + call.stash_chunks * code_.stash_bytes;
}

}  // namespace rowjit::runtime::cuda
