// One read of the row gives the largest key of each cell. From those comes a floor that k elements
// reach, and not many more. Only the chunks that hold such a cell are read again. A floor that rose
// as it went along would stop at every element of an ascending row.
#include "runtime/cpu/ranks/sifter.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

namespace rowjit::runtime::ranking {
namespace {

using namespace jit::cpu;

// A segment is still in L2 when it is read again, and bounds the memory. Its positions are i32.
constexpr std::int64_t kSegmentColumns = 128 << 10, kMostSegmentColumns = 1 << 30;
// Up to here, counting the larger keys is the faster way to find the k-th, and to sort.
constexpr std::int64_t kMostGroupsRanked = 64, kMostRanked = 256;

constexpr std::int64_t round_up(std::int64_t size, std::int64_t unit) {
  return (size + unit - 1) & -unit;
}

void pad(std::int32_t* end) { std::fill_n(end, kWordKeys, kNoKey); }

}  // namespace

Sifter::Sifter(const Functions& functions, std::int64_t cols, std::int64_t k, Arena& arena)
    : run_(functions),
      k_(k),
      segment_(std::min(cols, std::clamp(64 * k, kSegmentColumns, kMostSegmentColumns))),
      element_bytes_(size_of(functions.executable.plan.find<jit::RankStage>()->dtype)),
      exact_{nullptr, element_bytes_, functions.executable.plan.find<jit::RankStage>()->least} {
  const std::int64_t most = std::min(cols, k + std::max(k, segment_));
  for (List* list : {&held_, &spare_})
    *list = {arena.take<std::int32_t>(most + kWordKeys), arena.take<std::int64_t>(most)};
  keys_ = arena.take<std::int32_t>(segment_ + kWordKeys);
  groups_ = arena.take<std::int32_t>(std::min(segment_, 3 * k) + kWordKeys);
  positions_ = arena.take<std::int32_t>(segment_ + 2 * kWordKeys);
  chunks_ = arena.take<std::int64_t>(segment_ / kWordKeys + 2);
  marks_ = arena.take<std::uint64_t>(segment_ / kWordKeys + 1);
}

void Sifter::scan(const std::byte* row, std::int64_t begin, std::int64_t end) {
  count_ = 0;
  exact_.row = row;
  for (std::int64_t first = begin; first < end; first += segment_)
    scan_segment(row + first * element_bytes_, first, std::min(segment_, end - first));
}

void Sifter::scan_segment(const std::byte* x, std::int64_t first, std::int64_t size) {
  const std::int64_t chunk = kChunkVectors * run_.lanes;
  const int chunk_bits = std::countr_zero(static_cast<std::uint64_t>(chunk));
  std::int32_t floor = count_ == k_ ? held_.keys[k_ - 1] + (has_coarse_keys() ? 0 : 1) : kNoKey + 1;
  // Unless few chunks can be left out, all the columns are the rest.
  std::int64_t whole = size >> chunk_bits, listed = 0;
  if (whole < 2 || 2 * whole < k_) whole = 0;
  if (whole > 0) {
    run_(kCellKeys, {.from = x, .count = whole}, keys_);
    const std::int64_t cells = whole * run_.lanes;
    pad(keys_ + cells);
    floor = raise(floor, cells);
    std::int64_t last = -1;
    for (const std::int64_t cell : std::span(positions_, sift(floor, cells, cells))) {
      const std::int64_t offset = (cell & -run_.lanes) * kChunkVectors * element_bytes_;
      chunks_[listed] = offset;
      listed += offset != std::exchange(last, offset) ? 1 : 0;
    }
    if (listed > 0) run_(kChunkKeys, {.from = x, .count = listed, .offsets = chunks_}, keys_);
  }
  const std::int64_t rest = size - whole * chunk, keys = listed * chunk + rest;
  chunks_[listed] = whole * chunk * element_bytes_;
  if (rest > 0)
    run_(kRunKeys, {.from = x + chunks_[listed], .count = 1, .size = rest}, keys_ + listed * chunk);
  if (keys == 0) return;
  pad(keys_ + keys);
  // In a sorted row the cells' floor is too low, as all of a cell's elements reach it.
  std::int64_t found = whole > 0 ? sift(floor, keys, 2 * k_ + 8) : -1;
  if (found < 0) found = sift(raise(floor, keys), keys, keys);
  const int element_bits = std::countr_zero(static_cast<std::uint64_t>(element_bytes_));
  for (const std::int64_t at : std::span(positions_, found)) {
    const std::int64_t part = std::min(at >> chunk_bits, listed);
    held_.keys[count_] = keys_[at];
    held_.columns[count_++] = first + (chunks_[part] >> element_bits) + at - part * chunk;
  }
  if (found > 0) keep_best();
}

/// To a value that k of the keys reach: the k-th largest among the maxima of 3k groups of them.
std::int32_t Sifter::raise(std::int32_t floor, std::int64_t size) {
  if (size < 2 * k_) return floor;
  const std::int64_t fewest = std::min(size, 3 * k_);
  const bool ranks = fewest <= kMostGroupsRanked;
  const std::int64_t groups = round_up(fewest, ranks ? run_.lanes : kWordKeys);
  run_(kFoldKeys, {.from = keys_, .count = groups, .size = size}, groups_);
  run_(ranks ? kRankKeys : kBisect,
       {.from = groups_, .size = groups, .number = static_cast<std::int32_t>(k_)}, positions_);
  return std::max(floor, positions_[ranks ? groups : 0]);
}

/// Lists the positions of the keys that reach the floor, and once there are k of those that pass
/// it. Gives their number, or -1 if that is more than `most`.
std::int64_t Sifter::sift(std::int32_t floor, std::int64_t size, std::int64_t most) {
  const std::int32_t* const keys = keys_;
  std::int32_t* const positions = positions_;
  const std::int64_t k = has_coarse_keys() ? size : k_;
  run_(kMark, {.from = keys, .size = size, .number = floor}, marks_);
  std::int64_t count = 0, seen = 0;
  for (std::int64_t first = 0; first < size; first += kWordKeys) {
    std::uint64_t* const word = marks_ + first / kWordKeys;
    if (seen - count > kWordKeys / 2) {
      // A flood of ties.
      run_(kMark, {.from = keys + first, .size = size - first, .number = floor + 1}, word);
      seen = count;
    }
    for (std::uint64_t hits = ~*word; hits != 0; hits &= hits - 1, ++seen) {
      const std::int64_t at = first + std::countr_zero(hits);
      positions[count] = static_cast<std::int32_t>(at);
      count += static_cast<int>(keys[at] > floor) | static_cast<int>(count < k);
    }
    if (count > most) return -1;
  }
  return count;
}

void Sifter::merge(const Sifter& other) {
  std::copy_n(other.held_.keys, other.count_, held_.keys + count_);
  std::copy_n(other.held_.columns, other.count_, held_.columns + count_);
  count_ += other.count_;
  keep_best();
}

void Sifter::keep_best() {
  if (count_ > kMostRanked) {
    sort_by_radix();
  } else if (count_ > 1) {
    pad(held_.keys + count_);
    std::array<std::int32_t, kMostRanked + kWordKeys> larger;
    run_(kRankKeys, {.from = held_.keys, .size = count_}, larger.data());
    std::array<std::uint8_t, kMostRanked> equal = {};
    for (std::int64_t i = 0; i < count_; ++i) {
      const int rank = larger[i] + equal[larger[i]]++;
      spare_.keys[rank] = held_.keys[i];
      spare_.columns[rank] = held_.columns[i];
    }
    std::swap(held_, spare_);
  }
  if (has_coarse_keys()) settle_equal_keys();
  count_ = std::min(count_, k_);
}

void Sifter::settle_equal_keys() {
  std::int64_t* const columns = held_.columns;
  for (std::int64_t first = 0, end = 0; first < std::min(count_, k_); first = end) {
    while (end < count_ && held_.keys[end] == held_.keys[first]) ++end;
    if (end - first > 1)
      std::partial_sort(columns + first, columns + std::min(end, k_), columns + end, exact_);
  }
}

void Sifter::sort_by_radix() {
  std::int32_t differing = 0;
  for (const std::int32_t key : std::span(held_.keys, count_)) differing |= key ^ held_.keys[0];
  for (int shift = 0; shift < 32; shift += 8) {
    const auto digit = [&](std::int32_t key) { return (key ^ ~kNoKey) >> shift & 0xff; };
    if ((differing >> shift & 0xff) == 0) continue;
    const std::span keys(held_.keys, count_);
    std::array<std::int64_t, 256> next = {};
    for (const std::int32_t key : keys) ++next[digit(key)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), std::int64_t{0});
    const std::int64_t* column = held_.columns;
    for (const std::int32_t key : keys) {
      const std::int64_t place = next[digit(key)]++;
      spare_.keys[place] = key;
      spare_.columns[place] = *column++;
    }
    std::swap(held_, spare_);
  }
}

}  // namespace rowjit::runtime::ranking
