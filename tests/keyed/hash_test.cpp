// The cost of hashing, counted in probes: no pattern of keys is slow under any seed, and keys that
// are chosen against one seed are ordinary under another.
#include <algorithm>
#include <cstdlib>

#include "ir/interpret/key_hash.hpp"
#include "jit/cpu/group.hpp"
#include "runtime/cpu/emulation.hpp"
#include "tests/support/check.hpp"
#include "tests/support/child.hpp"

namespace rowjit::test {
namespace {

constexpr std::int64_t kHashedKeys = 2048;
constexpr std::uint64_t kKnownSeed = ir::kGoldenMultiplier, kCrcPolynomial = 0x105ec76f1;

class ScopedSeed {
 public:
  explicit ScopedSeed(std::uint64_t seed) { ir::set_hash_seed(seed); }
  ScopedSeed(const ScopedSeed&) = delete;
  ScopedSeed& operator=(const ScopedSeed&) = delete;
  ~ScopedSeed() { ir::set_hash_seed(saved_); }

 private:
  std::uint64_t saved_ = ir::hash_seed();
};

/// Those that mix the least, and then random ones.
std::vector<std::uint64_t> seeds(std::size_t count) {
  std::vector<std::uint64_t> all = {
      1, 3, ~0ULL, (1ULL << 32) + 1, (1ULL << 63) + 1, kCrcPolynomial};
  Random random(7);
  while (all.size() < count) all.push_back(random.bits() | 1);
  return all;
}

/// Sequential keys, strided ones, those with only high bits, and two counters side by side.
std::vector<Integers> patterns_of_keys() {
  std::vector<Integers> patterns;
  const auto add = [&](auto key_at) {
    Integers& keys = patterns.emplace_back(kHashedKeys);
    for (std::uint64_t i = 0; i < keys.size(); ++i) keys[i] = static_cast<std::int64_t>(key_at(i));
  };
  for (int shift = 0; shift <= 53; ++shift) add([&](std::uint64_t i) { return i << shift; });
  for (const std::uint64_t stride : {~0ULL, 1000ULL, 2357ULL, 1000000007ULL, (1ULL << 32) + 1})
    add([&](std::uint64_t i) { return i * stride; });
  for (const int shift : {16, 32, 58})
    add([&](std::uint64_t i) { return (i / 32 << shift) + i % 32; });
  return patterns;
}

/// Times kKnownSeed they are multiples of the CRC's polynomial, so they all have one CRC.
Integers keys_chosen_against_the_crc() {
  std::uint64_t inverse = kKnownSeed;  // Each of Newton's steps doubles the bits that are right.
  for (int step = 0; step < 5; ++step) inverse *= 2 - kKnownSeed * inverse;
  Integers keys;
  for (std::int64_t i = 0; i < kHashedKeys; ++i) {
    std::uint64_t multiple = 0;
    for (int bit = 0; i >> bit != 0; ++bit) multiple ^= (i >> bit & 1) * (kCrcPolynomial << bit);
    keys.push_back(static_cast<std::int64_t>(multiple * inverse));
  }
  return keys;
}

/// The first keys whose hash under kKnownSeed is `wanted`.
template <class ManifestEntry>
Integers keys_chosen_by_hash(std::size_t count, ManifestEntry wanted) {
  Integers keys;
  for (std::int64_t key = 0; keys.size() < count; ++key) {
    if (wanted(ir::KeyHash{kKnownSeed}(key))) keys.push_back(key);
  }
  return keys;
}

/// The most probes for each key that can have filled the table: the n-th key of a run of full slots
/// took at most n.
double probes_per_key(std::span<const std::uint32_t> table) {
  std::int64_t keys = 0, probes = 0, run = 0;
  for (const std::uint32_t slot : table) {
    run = slot == 0 ? 0 : run + 1;
    probes += run;
    keys += slot == 0 ? 0 : 1;
  }
  return static_cast<double>(probes) / static_cast<double>(keys);
}

/// Runs the generated code of `unique`, and looks at the table that it leaves.
class ProbeCounter {
 public:
  explicit ProbeCounter(Isa isa)
      : context_(runtime::make_emulated_context({.num_threads = 1}, isa, call_and_count)) {}

  double operator()(const Integers& keys) const {
    std::int64_t count = 0;
    unique({.keys = Tensor(keys.data(), {keys.size()}), .count = Tensor(&count, {})},
           {.context = &context_});
    if (count != std::ssize(keys)) FAIL("found " << count << " distinct keys");
    return latest;
  }

 private:
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  static void call_and_count(const void* entry, const void* arguments, void* scratch) {
    reinterpret_cast<jit::cpu::EntryPoint>(reinterpret_cast<std::uintptr_t>(entry))(arguments,
                                                                                    scratch);
    const auto& own = *static_cast<const jit::cpu::KeyArguments*>(arguments);
    latest = probes_per_key({own.table, static_cast<std::size_t>(own.slots)});
  }

  static inline double latest = 0;
  Context context_;
};

/// In a table of buckets, as the interpreter has.
double probes_in_buckets(const Integers& keys, std::uint64_t seed, std::size_t buckets) {
  std::vector<std::int64_t> sizes(buckets);
  std::int64_t probes = 0;
  for (const std::int64_t key : keys) probes += ++sizes[ir::KeyHash{seed}(key) % buckets];
  return static_cast<double>(probes) / static_cast<double>(keys.size());
}

/// In a table with two slots for each key, as a GPU has.
double probes_on_a_gpu(const Integers& keys, std::uint64_t seed) {
  std::vector<char> taken(2 * keys.size());
  std::int64_t probes = 0;
  for (const std::int64_t key : keys) {
    std::uint64_t slot = (ir::KeyHash{seed}(key) >> 32) * taken.size() >> 32;
    for (++probes; taken[slot] != 0; ++probes) slot = (slot + 1) % taken.size();
    taken[slot] = 1;
  }
  return static_cast<double>(probes) / static_cast<double>(keys.size());
}

TEST_CASE("each process has a hash seed of its own", "[keyed]") {
  const std::string own = std::to_string(ir::hash_seed());
  CHECK(ir::hash_seed() % 2 == 1);
  CHECK(std::to_string(ir::hash_seed()) == own);
  if (!is_fresh_process()) return rerun_in_fresh_process({"TEST_PARENT_SEED=" + own});
  CHECK(own != std::getenv("TEST_PARENT_SEED"));
}

TEST_CASE("no result depends on the hash seed, and no kernel does", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    Integers keys = keys_chosen_against_the_crc();
    std::copy_n(keys.begin() + 100, 500, keys.end() - 500);
    for (const std::string_view op : {"unique", "dedup_sum"}) {
      const Problem problem = with_keys(op, keys, 0, 3);
      const Results expected = solve_and_check(problem, context);
      const std::uint64_t kernels = kernels_made(context);
      for (const std::uint64_t seed : {1ULL, 0x0123456789abcdefULL}) {
        const ScopedSeed scope(seed);
        check_same_bits(problem, expected, context);
      }
      CHECK(kernels_made(context) == kernels);
    }
  }
}

// Random keys take 1.2.
TEST_CASE("generated code takes few probes for patterns and chosen keys, whatever the seed",
          "[keyed]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const ProbeCounter probes(backend.isa);
    std::vector<Integers> patterns = patterns_of_keys();
    patterns.push_back(keys_chosen_against_the_crc());
    for (const std::uint64_t seed : seeds(is_thorough() ? 1000 : 24)) {
      const ScopedSeed scope(seed);
      for (const Integers& keys : patterns) {
        CAPTURE(seed, keys[1], keys.back());
        REQUIRE(probes(keys) < 2);
      }
    }
    const ScopedSeed known(kKnownSeed);
    CHECK(probes(patterns.back()) > 500);
  }
}

// Random keys take 1.4 in the buckets and 1.5 in the slots.
TEST_CASE("the hash of the interpreter and the GPU spreads patterns, whatever the seed",
          "[keyed]") {
  constexpr std::size_t kBuckets = 2357;  // One pattern has this stride.
  std::vector<Integers> patterns = patterns_of_keys();
  patterns.push_back(keys_chosen_by_hash(kHashedKeys, [](auto hash) { return hash >> 58 == 0; }));
  for (const std::uint64_t seed : seeds(is_thorough() ? 1000 : 24)) {
    for (const Integers& keys : patterns) {
      CAPTURE(seed, keys[1], keys.back());
      REQUIRE(probes_in_buckets(keys, seed, kBuckets) < 2);
      REQUIRE(probes_on_a_gpu(keys, seed) < 4);
    }
  }
  CHECK(probes_on_a_gpu(patterns.back(), kKnownSeed) > 500);
}

TEST_CASE("a GPU probes long for chosen keys only under the seed that they were chosen for",
          "[keyed]") {
  ON_THE_STAND_IN(backend) {
    const auto bytes_loaded = [&](const Integers& keys, std::uint64_t seed) {
      const ScopedSeed scope(seed);
      stand_in_control()->watch_traffic(0, 0);
      solve_and_check(with_keys("unique", keys), backend.context());
      stand_in::Traffic traffic;
      stand_in_control()->get_traffic(&traffic);
      return traffic.load_bytes;
    };
    const Integers chosen = keys_chosen_by_hash(400, [](auto hash) { return hash >> 58 == 0; });
    const std::uint64_t usual = bytes_loaded(random_keys(400, 1LL << 62), kKnownSeed);
    CHECK(bytes_loaded(chosen, kKnownSeed) > 10 * usual);
    for (const std::uint64_t seed : seeds(8)) CHECK(bytes_loaded(chosen, seed) < 2 * usual);
  }
}

}  // namespace
}  // namespace rowjit::test
