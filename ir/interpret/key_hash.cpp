#include "ir/interpret/key_hash.hpp"

#include <sys/random.h>

#include <atomic>
#include <chrono>

namespace rowjit::ir {
namespace {

// 0 until it is drawn. A function's static would have a lock, which a fork could leave taken.
constinit std::atomic<std::uint64_t> process_seed = 0;

std::uint64_t draw_seed() {
  std::uint64_t bits = 0;
  if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits) return bits;
  // A sandbox may refuse that call. The stack's address is random too, in fewer bits.
  const KeyHash mix = {reinterpret_cast<std::uintptr_t>(&bits) | 1};
  return mix(std::chrono::steady_clock::now().time_since_epoch().count());
}

}  // namespace

std::uint64_t hash_seed() {
  std::uint64_t undrawn = 0;
  if (process_seed.load() == 0) process_seed.compare_exchange_strong(undrawn, draw_seed() | 1);
  return process_seed.load();
}

void set_hash_seed(std::uint64_t seed) { process_seed.store(seed | 1); }

}  // namespace rowjit::ir
