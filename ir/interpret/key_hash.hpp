// Every table of keys hashes with a seed that is secret and differs between processes. With a fixed
// hash, keys can be chosen to share a slot, and n of them then take n^2 / 2 probes. No result
// depends on the seed, and kernels take it as an argument, since stored ones serve any process.
#pragma once

#include <cstdint>

namespace rowjit::ir {

/// 2^64 over the golden ratio. A product with it has every bit of the other factor in its top bits.
inline constexpr std::uint64_t kGoldenMultiplier = 0x9e3779b97f4a7c15;

/// An odd number, drawn at the first use. Each hash starts by multiplying the key with it.
std::uint64_t hash_seed();
/// For tests. The lowest bit is ignored.
void set_hash_seed(std::uint64_t seed);

/// The hash of the interpreter and of jit/cuda/prelude/group.cuh. With a single round, strided keys
/// crowd together under some seeds, and a seed such as 2^32 + 1 undoes the first round.
struct KeyHash {
  std::uint64_t seed = hash_seed();

  std::uint64_t operator()(std::int64_t key) const noexcept {
    std::uint64_t bits = static_cast<std::uint64_t>(key) * seed;
    for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 32) * kGoldenMultiplier;
    return bits;
  }
};

}  // namespace rowjit::ir
