// Runs a RankStage on a call's memory: over threads, outer axes and packed copies.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "ir/interpret/rank_interpreter.hpp"
#include "runtime/cpu/ranks/sifter.hpp"
#include "runtime/cpu/share_out.hpp"

namespace rowjit::runtime::ranking {

class Launch {
 public:
  Launch(detail::Dispatcher& dispatcher, const Executable& executable, const ir::Binding& binding);

  /// It also suffices for fewer rows.
  [[nodiscard]] std::int64_t workspace_bytes() const { return workers_ * worker_bytes_; }
  /// For the log.
  [[nodiscard]] std::string describe() const {
    constexpr std::array kNames = {", in tiles", ", side by side", ", scanned", ", sifted"};
    return describe_threads(sharers_ * parts_) + kNames[static_cast<int>(route_)];
  }
  void run(std::byte* workspace) const;

 private:
  enum class Route : std::uint8_t { kTiles, kAcross, kScan, kSifter };
  /// Rows along the first row axis.
  struct Batch {
    ir::RankBinding::Row first;
    std::int64_t rows, stride, step;  // The last two are those of x.
  };
  struct Tile {
    std::int32_t *keys, *best, *columns;
    std::int64_t* offsets;
    // For f64: each row's key of the last round, whether two rounds had the same, the columns of
    // all rounds, and room to sort a row.
    std::int32_t *previous, *tied, *chosen;
    std::int64_t* order;
  };

  [[nodiscard]] Tile take_tile(Arena& arena) const;
  [[nodiscard]] Route choose_route() const;
  void run_rows(std::int64_t begin, std::int64_t end, std::byte* local) const;
  void pack(Batch& batch, std::byte* dense) const;
  void run_tile(const Batch& batch, Arena arena) const;
  void settle_ties(const Batch& batch, const Tile& tile) const;
  void run_across(const Batch& batch, Arena arena) const;
  /// Finds the best column of each of a few dense rows, `stride` bytes apart.
  void scan(const std::byte* x, std::int64_t stride, std::int64_t cols, Arena arena,
            std::span<std::int32_t> columns) const;
  [[nodiscard]] std::int32_t scan_in_parts(const std::byte* x, Arena arena) const;
  void run_scan(const Batch& batch, Arena arena) const;
  void run_sifter(const Batch& batch, Arena arena) const;
  template <class Column>
  void write(const Batch& batch, std::int64_t row, std::int64_t rank, const Column* columns) const;

  detail::Dispatcher& dispatcher_;
  Functions run_;
  ir::RankBinding binding_;
  int workers_;              // Each has memory.
  int sharers_, parts_ = 1;  // So many share out the rows, or else the parts of each row.
  Route route_;
  bool packs_;
  std::int64_t batch_rows_, pack_bytes_ = 0, worker_bytes_;
};

}  // namespace rowjit::runtime::ranking
