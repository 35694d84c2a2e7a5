#include "runtime/cpu/keys/sort.hpp"

#include <algorithm>
#include <span>

#include "runtime/cpu/keys/radix_sort.hpp"
#include "runtime/cpu/share_out.hpp"

namespace rowjit::runtime::keyed {
namespace {

struct PlacedKey {
  std::uint64_t key;  // With any sign bit flipped, so that it sorts as unsigned.
  std::int64_t place;
};

// The scratch starts with these.
constexpr std::int64_t kCountsBytes = kMostSortingThreads * sizeof(DigitCounts);
// Threads pay from fewer keys than they would from elements of a sweep.
constexpr std::int64_t kElementsPerKey = 2;

/// Calls use(0), with a 0 of the keys' C++ type.
template <class Use>
auto with_key_type(DType dtype, Use use) {
  if (dtype == DType::i32) return use(std::int32_t{});
  return dtype == DType::u64 ? use(std::uint64_t{}) : use(std::int64_t{});
}

template <class Item>
bool sort_items(const Item* from, std::span<Item> to, const Threads& threads, std::byte* scratch) {
  const int workers =
      workers_for(kElementsPerKey * std::ssize(to), std::min(threads.count(), kMostSortingThreads));
  return RadixSort<Item>::run(from, to, reinterpret_cast<Item*>(scratch + kCountsBytes), threads,
                              std::span(reinterpret_cast<DigitCounts*>(scratch), workers));
}

/// Unlike std::unique, it has no branch to mispredict.
template <class Key>
std::int64_t drop_repeats(std::span<Key> keys) {
  std::int64_t last = 0;
  Key before = keys[0];
  for (const Key key : keys) {
    last += key != before ? 1 : 0;
    keys[last] = before = key;
  }
  return last + 1;
}

}  // namespace

std::int64_t sort_scratch_bytes(std::int64_t count) {
  return kCountsBytes + 2 * count * std::int64_t{sizeof(PlacedKey)};
}

std::int64_t sort_distinct(DType dtype, const std::byte* from, std::byte* to, std::int64_t count,
                           const Threads& threads, std::byte* scratch) {
  return with_key_type(dtype, [&]<class Key>(Key) {
    const std::span keys(reinterpret_cast<Key*>(to), count);
    const bool repeats = sort_items(reinterpret_cast<const Key*>(from), keys, threads, scratch);
    return repeats ? drop_repeats(keys) : count;
  });
}

const std::int32_t* sort_with_places(DType dtype, std::byte* keys, std::int64_t count,
                                     const Threads& threads, std::byte* scratch) {
  const std::span items(reinterpret_cast<PlacedKey*>(scratch + kCountsBytes) + count, count);
  const std::uint64_t sign = dtype == DType::u64 ? 0 : std::uint64_t{1} << 63;
  return with_key_type(dtype, [&]<class Key>(Key) {
    Key* const typed = reinterpret_cast<Key*>(keys);
    for (std::int64_t i = 0; i < count; ++i)
      items[i] = {static_cast<std::uint64_t>(typed[i]) ^ sign, i};
    sort_items(items.data(), items, threads, scratch);
    auto* const places = new (scratch) std::int32_t[count];
    for (std::int64_t i = 0; i < count; ++i) {
      typed[i] = static_cast<Key>(items[i].key ^ sign);
      places[items[i].place] = static_cast<std::int32_t>(i);
    }
    return places;
  });
}

}  // namespace rowjit::runtime::keyed
