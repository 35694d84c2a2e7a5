// Simulated memory: one allocation or one shared variable, with its shadow.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <unordered_map>

#include "tests/support/stand_in/machine/history.hpp"

namespace rowjit::stand_in {

/// Zeroed bytes that take memory only where they are touched.
class SparseBytes {
 public:
  explicit SparseBytes(std::size_t size);
  SparseBytes(const SparseBytes&) = delete;
  SparseBytes& operator=(const SparseBytes&) = delete;
  ~SparseBytes();

  template <class T>
  T* as() const {
    return static_cast<T*>(bytes_);
  }
  void clear();

 private:
  void* bytes_;
  std::size_t size_;
};

/// Offsets count from an origin that is aligned for any access; those in [begin, end) are valid.
class Region {
 public:
  Region(uint64_t begin, uint64_t end);

  uint64_t begin() const { return begin_; }
  uint64_t end() const { return end_; }
  uint8_t* data() const { return data_.as<uint8_t>(); }
  /// One bit for each byte that has been written.
  uint32_t* written() const { return written_.as<uint32_t>(); }
  HistoryPage* history() const { return history_.as<HistoryPage>(); }

  void forget_contents() { written_.clear(); }
  void mark_written(uint64_t offset, uint64_t bytes) const;
  /// Bytes never written come out as 0xff, which makes a NaN of every float type.
  void read(uint64_t offset, uint64_t bytes, uint8_t* to) const;
  /// Bytes never written stay so in the copy.
  void copy_from(uint64_t offset, const Region& from, uint64_t from_offset, uint64_t bytes) const;

 private:
  template <class Function>
  void for_unwritten(uint64_t offset, uint64_t bytes, Function function) const;

  uint64_t begin_;
  uint64_t end_;
  SparseBytes data_;
  SparseBytes written_;
  SparseBytes history_;
};

struct Allocation {
  Allocation(uint64_t start, uint64_t bytes, int ordinal)
      : region(0, bytes), address(start), device(ordinal) {}

  Region region;
  uint64_t address;
  int device;
  /// A stream-ordered allocation is usable only from when its stream reaches it to when one
  /// reaches its release.
  bool usable = true;
};

/// Addresses are never reused, and the host cannot dereference them. Each allocation is aligned to
/// 256 bytes and no more, and soon crosses a multiple of 2^32, to show a lost carry.
class AddressSpace {
 public:
  static constexpr uint64_t kLargestAllocation = uint64_t{1} << 37;

  std::shared_ptr<Allocation> allocate(uint64_t bytes, int device);
  void release(const Allocation& allocation);
  /// The one within many GiB of the address, or null.
  std::shared_ptr<Allocation> find_near(uint64_t address) const;
  /// Why there is none.
  std::string explain_absence(uint64_t address) const;

  int64_t live_allocations() const { return static_cast<int64_t>(allocations_.size()); }
  /// Of all devices, if `device` is negative.
  uint64_t live_bytes(int device) const;

 private:
  static constexpr int kSpacingBits = 38;
  static constexpr uint64_t kFirstNumber = uint64_t{1} << (57 - kSpacingBits);

  std::unordered_map<uint64_t, std::shared_ptr<Allocation>> allocations_;
  uint64_t next_number_ = kFirstNumber;
};

}  // namespace rowjit::stand_in
