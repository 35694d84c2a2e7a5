#pragma once

#include <cstdint>

namespace rowjit::cache {

/// All that decides a kernel's code. Row counts, strides, pointers and scalars are not in it.
struct Key {
  std::uint64_t program = 0;
  std::uint64_t dtypes = 0;  ///< Of the operands, and which of them are given.
  std::int64_t min_cols = 0, max_cols = 0;
  std::uint32_t layout = 0;
  std::uint32_t target = 0;

  friend bool operator==(const Key&, const Key&) = default;

  [[nodiscard]] std::uint64_t hash() const {
    // Independent products, since this is on the path of every call.
    const std::uint64_t sum = program * 0x9e3779b97f4a7c15U + dtypes * 0xc2b2ae3d27d4eb4fU +
                              static_cast<std::uint64_t>(min_cols) * 0x165667b19e3779f9U +
                              static_cast<std::uint64_t>(max_cols) * 0xd6e8feb86659fd93U +
                              (std::uint64_t{layout} << 32 | target) * 0x27d4eb2f165667c5U;
    return (sum ^ sum >> 32) * 0x9fb21c651e98df25U >> 8;
  }
};

}  // namespace rowjit::cache
