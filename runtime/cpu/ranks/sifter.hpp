// Finds the k best of one dense row, in a time that hardly depends on its order.
#pragma once

#include <cstdint>

#include "jit/cpu/rank.hpp"
#include "runtime/cpu/arena.hpp"
#include "runtime/cpu/ranks/exact_order.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime::ranking {

/// The functions of a Plan that ranks.
struct Functions {
  const detail::Dispatcher& dispatcher;
  const Executable& executable;
  std::int64_t lanes = jit::cpu::lanes_of(executable.plan.variant.isa);

  void operator()(jit::cpu::RankFunction function, const jit::cpu::RankArguments& arguments,
                  void* results) const {
    dispatcher.invoke(executable, executable.plan.stage_code[0].functions[function], &arguments,
                      results);
  }
};

class Sifter {
 public:
  Sifter(const Functions& functions, std::int64_t cols, std::int64_t k, Arena& arena);

  /// Forgets what it held, and finds the best in some columns of the row.
  void scan(const std::byte* row, std::int64_t begin, std::int64_t end);
  /// Takes in what the other found in later columns.
  void merge(const Sifter& other);
  /// The columns of the best, in order.
  [[nodiscard]] const std::int64_t* columns() const { return held_.columns; }

 private:
  struct List {
    std::int32_t* keys;
    std::int64_t* columns;
  };

  void scan_segment(const std::byte* x, std::int64_t first, std::int64_t size);
  std::int32_t raise(std::int32_t floor, std::int64_t size);
  std::int64_t sift(std::int32_t floor, std::int64_t size, std::int64_t most);
  void keep_best();
  void sort_by_radix();
  void settle_equal_keys();
  /// Then an element may be better than an earlier one with the same key.
  [[nodiscard]] bool has_coarse_keys() const { return element_bytes_ == 8; }

  const Functions& run_;
  std::int64_t k_, segment_, element_bytes_, count_ = 0;
  ExactOrder exact_;
  List held_, spare_;  // Of equal keys, the one with the lower column is first.
  std::int32_t *keys_, *groups_, *positions_;
  std::int64_t* chunks_;
  std::uint64_t* marks_;
};

}  // namespace rowjit::runtime::ranking
