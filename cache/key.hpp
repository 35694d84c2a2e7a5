#pragma once

#include <array>
#include <cstdint>

namespace rowjit::cache {

/// All that decides a kernel's code. Row counts, strides, pointers and scalars are not in it.
class Key {
 public:
  Key() = default;
  /// `dtypes` also tells which operands are given, and `form` has the layout and the options.
  Key(std::uint64_t program, std::uint64_t dtypes, std::int64_t min_cols, std::int64_t max_cols,
      std::uint32_t form, std::uint32_t target)
      : words_{program, dtypes, static_cast<std::uint64_t>(min_cols),
               static_cast<std::uint64_t>(max_cols), std::uint64_t{form} << 32 | target} {
    // Independent products, since this is on the path of every call.
    const std::uint64_t sum = words_[0] * 0x9e3779b97f4a7c15U + words_[1] * 0xc2b2ae3d27d4eb4fU +
                              words_[2] * 0x165667b19e3779f9U + words_[3] * 0xd6e8feb86659fd93U +
                              words_[4] * 0x27d4eb2f165667c5U;
    hash_ = (sum ^ sum >> 32) * 0x9fb21c651e98df25U >> 8;
  }

  [[nodiscard]] std::uint64_t hash() const { return hash_; }

  friend bool operator==(const Key& a, const Key& b) {
    const auto differ = [&](int i) { return a.words_[i] ^ b.words_[i]; };
    return (differ(0) | differ(1) | differ(2) | differ(3) | differ(4)) == 0;
  }

 private:
  std::array<std::uint64_t, 5> words_ = {};
  std::uint64_t hash_ = 0;
};

}  // namespace rowjit::cache
