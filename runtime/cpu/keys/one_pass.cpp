#include "runtime/cpu/keys/one_pass.hpp"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "base/vectorized.hpp"
#include "jit/plan.hpp"

namespace rowjit::runtime::keyed {
namespace {

static_assert(OnePass::kChain == jit::chain_length(1) && OnePass::kChain <= UINT8_MAX);

// Sums are cleared about this much ahead of their first use, and so are in the cache for it.
constexpr std::int64_t kClearedBytes = 8 << 10;
constexpr std::int64_t kSumsAhead = 8;

template <class Float>
void add_row(Float* __restrict sum, const Float* __restrict row, std::int64_t cols) {
  for (std::int64_t j = 0; j < cols; ++j) sum[j] += row[j];
}

/// Returns the number of whole chains. `cols` may be a constant of a type of its own.
template <class Float, class Number, class Columns>
std::int64_t add_rows(const OnePass pass, std::span<const Number> numbers, Columns cols) {
  constexpr bool kIsWide = std::is_integral_v<Columns>;
  constexpr std::int64_t kSize = sizeof(Float);
  auto* const sums = reinterpret_cast<Float*>(pass.sums);
  const std::int64_t run = pass.binding.extents[0], stride = pass.rows.row_strides[0];
  const std::int64_t block = kClearedBytes / kSize / cols, last = std::ssize(numbers) - 1;
  std::int64_t chains = 0, cleared = 0, newest = -1;
  for (std::int64_t begin = 0, end = 0; begin <= last; begin = end) {
    end = std::min(begin + block, (begin / run + 1) * run);
    const std::int64_t reach = std::clamp(newest + 1 + end - begin, cleared, pass.groups);
    std::fill(sums + cleared * cols, sums + reach * cols, Float{-0.0});
    cleared = reach;
    const std::byte* next = pass.rows.data + pass.binding.offset(pass.rows, begin);
    for (std::int64_t i = begin; i < end; ++i, next += stride) {
      if constexpr (kIsWide) {
        const Float* const later =
            sums + std::max<std::int64_t>(numbers[std::min(i + kSumsAhead, last)], 0) * cols;
        for (std::int64_t j = 0; j < cols; j += jit::kLineBytes / kSize)
          __builtin_prefetch(later + j);
      }
      const std::int64_t group = numbers[i];
      if (group < 0) continue;
      newest = std::max(newest, group);
      Float* const sum = sums + group * cols;
      add_row(sum, reinterpret_cast<const Float*>(next), cols);
      if (++pass.lengths[group] != OnePass::kChain) [[likely]]
        continue;
      std::copy_n(sum, +cols, reinterpret_cast<Float*>(pass.chain_sums) + chains * cols);
      std::fill_n(sum, +cols, Float{-0.0});
      pass.lengths[group] = 0;
      pass.chain_owners[chains] = group << 32 | chains;
      ++chains;
    }
  }
  return chains;
}

/// Adds a group's whole chains in order, and then the rest of its rows, in a wider type.
template <class Float, class Wider>
void add_whole_chains(const OnePass& pass, std::int64_t chains) {
  const std::int64_t cols = pass.binding.cols;
  std::sort(pass.chain_owners, pass.chain_owners + chains);
  std::array<Wider, OnePass::kMostColumns> totals;
  for (std::int64_t i = 0; i < chains;) {
    const std::int64_t group = pass.chain_owners[i] >> 32;
    std::fill_n(totals.begin(), cols, Wider{-0.0});
    for (; i < chains && pass.chain_owners[i] >> 32 == group; ++i) {
      const Float* const chain = reinterpret_cast<const Float*>(pass.chain_sums) +
                                 (pass.chain_owners[i] & UINT32_MAX) * cols;
      for (std::int64_t j = 0; j < cols; ++j) totals[j] += chain[j];
    }
    Float* const sum = reinterpret_cast<Float*>(pass.sums) + group * cols;
    for (std::int64_t j = 0; j < cols; ++j) sum[j] = static_cast<Float>(totals[j] + sum[j]);
  }
}

template <class Float, class Wider, class Number>
void sum_groups(const OnePass& pass, std::span<const Number> numbers) {
  const std::int64_t cols = pass.binding.cols;
  std::int64_t chains = 0;
  const auto add = [&](auto columns) {
    vectorized([&] { chains = add_rows<Float>(pass, numbers, columns); });
  };
  // The loop along a row would cost more than its additions.
  const auto add_if_width_is =
      [&]<std::int64_t... kWidths>(std::integer_sequence<std::int64_t, kWidths...>) {
        return ((cols == kWidths && (add(std::integral_constant<std::int64_t, kWidths>()), true)) ||
                ...);
      };
  if (!add_if_width_is(std::integer_sequence<std::int64_t, 1, 2, 3, 4, 8>())) add(cols);
  add_whole_chains<Float, Wider>(pass, chains);
}

}  // namespace

template <class Number>
void OnePass::run(std::span<const Number> numbers) const {
  std::fill_n(lengths, groups, 0);
  rows.dtype == DType::f64 ? sum_groups<double, long double>(*this, numbers)
                           : sum_groups<float, double>(*this, numbers);
}

template void OnePass::run(std::span<const std::int32_t>) const;
template void OnePass::run(std::span<const std::int64_t>) const;

}  // namespace rowjit::runtime::keyed
