// Finds the key at which the weight of a list passes a mass, without a sort.
//
// A sample of the list suggests a bracket. One pass sums the weights below that and packs the keys
// within it, and the search goes on among those. A misleading sample costs another pass, and cannot
// change the result. Masses count from the least key up, where weights are small and many, so that
// a sample estimates them well.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "runtime/cpu/arena.hpp"
#include "runtime/cpu/order/lists.hpp"

namespace rowjit::runtime::ordering {

template <class Lane>
class Search {
 public:
  /// For lists of up to `most` keys.
  Search(const Functions<Lane>& run, std::int64_t most, Arena& arena)
      : run_(run),
        sums_(arena.take<Lane>(run.chunks(most))),
        sample_keys_(arena.take<Lane>(kLargeSample)),
        sample_weights_(arena.take<Lane>(kLargeSample)),
        masses_(arena.take<Lane>(kFew)) {
    for (auto* arrays : {&keys_, &weights_})
      for (Lane*& array : *arrays) array = arena.take<Lane>(most + run.lanes());
  }

  /// The least key such that those up to it weigh more than `mass`, or else the largest: `top`.
  /// `weigh` is what gave the list its weights, if it has any.
  Lane find(List<Lane> list, Lane top, double mass, Weigher<Lane>* weigh) {
    bool has_stalled = false;
    for (int side = 0; list.count > kFew; side = 1 - side) {
      auto [bracket, is_one_key] = estimate(list, mass, has_stalled);
      auto split = run_.split(list, bracket, keys_[side], sums_);
      const auto weight_within = [&] {
        return weigh == nullptr ? static_cast<double>(split.within.count)
                                : (*weigh)(run_, split.within, weights_[side], sums_);
      };
      const bool is_lower = split.below > mass;
      if (!is_lower && is_one_key && bracket.high == top) return top;
      if (is_lower || (split.below + weight_within() <= mass && bracket.high < kEnd<Lane>)) {
        bracket = is_lower ? Bracket{-kEnd<Lane>, bracket.low} : Bracket{bracket.high, kEnd<Lane>};
        split = run_.split(list, bracket, keys_[side], sums_);
        if (is_lower && split.below > mass) return -kEnd<Lane>;
        weight_within();
      } else if (is_one_key) {
        return bracket.high;
      }
      if (split.within.count == 0) return bracket.low;
      has_stalled = 4 * split.within.count > 3 * list.count;
      mass = std::max(mass - split.below, 0.0);
      list = split.within;
    }
    survey(list, list.count, list.count);
    return least_beyond(list.count, mass);
  }

  /// One that k of the keys probably reach, unless half of them would. The list has no weights,
  /// and more keys than there are pivots.
  std::optional<Lane> guess_floor(const List<Lane>& list, std::int64_t k) {
    if (2 * k > list.count) return std::nullopt;
    const Lane below = estimate(list, static_cast<double>(list.count - k), false).bracket.low;
    const auto above =
        std::count_if(sample_keys_, sample_keys_ + kPivots, [&](Lane key) { return key > below; });
    return 2 * above <= kPivots ? std::optional(std::nextafter(below, kEnd<Lane>)) : std::nullopt;
  }

 private:
  static constexpr std::int64_t kFew = 96;  // So many keys are each compared with all the others.
  static constexpr std::int64_t kPivots = 32, kSmallSample = 128, kLargeSample = 512;
  static constexpr double kDeviations = 2.2;  // On each side of the estimate.

  /// Takes `size` of the keys: all of them, or a power of two. For each of the first `pivots` it
  /// finds the weight of those up to it.
  void survey(const List<Lane>& list, std::int64_t size, std::int64_t pivots) {
    const auto take = [&](std::int64_t to, std::int64_t from) {
      sample_keys_[to] = list.keys[from];
      sample_weights_[to] = list.weights != nullptr ? list.weights[from] : 1;
    };
    if (size == list.count) {
      for (std::int64_t i = 0; i < size; ++i) take(i, i);
    } else {
      // Steps of the golden ratio spread any number of them evenly, and meet no period in the row.
      std::uint64_t share = 0;
      for (std::int64_t i = 0; i < size; ++i) {
        share += 0x9e3779b97f4a7c15;
        take(i, static_cast<std::int64_t>(__uint128_t{share} * list.count >> 64));
      }
    }
    const std::int64_t end = size + (-size & (kPivots - 1));
    std::fill(sample_keys_ + size, sample_keys_ + end, kEnd<Lane>);
    std::fill(sample_weights_ + size, sample_weights_ + end, 0);
    run_(jit::cpu::kSurvey, {.keys = sample_keys_,
                             .weights = sample_weights_,
                             .to = masses_,
                             .count = size + (-size & 3),
                             .pivots = pivots});
  }

  /// What `find` would give if the sample were the list, and the pivots the only keys.
  [[nodiscard]] Lane least_beyond(std::int64_t pivots, double mass) const {
    Lane least = kEnd<Lane>, largest = -kEnd<Lane>;
    for (std::int64_t i = 0; i < pivots; ++i) {
      least = std::min(least, unless(masses_[i] > mass, sample_keys_[i], kEnd<Lane>));
      largest = std::max(largest, sample_keys_[i]);
    }
    return std::min(least, largest);
  }

  /// Without a branch, which would be mispredicted half of the time.
  static Lane unless(bool holds, Lane key, Lane otherwise) {
    return std::array{otherwise, key}[holds ? 1 : 0];
  }

  struct Estimate {
    Bracket<Lane> bracket;
    bool is_one_key;
  };

  /// A bracket cannot part equal keys. So where those are many, it tries the likeliest alone.
  Estimate estimate(const List<Lane>& list, double mass, bool has_stalled) {
    const std::int64_t size = list.count > 16 * kLargeSample  ? kLargeSample
                              : list.count > 2 * kSmallSample ? kSmallSample
                                                              : list.count;
    survey(list, size, kPivots);
    const double share = static_cast<double>(size) / static_cast<double>(list.count);
    const double wanted = mass * share, spread = kDeviations * kDeviations * (1 - share);
    Bracket<Lane> bracket = {-kEnd<Lane>, kEnd<Lane>};
    for (std::int64_t i = 0; i < kPivots; ++i) {
      const double own = masses_[i], gap = own - wanted;
      // Weights grow with their keys. Counts are as certain from the top as from the bottom.
      const double variance = list.weights != nullptr
                                  ? own * sample_weights_[i]
                                  : std::min(own, static_cast<double>(size + 2) - own);
      const bool is_sure = gap * gap >= spread * variance;
      bracket.low =
          std::max(bracket.low, unless(is_sure & (gap <= 0), sample_keys_[i], -kEnd<Lane>));
      bracket.high =
          std::min(bracket.high, unless(is_sure & (gap > 0), sample_keys_[i], kEnd<Lane>));
    }
    const std::span pivots(sample_keys_, kPivots);
    const auto within = std::ranges::count_if(
        pivots, [&](Lane key) { return (key > bracket.low) & (key <= bracket.high); });
    if (!has_stalled && 2 * within <= kPivots) return {bracket, false};
    const Lane likeliest = least_beyond(kPivots, wanted);
    if (!has_stalled && 8 * std::ranges::count(pivots, likeliest) < kPivots)
      return {bracket, false};
    return {{just_below(likeliest), likeliest}, true};
  }

  const Functions<Lane>& run_;
  Lane *sums_, *sample_keys_, *sample_weights_, *masses_;
  std::array<Lane*, 2> keys_ = {}, weights_ = {};  // The lists take turns in these.
};

}  // namespace rowjit::runtime::ordering
