#include "runtime/cpu/keys/numbering.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ir/interpret/key_hash.hpp"

namespace rowjit::runtime::keyed {
namespace {

using jit::padded;
using namespace jit::cpu;

constexpr std::int64_t kKeysPerShare = 128 << 10, kSampleKeys = 4 << 10;
// A table by index of this many slots stays in the cache, however few the keys.
constexpr std::int64_t kSmallBound = 512 << 10;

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

Numbering::Result Numbering::run(const Memory& memory) const {
  // The bound is only a hint: a negative key may be kept.
  if (indexes_) {
    if (const auto result = attempt(true, memory)) return *result;
  }
  return *attempt(false, memory);
}

// Of s keys that are drawn from d, about s^2 / 2d repeat.
bool Numbering::repeats_often(const Memory& memory) const {
  const std::int64_t sample = std::min(static_cast<std::int64_t>(4 * std::sqrt(keys_)), keys_);
  return repeats_among(sample, memory) * keys_ > 2 * sample * sample;
}

std::int64_t Numbering::repeats_among(std::int64_t sample, const Memory& memory) const {
  KeyTable table = make_table(false, sample, memory.scratch, memory.distinct);
  return sample - table.number(memory.keys, sample, memory.numbers).count;
}

KeyTable Numbering::make_table(bool by_index, std::int64_t keys, std::byte* slots,
                               std::byte* distinct) const {
  static_assert(kMostSparseKeys < kKeysPerShare, "no merge may meet a table of positions");
  using Kind = KeyTable::Kind;
  const bool is_sparse = keys_ <= kMostSparseKeys && bound_ > 2 * keys_;
  const std::uint64_t numbers = std::bit_ceil(static_cast<std::uint64_t>(keys) + 1);
  return {dispatcher_, executable_,
          by_index ? (is_sparse ? Kind::kSparseIndex : Kind::kIndex) : Kind::kHash,
          KeyArguments{nullptr, nullptr, reinterpret_cast<std::uint32_t*>(slots),
                       by_index ? bound_ : hash_slots(keys), static_cast<std::int64_t>(numbers - 1),
                       distinct, 0, nullptr, integers_, seed_}};
}

std::optional<Numbering::Result> Numbering::attempt(bool by_index, const Memory& memory) const {
  const std::int64_t room = 2 * std::max(kSmallBound, hash_slots(keys_));
  int count = by_index ? static_cast<int>(std::min<std::int64_t>(shares_, room / bound_)) : shares_;
  // Sharing pays only if keys repeat often: the merge numbers the distinct ones again, on one
  // thread.
  const bool must_repeat = by_index && bound_ <= keys_ / 2;
  if (count > 1 && !must_repeat && repeats_among(kSampleKeys, memory) < kSampleKeys / 8) count = 1;
  std::array<Share, kMostShares> shares;
  std::byte* scratch = memory.scratch;
  const auto take = [&](std::int64_t bytes) {
    return std::exchange(scratch, scratch + padded(bytes));
  };
  for (int i = 0; i < count; ++i) {
    const std::int64_t begin = keys_ * i / count, end = keys_ * (i + 1) / count;
    const std::int64_t most = i == 0 ? keys_ : end - begin;
    shares[i] = {begin,
                 end,
                 take(4 * (by_index ? bound_ : hash_slots(most))),
                 i == 0 ? memory.distinct : take(most * key_bytes_),
                 {}};
  }
  std::optional<KeyTable> first;
  dispatcher_.threads().run(count, [&](int i) {
    Share& share = shares[i];
    const std::int64_t size = share.end - share.begin;
    KeyTable table = make_table(by_index, i == 0 ? keys_ : size, share.table, share.distinct);
    share.result = table.number(memory.keys + share.begin * key_bytes_, size,
                                memory.numbers + share.begin * number_bytes_);
    if (i == 0 && count > 1) first.emplace(table);
  });
  const std::span used(shares.data(), count);
  for (const Share& share : used) {
    const std::int64_t stop = (share.result.stop - memory.keys) / key_bytes_;
    if (share.result.failed != 0) return Result{0, stop};
    if (stop != share.end) return std::nullopt;
  }
  return Result{first ? merge(*first, used, memory.numbers, scratch) : shares[0].result.count, -1};
}

std::int64_t Numbering::merge(KeyTable& first, std::span<const Share> shares, std::byte* numbers,
                              std::byte* renumbered) const {
  const int parts = static_cast<int>(shares.size());
  std::array<const std::byte*, kMostShares> maps = {};
  std::int64_t count = 0;
  for (int i = 1; i < parts; ++i) {
    maps[i] = renumbered;
    count = first.number(shares[i].distinct, shares[i].result.count, renumbered).count;
    renumbered += shares[i].result.count * number_bytes_;
  }
  if (!group_.numbers_positions()) return count;
  // Every thread takes a part of each later share.
  dispatcher_.threads().run(parts, [&](int part) {
    for (int i = 1; i < parts; ++i) {
      const std::int64_t size = shares[i].end - shares[i].begin;
      const std::int64_t begin = size * part / parts, end = size * (part + 1) / parts;
      (number_bytes_ == 4
           ? renumber<std::int32_t>
           : renumber<std::int64_t>)(numbers + (shares[i].begin + begin) * number_bytes_,
                                     end - begin, maps[i]);
    }
  });
  return count;
}

}  // namespace rowjit::runtime::keyed
