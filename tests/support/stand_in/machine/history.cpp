#include "tests/support/stand_in/machine/history.hpp"

#include <algorithm>

namespace rowjit::stand_in {
namespace {

constexpr std::size_t kChunkStamps = 8 * kPageBytes;
/// 256 MiB. Fresh memory costs more in page faults than the checks that use it.
constexpr std::size_t kKeptChunks = 4096;

}  // namespace

void History::forget() {
  ++epoch_;
  chunk_ = used_ = 0;
  if (chunks_.size() > kKeptChunks) chunks_.resize(kKeptChunks);
}

Stamp* History::allocate(int granule_bits) {
  const std::size_t count = kPageBytes >> granule_bits;
  if (used_ + count > kChunkStamps) {
    ++chunk_;
    used_ = 0;
  }
  if (chunk_ == chunks_.size()) chunks_.emplace_back(kChunkStamps);
  Stamp* stamps = &chunks_[chunk_][used_];
  used_ += count;
  std::fill_n(stamps, count, Stamp{});
  return stamps;
}

void History::prepare(HistoryPage& page, int access_bits, bool writes) {
  if (page.epoch != epoch_) page = {nullptr, nullptr, epoch_, access_bits};
  if (page.granule_bits > access_bits) {
    for (Stamp** stamps : {&page.reads, &page.writes}) {
      if (*stamps == nullptr) continue;
      Stamp* finer = allocate(access_bits);
      for (std::size_t i = 0; i < kPageBytes >> access_bits; ++i) {
        finer[i] = (*stamps)[i >> (page.granule_bits - access_bits)];
      }
      *stamps = finer;
    }
    page.granule_bits = access_bits;
  }
  Stamp*& needed = writes ? page.writes : page.reads;
  if (needed == nullptr) needed = allocate(page.granule_bits);
}

}  // namespace rowjit::stand_in
