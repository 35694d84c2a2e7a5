// By radix, over only the bits in which the keys differ, and of those only as many of the highest
// as tell most keys apart. Each run of keys that agree in them is then sorted in the same way.
#include "runtime/cpu/keys/sort.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>

#include "base/elements.hpp"

namespace rowjit::runtime::keyed {
namespace {

struct Item {
  std::uint64_t key;  // With any sign bit flipped, so that it sorts as unsigned.
  std::int64_t place;
};

constexpr int kDigitBits = 10, kDigits = 1 << kDigitBits;
// With so many more bits than it takes to count the keys, few random keys have the same ones.
constexpr int kSpareBits = 3;

/// Returns the one of the two in which the items end up.
std::span<Item> sort_items(std::span<Item> items, std::span<Item> others) {
  if (items.size() < kDigits / 4) {
    std::ranges::sort(items, {}, &Item::key);
    return items;
  }
  std::uint64_t differing = 0;
  for (const Item& item : items) differing |= item.key ^ items[0].key;
  const int passes =
      (static_cast<int>(std::bit_width(items.size())) + kSpareBits - 1) / kDigitBits + 1;
  const int end = static_cast<int>(std::bit_width(differing));
  const int least = std::max(end - passes * kDigitBits, 0);
  for (int shift = least; shift < end; shift += kDigitBits) {
    if ((differing >> shift) % kDigits == 0) continue;
    std::array<std::int32_t, kDigits> next = {};
    for (const Item& item : items) ++next[(item.key >> shift) % kDigits];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    for (const Item& item : items) others[next[(item.key >> shift) % kDigits]++] = item;
    std::swap(items, others);
  }
  if (std::countr_zero(differing) >= least) return items;
  for (std::size_t first = 0, size = 0; first < items.size(); first += size) {
    size = 1;
    while (first + size < items.size() &&
           (items[first + size].key ^ items[first].key) >> least == 0)
      ++size;
    if (size == 1) continue;
    const std::span run = items.subspan(first, size);
    const std::span sorted = sort_items(run, others.subspan(first, size));
    if (sorted.data() != run.data()) std::ranges::copy(sorted, run.begin());
  }
  return items;
}

}  // namespace

const std::int32_t* sort_keys(DType dtype, std::byte* keys, std::int64_t count,
                              std::byte* scratch) {
  std::span items(reinterpret_cast<Item*>(scratch), count);
  std::span others(items.data() + count, count);
  const std::int64_t size = size_of(dtype);
  const std::uint64_t sign = is_unsigned(dtype) ? 0 : std::uint64_t{1} << 63;
  for (std::int64_t i = 0; i < count; ++i)
    items[i] = {static_cast<std::uint64_t>(load_integer(dtype, keys + i * size)) ^ sign, i};
  if (sort_items(items, others).data() != items.data()) std::swap(items, others);
  auto* const places = new (others.data()) std::int32_t[count];
  for (std::int64_t i = 0; i < count; ++i) {
    store_integer(dtype, keys + i * size, static_cast<std::int64_t>(items[i].key ^ sign));
    places[items[i].place] = static_cast<std::int32_t>(i);
  }
  return places;
}

}  // namespace rowjit::runtime::keyed
