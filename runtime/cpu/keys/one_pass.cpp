#include "runtime/cpu/keys/one_pass.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "jit/schedule/keyed.hpp"

namespace rowjit::runtime::keyed {
namespace {

constexpr std::int64_t kChain = jit::chain_length(1);
static_assert(kChain == jit::chain_length(OnePass::kMostRowBytes) && kChain <= UINT8_MAX);

/// Returns the number of whole chains. The width is a constant, as a loop along so short a row
/// would cost more than its additions.
template <class Float, std::int64_t kWidth, class Number>
std::int64_t add_rows(const OnePass& pass, std::span<const Number> numbers) {
  if constexpr (kWidth > 1) {
    if (pass.binding.cols < kWidth) return add_rows<Float, kWidth - 1>(pass, numbers);
  }
  auto* const sums = reinterpret_cast<Float*>(pass.sums);
  std::uint8_t* const lengths = pass.lengths;
  const std::int64_t run = pass.binding.extents[0], stride = pass.rows.row_strides[0];
  std::int64_t chains = 0;
  for (std::int64_t first = 0; first < std::ssize(numbers); first += run) {
    const std::byte* const rows = pass.rows.data + pass.binding.offset(pass.rows, first);
    for (std::int64_t i = 0; i < run; ++i) {
      const std::int64_t group = numbers[first + i];
      if (group < 0) continue;
      std::array<Float, kWidth> row;
      std::memcpy(row.data(), rows + i * stride, sizeof row);
      Float* const sum = sums + group * kWidth;
      for (std::int64_t j = 0; j < kWidth; ++j) sum[j] += row[j];
      if (++lengths[group] == kChain) [[unlikely]] {
        std::copy_n(sum, kWidth, reinterpret_cast<Float*>(pass.chain_sums) + chains * kWidth);
        std::fill_n(sum, kWidth, Float{-0.0});
        lengths[group] = 0;
        pass.chain_owners[chains] = group << 32 | chains;
        ++chains;
      }
    }
  }
  return chains;
}

/// Adds a group's whole chains in order, and then the rest of its rows, in a wider type.
template <class Float, class Wider>
void add_whole_chains(const OnePass& pass, std::int64_t chains) {
  const std::int64_t cols = pass.binding.cols;
  std::sort(pass.chain_owners, pass.chain_owners + chains);
  std::array<Wider, OnePass::kMostRowBytes / sizeof(Float)> totals;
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
  std::fill_n(reinterpret_cast<Float*>(pass.sums), pass.groups * pass.binding.cols, Float{-0.0});
  const std::int64_t chains =
      add_rows<Float, OnePass::kMostRowBytes / sizeof(Float)>(pass, numbers);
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
