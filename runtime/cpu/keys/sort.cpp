// By radix, from the least digit, over only the bits in which the keys differ.
#include "runtime/cpu/keys/sort.hpp"

#include <algorithm>
#include <array>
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

}  // namespace

const std::int32_t* sort_keys(DType dtype, std::byte* keys, std::int64_t count,
                              std::byte* scratch) {
  std::span items(reinterpret_cast<Item*>(scratch), count);
  std::span others(items.data() + count, count);
  const std::int64_t size = size_of(dtype);
  const std::uint64_t sign = is_unsigned(dtype) ? 0 : std::uint64_t{1} << 63;
  std::uint64_t differing = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    items[i] = {static_cast<std::uint64_t>(load_integer(dtype, keys + i * size)) ^ sign, i};
    differing |= items[i].key ^ items[0].key;
  }
  if (count < kDigits / 4) {
    std::ranges::sort(items, {}, &Item::key);
    differing = 0;
  }
  for (int shift = 0; shift < 64; shift += kDigitBits) {
    if ((differing >> shift) % kDigits == 0) continue;
    std::array<std::int32_t, kDigits> next = {};
    for (const Item& item : items) ++next[(item.key >> shift) % kDigits];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    for (const Item& item : items) others[next[(item.key >> shift) % kDigits]++] = item;
    std::swap(items, others);
  }
  auto* const places = new (others.data()) std::int32_t[count];
  for (std::int64_t i = 0; i < count; ++i) {
    store_integer(dtype, keys + i * size, static_cast<std::int64_t>(items[i].key ^ sign));
    places[items[i].place] = static_cast<std::int32_t>(i);
  }
  return places;
}

}  // namespace rowjit::runtime::keyed
