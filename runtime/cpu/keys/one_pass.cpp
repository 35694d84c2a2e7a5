#include "runtime/cpu/keys/one_pass.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "base/float_mode.hpp"
#include "base/vectorized.hpp"
#include "jit/plan.hpp"
#include "runtime/cpu/keys/sort.hpp"

namespace rowjit::runtime::keyed {
namespace {

using jit::kLineBytes;

// A chain is closed when the row after its last comes. So only a slot without rows has kUnused.
constexpr std::uint8_t kChain = jit::chain_length(1), kUnused = kChain + 1;
static_assert(kChain == jit::chain_length(OnePass::kMostColumns));

template <class Value>
Value read(const std::byte* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

/// to = a + b, or with a factor a + b * factor, for so many bytes of floats.
template <class Float, std::size_t kBytes, class... Factor>
void add(std::byte* to, const std::byte* a, const std::byte* b, Factor... factor) {
  if constexpr (kBytes == sizeof(Float)) {
    const Float sum = read<Float>(a) + (read<Float>(b) * ... * factor);
    std::memcpy(to, &sum, kBytes);
  } else if constexpr (constexpr std::size_t kFirst = std::bit_floor(kBytes); kFirst < kBytes) {
    add<Float, kFirst>(to, a, b, factor...);
    add<Float, kBytes - kFirst>(to + kFirst, a + kFirst, b + kFirst, factor...);
  } else {
    using Vector [[gnu::vector_size(kBytes)]] = Float;
    Vector sum, term;
    std::memcpy(&sum, a, kBytes), std::memcpy(&term, b, kBytes);
    sum += (term * ... * factor);
    std::memcpy(to, &sum, kBytes);
  }
}

/// A row of -0, to which adding changes no bit.
template <class Float>
const std::byte* empty_sum() {
  alignas(kLineBytes) static constexpr auto kRow = [] {
    std::array<Float, OnePass::kMostColumns> row;
    row.fill(-0.0);
    return row;
  }();
  return reinterpret_cast<const std::byte*>(kRow.data());
}

/// Calls use(bytes), with a constant: a loop along so short a row would cost more than its work.
template <std::size_t kStep, std::size_t kBytes = OnePass::kMostNarrowBytes, class Use>
auto with_narrow_bytes(std::size_t bytes, Use use) {
  if constexpr (kBytes > kStep) {
    if (bytes < kBytes) return with_narrow_bytes<kStep, kBytes - kStep>(bytes, use);
  }
  return use(std::integral_constant<std::size_t, kBytes>());
}

struct Counts {
  explicit Counts(const OnePass& pass) : first(pass.counts) {
    if (!OnePass::is_narrow(pass.row_bytes())) return;
    first = reinterpret_cast<std::uint8_t*>(pass.sums) + pass.row_bytes();
    stride = pass.stride;
  }
  std::uint8_t& operator[](std::int64_t slot) const { return first[slot * stride]; }

  std::uint8_t* first;
  std::int64_t stride = 1;
};

template <class Float>
class Adder {
 public:
  explicit Adder(const OnePass& pass) : pass_(pass) {}

  template <class Slot>
  bool run(std::span<const Slot> slots) {
    if (OnePass::is_narrow(pass_.row_bytes())) {
      const auto add_rows = [&](auto bytes) { return add_narrow_rows<bytes()>(slots); };
      if (!with_narrow_bytes<sizeof(Float)>(pass_.row_bytes(), add_rows)) return false;
    } else {
      if (!all_fit(slots)) return false;
      std::fill_n(pass_.counts, pass_.slots, kUnused);
      pass_.threads.run(pass_.workers, [&](int worker) {
        const FloatMode mode(pass_.flush_subnormals);
        add_share(slots, worker);
      });
    }
    add_whole_chains();
    return true;
  }

 private:
  using Wider = std::conditional_t<sizeof(Float) == 4, double, long double>;

  struct Addition {
    const std::byte* row;
    std::int64_t slot;
  };
  static constexpr std::int64_t kBatch = 256, kBytesAhead = 2048, kMostAhead = 32;

  [[nodiscard]] bool is_left_out(std::int64_t slot) const {
    return slot < 0 && slot >= pass_.least_left_out;
  }

  template <class Slot>
  [[nodiscard]] bool all_fit(std::span<const Slot> slots) const {
    Slot misfits = 0;
    const auto low = static_cast<Slot>(
        std::max<std::int64_t>(pass_.least_left_out, std::numeric_limits<Slot>::min()));
    vectorized([&misfits, slots, low, end = static_cast<Slot>(pass_.slots)] {
      Slot count = 0;
      for (const Slot slot : slots) count += (slot < low) | (slot >= end);
      misfits = count;
    });
    return misfits == 0;
  }

  /// Sets the sum aside, and starts another.
  [[gnu::noinline, gnu::cold]] void close_chain(std::int64_t slot) {
    // An atomic step waits for every earlier store, many of which miss the cache.
    const std::int64_t chain =
        pass_.workers == 1 ? chains_++ : __atomic_fetch_add(&chains_, 1, __ATOMIC_RELAXED);
    const std::int64_t bytes = pass_.row_bytes();
    std::byte* const sum = pass_.sums + slot * pass_.stride;
    std::memcpy(pass_.chain_sums + chain * bytes, sum, bytes);
    std::memcpy(sum, empty_sum<Float>(), bytes);
    pass_.chain_owners[chain] = slot << 32 | chain;
    Counts{pass_}[slot] = kChain;
  }

  /// By copies of the first few, as a long copy need not read the lines that it overwrites.
  void clear_narrow_sums() const {
    constexpr std::int64_t kMostCopiedBytes = 32 << 10;
    std::memcpy(pass_.sums, empty_sum<Float>(), pass_.row_bytes());
    pass_.forget(0);
    const std::int64_t size = pass_.slots * pass_.stride;
    for (std::int64_t done = pass_.stride, part = done; done < size; done += part) {
      if (done <= kMostCopiedBytes) part = done;
      std::memcpy(pass_.sums + done, pass_.sums, std::min(part, size - done));
    }
  }

  template <std::size_t kBytes, class Slot>
  bool add_narrow_rows(std::span<const Slot> slots) {
    // The processor's own prefetch of the slots and the rows stops at each page.
    constexpr std::int64_t kGroup = 8, kAhead = kBytesAhead / std::max<std::size_t>(kBytes, 8);
    clear_narrow_sums();
    std::byte* const sums = pass_.sums;
    const std::uint64_t end = pass_.slots;
    const auto add_row = [&](std::int64_t slot, const std::byte* row, auto... factor) {
      if (static_cast<std::uint64_t>(slot) >= end) [[unlikely]]
        return is_left_out(slot);
      std::byte* const sum = sums + slot * OnePass::stride_for(kBytes);
      if (--reinterpret_cast<std::uint8_t&>(sum[kBytes]) == 0) [[unlikely]]
        close_chain(slot);
      add<Float, kBytes>(sum, sum, row, factor...);
      return true;
    };
    if (pass_.rows.segment.has_factor()) return add_scaled_rows(slots, add_row);
    const auto add_run = [&](const Slot* slot, const Slot* last, const std::byte* row,
                             std::int64_t stride) {
      for (; last - slot >= kGroup; slot += kGroup) {
        __builtin_prefetch(slot + kAhead);
        for (std::size_t at = 0; at < kGroup * kBytes; at += kLineBytes)
          __builtin_prefetch(row + kAhead * stride + at);
#pragma GCC unroll 8
        for (std::int64_t i = 0; i < kGroup; ++i, row += stride) {
          if (!add_row(slot[i], row)) return false;
        }
      }
      for (; slot < last; ++slot, row += stride) {
        if (!add_row(*slot, row)) return false;
      }
      return true;
    };
    bool fits = true;
    pass_.rows.for_each_run(
        [&](std::int64_t first, std::int64_t last, std::int64_t offset, std::int64_t stride) {
          fits = fits && add_run(slots.data() + first, slots.data() + last,
                                 pass_.rows.view.data + offset, stride);
        });
    return fits;
  }

  template <class Slot, class AddRow>
  bool add_scaled_rows(std::span<const Slot> slots, AddRow add_row) const {
    const SummedRows& rows = pass_.rows;
    bool fits = true;
    rows.for_each_scaled_bag<Float>(
        slots, [&](std::int64_t bag, std::int64_t first, std::int64_t end, auto factor_of) {
          const std::byte* const row = rows.view.data + bag * rows.view.row_strides[0];
          for (std::int64_t i = first; i < end; ++i) {
            if (!add_row(slots[i], row, factor_of(i))) fits = false;
          }
        });
    return fits;
  }

  /// Picks the worker's rows a batch at a time, so that it can prefetch just those, and their sums.
  /// Workers take turns at the slots by lines of counts, so that no two write to one line of them.
  template <class Slot>
  void add_share(std::span<const Slot> slots, int worker) {
    const std::int64_t ahead =
        std::clamp<std::int64_t>(kBytesAhead / pass_.row_bytes(), 4, kMostAhead);
    std::array<std::uint8_t, 64> is_own;
    for (int line = 0; line < std::ssize(is_own); ++line)
      is_own[line] = line % pass_.workers == worker;
    std::array<Addition, kBatch + kMostAhead> batch;
    std::int64_t size = 0;
    pass_.rows.for_each_run([&](std::int64_t first, std::int64_t end, std::int64_t offset,
                                std::int64_t stride) {
      const std::byte* row = pass_.rows.view.data + offset;
      for (const std::int64_t slot : slots.subspan(first, end - first)) {
        batch[size] = {std::exchange(row, row + stride), slot};
        size += is_own[static_cast<std::uint64_t>(slot) / kLineBytes % is_own.size()] & (slot >= 0);
        if (size < kBatch + ahead) continue;
        add_batch({batch.data(), kBatch}, ahead);
        std::copy_n(&batch[kBatch], ahead, batch.begin());
        size = ahead;
      }
    });
    add_batch(std::span(batch).first(size), 0);
  }

  /// There are `ahead` more after the batch.
  void add_batch(std::span<const Addition> batch, std::int64_t ahead) {
    vectorized([this, batch, ahead, sums = pass_.sums, stride = pass_.stride, counts = pass_.counts,
                bytes = pass_.row_bytes()] {
      for (const Addition& addition : batch) {
        const std::byte* const row = addition.row;
        const std::int64_t slot = addition.slot;
        const auto [later_row, later_slot] = (&addition)[ahead];
        std::byte *const sum = sums + slot * stride, *const later_sum = sums + later_slot * stride;
        const std::uint8_t count = --counts[slot];
        if (count == 0) [[unlikely]]
          close_chain(slot);
        // With no branch, as whether a slot is new cannot be predicted.
        const std::array<const std::byte*, 2> starts = {sum, empty_sum<Float>()};
        const std::byte* const old = starts[count / kChain];
        std::int64_t at = 0;
        const auto add_next = [&]<std::size_t kBytes>() {
          add<Float, kBytes>(sum + at, old + at, row + at);
          at += kBytes;
        };
        while (at + kLineBytes <= bytes) {
          __builtin_prefetch(later_row + at), __builtin_prefetch(later_sum + at);
          add_next.template operator()<32>(), add_next.template operator()<32>();
        }
        // A row need not start on a line.
        __builtin_prefetch(later_row + bytes - 1), __builtin_prefetch(later_sum + bytes - 1);
        if (at == bytes) continue;
        __builtin_prefetch(later_row + at), __builtin_prefetch(later_sum + at);
        if ((bytes & 32) != 0) add_next.template operator()<32>();
        if ((bytes & 16) != 0) add_next.template operator()<16>();
        if ((bytes & 8) != 0) add_next.template operator()<8>();
        if (at < bytes) add_next.template operator()<sizeof(Float)>();
      }
    });
  }

  /// Adds a slot's whole chains in order, and then the rest of its rows, in a wider type.
  void add_whole_chains() const {
    const std::int64_t cols = pass_.rows.binding.cols, chains = chains_;
    const std::int64_t* const owners = pass_.chain_owners;
    auto* const sorted = reinterpret_cast<std::byte*>(pass_.chain_owners);
    sort_distinct(DType::i64, sorted, sorted, chains, pass_.threads, pass_.sort_scratch);
    std::array<Wider, OnePass::kMostColumns> totals;
    const auto add_to_totals = [&](const std::byte* row) {
      for (std::int64_t j = 0; j < cols; ++j) totals[j] += read<Float>(row + j * sizeof(Float));
    };
    for (std::int64_t i = 0; i < chains;) {
      const std::int64_t slot = owners[i] >> 32;
      std::fill_n(totals.begin(), cols, Wider{-0.0});
      for (; i < chains && owners[i] >> 32 == slot; ++i)
        add_to_totals(pass_.chain_sums + (owners[i] & UINT32_MAX) * pass_.row_bytes());
      std::byte* const sum = pass_.sums + slot * pass_.stride;
      add_to_totals(sum);
      for (std::int64_t j = 0; j < cols; ++j) {
        const auto total = static_cast<Float>(totals[j]);
        std::memcpy(sum + j * sizeof total, &total, sizeof total);
      }
    }
  }

  const OnePass& pass_;
  std::int64_t chains_ = 0;
};

}  // namespace

template <class Slot>
bool OnePass::run(std::span<const Slot> of_positions) const {
  return rows.view.dtype == DType::f64 ? Adder<double>(*this).run(of_positions)
                                       : Adder<float>(*this).run(of_positions);
}

void OnePass::forget(std::int64_t slot) const { Counts{*this}[slot] = kUnused; }

template <class Slot>
std::int64_t OnePass::list_used(std::int64_t first, std::int64_t end, Slot* to) const {
  const Counts of_slots(*this);
  std::int64_t used = 0;
  const auto visit = [&](std::int64_t slot) {
    to[used] = static_cast<Slot>(slot);
    used += of_slots[slot] < kUnused ? 1 : 0;
  };
  constexpr std::int64_t kGroup = 8;
  const std::int64_t ahead = end - first;  // The caller's next slots.
  for (; first + kGroup <= end; first += kGroup) {
    __builtin_prefetch(of_slots.first + (first + ahead) * of_slots.stride);
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < kGroup; ++i) visit(first + i);
  }
  for (; first < end; ++first) visit(first);
  return used;
}

void OnePass::store(std::int64_t first, std::int64_t end, const View& to) const {
  const Counts of_slots(*this);
  std::byte* const data = to.data;
  const std::int64_t to_stride = to.row_strides[0], bytes = row_bytes();
  if (!is_narrow(bytes)) {
    for (std::int64_t slot = first; slot < end; ++slot) {
      if (of_slots[slot] == kUnused) std::memset(data + slot * to_stride, 0, bytes);
    }
    return;
  }
  with_narrow_bytes<4>(bytes, [&, from = sums](auto size) {
    for (std::int64_t slot = first; slot < end; ++slot) {
      const std::byte* const sum = from + slot * stride_for(size);
      const std::uint32_t mask = -static_cast<std::uint32_t>(sum[size] < std::byte{kUnused});
      auto words = read<std::array<std::uint32_t, size / 4>>(sum);
      for (std::uint32_t& word : words) word &= mask;
      std::memcpy(data + slot * to_stride, words.data(), size);
    }
  });
}

template bool OnePass::run(std::span<const std::int32_t>) const;
template bool OnePass::run(std::span<const std::int64_t>) const;
template std::int64_t OnePass::list_used(std::int64_t, std::int64_t, std::int32_t*) const;
template std::int64_t OnePass::list_used(std::int64_t, std::int64_t, std::int64_t*) const;

}  // namespace rowjit::runtime::keyed
