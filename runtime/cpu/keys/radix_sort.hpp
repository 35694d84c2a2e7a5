// A radix sort that reads a large array from memory only a few times. It cuts the array into
// buckets by its keys' highest digit, until a bucket fits in the cache. There it sorts by the next
// two digits, which tell most keys apart, and then sorts the few runs that agree in both.
//
// Digits are those of a key's distance from the least key of its bucket or run. So the bits that
// its keys share cost no pass, and each level takes at least 5 of the 64 bits.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "base/vectorized.hpp"
#include "runtime/cpu/threads.hpp"

namespace rowjit::runtime::keyed {

inline constexpr int kMostDigitBits = 9, kMostSortingThreads = 16;
using DigitCounts = std::array<std::uint32_t, 1 << kMostDigitBits>;

/// An Item is an integer, or has one as its member `key`.
template <class Item>
class RadixSort {
 public:
  /// `from` may be `to`, and `spare` is as large. There is a thread for each of `counts`.
  /// Returns whether any two keys are equal.
  static bool run(const Item* from, std::span<Item> to, Item* spare, const Threads& threads,
                  std::span<DigitCounts> counts) {
    const RadixSort sort(threads);
    return to.size() > kInCache ? sort.by_buckets(from, to, spare, counts)
                                : sort.alone(from, to, spare);
  }

 private:
  static constexpr std::size_t kFew = 16, kInCache = 32 << 10;
  // A bucket of random keys has about 2^kBucketBits, which the first level of the cache holds
  // twice.
  static constexpr int kBucketBits = 11, kLeastDigitBits = 5, kMostBitsInCache = 10;
  // With so many more bits than it takes to count the keys, few random keys have the same ones.
  static constexpr int kSpareBits = 5;
  static constexpr std::size_t kLine = 64 / sizeof(Item), kAhead = 32 * kLine;

  static auto key_of(const Item& item) {
    if constexpr (std::is_integral_v<Item>) {
      return item;
    } else {
      return item.key;
    }
  }
  using Key = decltype(key_of(std::declval<Item>()));

  struct Range {
    Key low, high;

    void add(const Range& other) {
      low = std::min(low, other.low), high = std::max(high, other.high);
    }
    [[nodiscard]] std::uint64_t distance(Key key) const {
      return static_cast<std::uint64_t>(key) - static_cast<std::uint64_t>(low);
    }
    /// What leaves at most `bits` of any distance.
    [[nodiscard]] int shift_for(int bits) const {
      return std::max(static_cast<int>(std::bit_width(distance(high))) - bits, 0);
    }
  };

  explicit RadixSort(const Threads& threads) : threads_(threads) {}

  static Range range_of(std::span<const Item> items) {
    Range range = {key_of(items[0]), key_of(items[0])};
    vectorized([items, &range] {
      std::array<Key, 2 * kLine> lows, highs;  // Many, as each waits for its comparisons.
      lows.fill(range.low), highs.fill(range.low);
      std::size_t i = 0;
      for (; i + lows.size() <= items.size(); i += lows.size()) {
        __builtin_prefetch(&items[i] + kAhead), __builtin_prefetch(&items[i] + kAhead + kLine);
        for (std::size_t j = 0; j < lows.size(); ++j) {
          const Key key = key_of(items[i + j]);
          lows[j] = key < lows[j] ? key : lows[j], highs[j] = key > highs[j] ? key : highs[j];
        }
      }
      Range all = {std::ranges::min(lows), std::ranges::max(highs)};
      for (const Item& item : items.subspan(i)) all.add({key_of(item), key_of(item)});
      range = all;
    });
    return range;
  }

  /// Visits each item, and prefetches the one that is `ahead` of it.
  template <class Visit>
  static void by_lines(std::span<const Item> items, std::size_t ahead, Visit visit) {
    std::size_t i = 0;
    for (; i + kLine <= items.size(); i += kLine) {
      __builtin_prefetch(&items[i] + ahead, 0, 2);
#pragma GCC unroll 8
      for (std::size_t j = 0; j < kLine; ++j) visit(Item(items[i + j]));
    }
    for (const Item item : items.subspan(i)) visit(item);
  }

  static void to_starts(std::span<std::uint32_t> counts) {
    std::uint32_t total = 0;
    for (std::uint32_t& count : counts) total += std::exchange(count, total);
  }

  bool alone(const Item* from, std::span<Item> to, Item* spare) const {
    if (to.size() <= kFew) return by_insertion(from, to);
    return to.size() <= kInCache ? in_cache(from, to, spare) : by_buckets(from, to, spare);
  }

  static bool by_insertion(const Item* from, std::span<Item> to) {
    bool repeats = false;
    for (std::size_t i = 0; i < to.size(); ++i) {
      const Item item = from[i];
      std::size_t place = i;
      for (; place > 0 && key_of(item) < key_of(to[place - 1]); --place) to[place] = to[place - 1];
      repeats |= place > 0 && key_of(item) == key_of(to[place - 1]);
      to[place] = item;
    }
    return repeats;
  }

  bool in_cache(const Item* from, std::span<Item> to, Item* spare) const {
    const std::size_t size = to.size();
    const Range range = range_of({from, size});
    if (range.low == range.high) return by_insertion(from, to);
    const int bits =
        std::min((static_cast<int>(std::bit_width(size)) + kSpareBits) / 2, kMostBitsInCache);
    const int shift = range.shift_for(2 * bits);
    by_two_digits(from, to, spare, range, shift, bits);
    const auto digits = [&](std::size_t i) { return range.distance(key_of(to[i])) >> shift; };
    bool repeats = false;
    for (std::size_t i = 1; (i = next_descent(to, i, repeats)) < size; ++i) {
      std::size_t first = i - 1;
      while (first > 0 && digits(first - 1) == digits(i)) --first;
      while (i + 1 < size && digits(i + 1) == digits(i)) ++i;
      repeats |= alone(&to[first], to.subspan(first, i + 1 - first), spare);
    }
    return repeats;
  }

  /// The first item from `i` on that is below the one before it. Notes any that are equal on the
  /// way.
  static std::size_t next_descent(std::span<const Item> items, std::size_t i, bool& repeats) {
    if (!repeats) {
      while (i < items.size() && key_of(items[i - 1]) < key_of(items[i])) ++i;
      repeats = i < items.size() && key_of(items[i - 1]) == key_of(items[i]);
    }
    while (i < items.size() && key_of(items[i - 1]) <= key_of(items[i])) ++i;
    return i;
  }

  /// It is not inlined, so that its counts take no room on the stack during a recursion.
  [[gnu::noinline]] static void by_two_digits(const Item* from, std::span<Item> to, Item* spare,
                                              Range range, int shift, int bits) {
    std::array<std::uint32_t, 1 << kMostBitsInCache> lower, upper;
    vectorized([=, &lower, &upper] {  // For BMI2's shifts.
      const std::size_t size = to.size(), values = std::size_t{1} << bits;
      std::fill_n(lower.begin(), values, 0), std::fill_n(upper.begin(), values, 0);
      const auto digits = [&](const Item& item, int lowest) {
        return range.distance(key_of(item)) >> lowest;
      };
#pragma GCC unroll 4
      for (std::size_t i = 0; i < size; ++i) {
        const std::uint64_t both = digits(from[i], shift);
        ++lower[both & (values - 1)], ++upper[both >> bits];
      }
      to_starts({lower.data(), values}), to_starts({upper.data(), values});
      by_lines({from, size}, size, [&](const Item& item) {  // It prefetches the next bucket.
        spare[lower[digits(item, shift) & (values - 1)]++] = item;
      });
#pragma GCC unroll 4
      for (std::size_t i = 0; i < size; ++i) to[upper[digits(spare[i], shift + bits)]++] = spare[i];
    });
  }

  [[gnu::noinline]] bool by_buckets(const Item* from, std::span<Item> to, Item* spare) const {
    DigitCounts counts;
    return by_buckets(from, to, spare, {&counts, 1});
  }

  bool by_buckets(const Item* from, std::span<Item> to, Item* spare,
                  std::span<DigitCounts> counts) const {
    const std::size_t size = to.size();
    const int parts = static_cast<int>(counts.size());
    const auto start = [&](int part) { return size * part / parts; };
    const auto part_of = [&](int part) {
      return std::span(from + start(part), from + start(part + 1));
    };

    std::array<Range, kMostSortingThreads> ranges;
    threads_.run(parts, [&](int part) { ranges[part] = range_of(part_of(part)); });
    for (int part = 1; part < parts; ++part) ranges[0].add(ranges[part]);
    if (ranges[0].low == ranges[0].high) return by_insertion(from, to);
    if (from == to.data()) {
      threads_.run(parts, [&](int part) { std::ranges::copy(part_of(part), spare + start(part)); });
      from = spare;
    }
    const int shift = ranges[0].shift_for(std::clamp(
        static_cast<int>(std::bit_width(size)) - kBucketBits, kLeastDigitBits, kMostDigitBits));
    const std::size_t buckets = (ranges[0].distance(ranges[0].high) >> shift) + 1;
    const auto digit = [range = ranges[0], shift](const Item& item) {
      return range.distance(key_of(item)) >> shift;
    };

    threads_.run(parts, [&](int part) { count(part_of(part), digit, counts[part]); });
    std::uint32_t total = 0;
    for (std::size_t bucket = 0; bucket < buckets; ++bucket) {
      for (DigitCounts& each : counts) total += std::exchange(each[bucket], total);
    }
    threads_.run(parts, [&](int part) { scatter(part_of(part), digit, counts[part], to.data()); });
    if (shift == 0) return true;  // There are more keys than buckets, and one key in each.

    // A thread takes the buckets that start in its part.
    std::array<bool, kMostSortingThreads> repeats = {};
    threads_.run(parts, [&](int part) {
      Item* room = nullptr;
      std::size_t begin = 0;
      for (const std::size_t end : std::span(counts.back().data(), buckets)) {
        if (begin >= start(part) && begin < start(part + 1)) {
          if (room == nullptr) room = spare + begin;
          repeats[part] |= alone(&to[begin], to.subspan(begin, end - begin), room);
        }
        begin = end;
      }
    });
    return std::ranges::count(repeats, true) > 0;
  }

  template <class Digit>
  static void count(std::span<const Item> items, Digit digit, DigitCounts& counts) {
    counts.fill(0);
    vectorized([=, &counts] {
      by_lines(items, kAhead, [&](const Item& item) { ++counts[digit(item)]; });
    });
  }

  template <class Digit>
  static void scatter(std::span<const Item> items, Digit digit, DigitCounts& next, Item* to) {
    vectorized([=, &next] {
      by_lines(items, kAhead, [&](const Item& item) {
        Item* const place = to + next[digit(item)]++;
        *place = item;
        // The processor's own prefetch follows far fewer streams.
        __builtin_prefetch(place + 2 * kLine, 0, 2);
      });
    });
  }

  const Threads& threads_;
};

}  // namespace rowjit::runtime::keyed
