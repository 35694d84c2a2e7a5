#include "runtime/cpu/keys/numbering.hpp"

#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "ir/interpret/key_hash.hpp"

namespace rowjit::runtime::keyed {
namespace {

using jit::padded;
using namespace jit::cpu;

constexpr std::int64_t kKeysPerShare = 128 << 10, kSampleKeys = 4 << 10;
// A table by index of this many slots stays in the cache, however few the keys.
constexpr std::int64_t kSmallBound = 512 << 10;
constexpr std::int64_t kSlotsInCache = 64 << 10, kSlotsInLastCache = 4 << 20;

// Few collisions count while the table is in a cache, and beyond that its size does. Between
// 300,000 and 3 million keys it outgrows the cache and the TLB, and neither huge pages nor
// partitioning the keys first helps.
std::int64_t hash_slots(std::int64_t keys) {
  return std::max(std::min(8 * keys, 2 * kSlotsInCache), 3 * keys);
}

template <class Number>
void renumber(std::byte* numbers, std::int64_t count, const std::byte* renumbered) {
  const auto* const map = reinterpret_cast<const Number*>(renumbered);
  for (Number& number : std::span(reinterpret_cast<Number*>(numbers), count)) {
    number = number < 0 ? number : map[number];
  }
}

}  // namespace

Numbering::Numbering(detail::Dispatcher& dispatcher, const Executable& executable,
                     const jit::GroupStage& group, std::int64_t keys, const jit::Integers& integers)
    : dispatcher_(dispatcher),
      executable_(executable),
      group_(group),
      keys_(keys),
      integers_(integers),
      seed_(ir::hash_seed()) {
  key_bytes_ = size_of(numbered_dtype(group_));
  number_bytes_ = number_bytes(group_);
  bound_ = group_.bounded ? integers[group_.slot_of(group_.bound)] : 0;
  indexes_ = bound_ > 0 && bound_ <= std::max(kSmallBound, 3 * keys);
  const int threads = std::min(dispatcher.threads().count(), kMostShares);
  shares_ = static_cast<int>(std::clamp<std::int64_t>(keys / kKeysPerShare, 1, threads));
}

// The tables, which have 6 slots for each key at most, then the later shares' distinct keys, then
// the new numbers of those.
std::int64_t Numbering::scratch_bytes() const {
  const bool bounded = group_.bounded;
  const std::int64_t table = 4 * std::max(hash_slots(keys_), bounded ? kSmallBound : 0);
  if (shares_ == 1) return padded(table);
  return padded(2 * table + keys_ * (key_bytes_ + number_bytes_) +
                4 * kMostShares * jit::kLineBytes);
}

Numbering::Result Numbering::run(const std::byte* keys, std::byte* distinct, std::byte* numbers,
                                 std::byte* scratch) const {
  // The bound is only a hint: a negative key may be kept.
  if (indexes_) {
    if (const auto result = attempt(true, keys, distinct, numbers, scratch)) return *result;
  }
  return *attempt(false, keys, distinct, numbers, scratch);
}

bool Numbering::repeats_often(const std::byte* keys, std::byte* distinct, std::byte* numbers,
                              std::byte* scratch) const {
  const KeyArguments sample = {keys,
                               keys + kSampleKeys * key_bytes_,
                               reinterpret_cast<std::uint32_t*>(scratch),
                               hash_slots(kSampleKeys),
                               2 * kSampleKeys - 1,
                               distinct,
                               0,
                               numbers,
                               integers_,
                               seed_};
  return number(false, sample).count <= kSampleKeys * 7 / 8;
}

std::optional<Numbering::Result> Numbering::attempt(bool by_index, const std::byte* keys,
                                                    std::byte* distinct, std::byte* numbers,
                                                    std::byte* scratch) const {
  const std::int64_t room = 2 * std::max(kSmallBound, hash_slots(keys_));
  int count = by_index ? static_cast<int>(std::min<std::int64_t>(shares_, room / bound_)) : shares_;
  const bool must_repeat = by_index && bound_ <= keys_ / 2;
  if (count > 1 && !must_repeat && !repeats_often(keys, distinct, numbers, scratch)) count = 1;
  Shares shares;
  const auto take = [&](std::int64_t bytes) {
    return std::exchange(scratch, scratch + padded(bytes));
  };
  for (int share = 0; share < count; ++share) {
    const std::int64_t begin = keys_ * share / count, end = keys_ * (share + 1) / count;
    const std::int64_t most = share == 0 ? keys_ : end - begin;
    const std::int64_t slots = by_index ? bound_ : hash_slots(most);
    shares[share] = {
        keys + begin * key_bytes_,
        keys + end * key_bytes_,
        reinterpret_cast<std::uint32_t*>(take(4 * slots)),
        slots,
        static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(most) + 1)) - 1,
        share == 0 ? distinct : take(most * key_bytes_),
        0,
        numbers + begin * number_bytes_,
        integers_,
        seed_};
  }
  Results results;
  dispatcher_.threads().run(count,
                            [&](int share) { results[share] = number(by_index, shares[share]); });
  for (int share = 0; share < count; ++share) {
    if (results[share].failed != 0) return Result{0, (results[share].stop - keys) / key_bytes_};
    if (results[share].stop != shares[share].end) return std::nullopt;
  }
  return Result{count == 1 ? results[0].count : merge(by_index, shares, results, count, scratch),
                -1};
}

KeyResult Numbering::number(bool by_index, const KeyArguments& arguments) const {
  static_assert(kMostSparseKeys < kKeysPerShare, "no merge may meet a table of positions");
  const bool is_sparse = by_index && keys_ <= kMostSparseKeys && bound_ > 2 * keys_;
  if (!is_sparse && arguments.count == 0) std::memset(arguments.table, 0, 4 * arguments.slots);
  const KeyFunction function = by_index ? (is_sparse ? kSparseIndex : kIndex)
                               : arguments.slots <= kSlotsInCache     ? kHash
                               : arguments.slots <= kSlotsInLastCache ? kHashAhead
                                                                      : kHashTwiceAhead;
  KeyResult result;
  dispatcher_.invoke(executable_, executable_.plan.stage_code[0].functions[function], &arguments,
                     &result);
  return result;
}

std::int64_t Numbering::merge(bool by_index, const Shares& shares, const Results& results,
                              int count, std::byte* renumbered) const {
  std::array<const std::byte*, kMostShares> maps = {};
  KeyArguments all = shares[0];
  all.count = results[0].count;
  all.numbers = renumbered;
  for (int share = 1; share < count; ++share) {
    maps[share] = all.numbers;
    if (results[share].count == 0) continue;
    all.keys = shares[share].distinct;
    all.end = all.keys + results[share].count * key_bytes_;
    all.count = number(by_index, all).count;
    all.numbers += results[share].count * number_bytes_;
  }
  if (!group_.numbers_positions()) return all.count;
  // Every thread takes a part of each later share.
  dispatcher_.threads().run(count, [&](int part) {
    for (int share = 1; share < count; ++share) {
      const std::int64_t size = (shares[share].end - shares[share].keys) / key_bytes_;
      const std::int64_t begin = size * part / count, end = size * (part + 1) / count;
      (number_bytes_ == 4 ? renumber<std::int32_t>
                          : renumber<std::int64_t>)(shares[share].numbers + begin * number_bytes_,
                                                    end - begin, maps[share]);
    }
  });
  return all.count;
}

}  // namespace rowjit::runtime::keyed
