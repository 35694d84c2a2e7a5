// Who last read and wrote each byte during a launch.
//
// A page keeps one stamp for each granule, and its granule is the narrowest access that it has
// seen. Since accesses are aligned powers of two, that is exact to the byte, yet a 16-byte access
// usually costs one stamp.
#pragma once

#include <vector>

#include "tests/support/stand_in/ptx/program.hpp"

namespace rowjit::stand_in {

/// How far apart the threads are whose unordered accesses have been merged into one stamp.
enum class Spread : uint8_t { thread, warp, block, grid };

/// An access: its strength, its thread, and the time by the clock of its block, which starts at 1.
class Stamp {
 public:
  static constexpr uint64_t kBlockLimit = 1 << 24;
  static constexpr uint32_t kTimeLimit = 1 << 26;

  Stamp() = default;
  Stamp(uint64_t block, uint64_t thread, uint64_t time, Strength strength)
      : bits_(block << 40 | thread << 30 | time << 4 | static_cast<uint64_t>(strength)) {}

  explicit operator bool() const { return bits_ != 0; }
  uint32_t block() const { return static_cast<uint32_t>(bits_ >> 40); }
  int thread() const { return static_cast<int>(bits_ >> 30 & 1023); }
  int warp() const { return thread() / kLanes; }
  int lane() const { return thread() % kLanes; }
  uint32_t time() const { return bits_ >> 4 & (kTimeLimit - 1); }
  Spread spread() const { return static_cast<Spread>(bits_ >> 2 & 3); }
  Strength strength() const { return static_cast<Strength>(bits_ & 3); }

  /// Of a stamp for the first lane of a warp.
  Stamp for_lane(uint64_t lane) const { return Stamp(bits_ | lane << 30); }
  Stamp with(Spread spread, Strength strength) const {
    return Stamp(bits_ >> 4 << 4 | static_cast<uint64_t>(spread) << 2 |
                 static_cast<uint64_t>(strength));
  }

 private:
  explicit Stamp(uint64_t bits) : bits_(bits) {}

  uint64_t bits_ = 0;
};

constexpr uint64_t kPageBytes = 1024;

/// All zero until it is first used.
struct HistoryPage {
  Stamp* reads;  ///< Null while there have been none.
  Stamp* writes;
  uint64_t epoch;
  int granule_bits;
};

/// Owns the stamps of some pages, and forgets them all at once.
class History {
 public:
  void forget();

  /// Gives the page stamps for reads or for writes, fine enough for 2^access_bits bytes.
  void make_ready(HistoryPage& page, int access_bits, bool writes) {
    if (page.epoch != epoch_ || page.granule_bits > access_bits ||
        (writes ? page.writes : page.reads) == nullptr) {
      prepare(page, access_bits, writes);
    }
  }

 private:
  void prepare(HistoryPage& page, int access_bits, bool writes);
  Stamp* allocate(int granule_bits);

  std::vector<std::vector<Stamp>> chunks_;
  std::size_t chunk_ = 0;
  std::size_t used_ = 0;
  uint64_t epoch_ = 1;
};

}  // namespace rowjit::stand_in
