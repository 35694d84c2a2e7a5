#include "runtime/cpu/keys/ascending.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "base/vectorized.hpp"

namespace rowjit::runtime::keyed {
namespace {

constexpr std::int64_t kMostBitsPerKey = 32;

/// The bits of 32 keys.
struct Word {
  std::uint32_t bits;
  std::int32_t before;  ///< How many bits are set in the earlier words.
};

/// Keys beyond the bound, and negative ones, share the bit after the last.
template <class Key>
class KeyBits {
 public:
  KeyBits(std::span<const Key> keys, std::int64_t bound, std::byte* scratch)
      : keys_(keys), bound_(bound), words_(reinterpret_cast<Word*>(scratch), bound / 32 + 1) {}

  /// False if a key is neither below the bound, nor from `least` to -1.
  [[nodiscard]] bool set_all(std::int64_t least) const {
    std::ranges::fill(words_, Word{});
    vectorized([*this] {
      for (const Key key : keys_) words_[bit_of(key) / 32].bits |= 1U << bit_of(key) % 32;
    });
    if ((words_.back().bits >> bound_ % 32) == 0) return true;
    clear(bound_);
    std::int64_t misfits = 0;
    vectorized([*this, least, &misfits] {
      misfits =
          std::ranges::count_if(keys_, [&](Key key) { return (key < least) | (key >= bound_); });
    });
    return misfits == 0;
  }

  void clear(std::int64_t key) const { words_[key / 32].bits &= ~(1U << key % 32); }

  /// Gives how many it has listed.
  std::int64_t list(Key* distinct) const {
    std::int32_t total = 0;
    vectorized([*this, distinct, &total] {
      std::int32_t count = 0;
      for (std::size_t i = 0; i < words_.size(); ++i) {
        words_[i].before = count;
        for (std::uint32_t bits = words_[i].bits; bits != 0; bits &= bits - 1)
          distinct[count++] = static_cast<Key>(32 * i + std::countr_zero(bits));
      }
      total = count;
    });
    return total;
  }

  template <class Number>
  void number(Number* numbers) const {
    vectorized([*this, numbers] {
      for (std::size_t i = 0; i < keys_.size(); ++i) {
        const std::uint64_t bit = bit_of(keys_[i]);
        const Word word = words_[bit / 32];
        const std::uint32_t through = word.bits << (31 - bit % 32);
        // All ones unless the key's own bit is set.
        const std::int32_t left_out = static_cast<std::int32_t>(~through) >> 31;
        numbers[i] = (word.before + std::popcount(through) - 1) | left_out;
      }
    });
  }

 private:
  [[nodiscard]] std::uint64_t bit_of(Key key) const {
    return std::min<std::uint64_t>(static_cast<std::int64_t>(key), bound_);
  }

  std::span<const Key> keys_;
  std::int64_t bound_;
  std::span<Word> words_;
};

template <class Key>
std::optional<std::int64_t> number_keys(const jit::GroupStage& group, const Conditions& conditions,
                                        std::int64_t keys, std::int64_t bound,
                                        const Numbering::Memory& memory) {
  const KeyBits<Key> bits(std::span(reinterpret_cast<const Key*>(memory.keys), keys), bound,
                          memory.scratch);
  if (!bits.set_all(conditions.least_left_out())) return std::nullopt;
  conditions.for_each_left_out_below(bound, [&](std::int64_t key) { bits.clear(key); });
  const std::int64_t count = bits.list(reinterpret_cast<Key*>(memory.distinct));
  if (!group.numbers_positions()) return count;
  jit::cpu::number_bytes(group) == 8 ? bits.number(reinterpret_cast<std::int64_t*>(memory.numbers))
                                     : bits.number(reinterpret_cast<std::int32_t*>(memory.numbers));
  return count;
}

}  // namespace

std::optional<std::int64_t> number_ascending(const jit::GroupStage& group,
                                             const Conditions& conditions, std::int64_t keys,
                                             std::int64_t bound, const Numbering::Memory& memory) {
  if (bound > kMostBitsPerKey * keys || !conditions.keep_keys_below(bound)) return std::nullopt;
  return jit::cpu::numbered_dtype(group) == DType::i32
             ? number_keys<std::int32_t>(group, conditions, keys, bound, memory)
             : number_keys<std::int64_t>(group, conditions, keys, bound, memory);
}

}  // namespace rowjit::runtime::keyed
