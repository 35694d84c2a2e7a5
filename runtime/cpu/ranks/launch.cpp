// Short rows with a small k go in tiles, a row to a lane: each of k rounds finds every row's best
// key, and strikes it out. The single best needs one pass over rows that lie side by side, and one
// scan of a longer dense row. The others go to a Sifter.
#include "runtime/cpu/ranks/launch.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <new>
#include <numeric>
#include <span>
#include <type_traits>

#include "base/elements.hpp"
#include "runtime/cpu/sweeps/pack.hpp"

namespace rowjit::runtime::ranking {
namespace {

using namespace jit::cpu;

// A tile's keys should stay in L1, and must in L2. So should packed rows, but a line of x has 16.
constexpr std::int64_t kTileKeyCount = 4096, kMostTileRows = 256, kMostTileColumns = 4096;
constexpr std::int64_t kPackedElements = 1 << 20, kPackedRows = 16;
// A pass over side-by-side rows reads runs of a page or more, from few enough columns that the
// prefetcher follows them all.
constexpr std::int64_t kAcrossRows = 1024, kAcrossColumns = 8;
constexpr std::int64_t kScannedRows = 64;
// A scan of fewer elements takes no longer than a thread's start, even if that thread is spinning.
constexpr std::int64_t kScannedPerWorker = 64 << 10;

template <class Visit>
void with_size(std::int64_t bytes, Visit visit) {
  if (bytes == 8) return visit(std::integral_constant<int, 8>());
  bytes == 4 ? visit(std::integral_constant<int, 4>()) : visit(std::integral_constant<int, 2>());
}

}  // namespace

Launch::Launch(detail::Dispatcher& dispatcher, const Executable& executable,
               const ir::Binding& binding)
    : dispatcher_(dispatcher),
      run_{dispatcher, executable},
      binding_(*executable.plan.find<jit::RankStage>(), binding),
      workers_(workers_for(binding_.rows * binding_.cols, dispatcher.threads().count())) {
  const std::int64_t cols = binding_.cols;
  route_ = choose_route();
  const bool dense = binding_.x.step == binding_.element_bytes;
  const bool in_lanes = route_ == Route::kTiles || route_ == Route::kAcross;
  packs_ = !dense && !(in_lanes && binding_.x.strides[0] == binding_.element_bytes);

  const std::int64_t packed_rows = std::clamp<std::int64_t>(kPackedElements / cols, 1, kPackedRows);
  const std::int64_t tile_rows =
      std::clamp(kTileKeyCount / cols & -kPackedRows, kPackedRows, kMostTileRows);
  batch_rows_ = route_ == Route::kAcross  ? kAcrossRows
                : route_ == Route::kTiles ? tile_rows
                : packs_                  ? packed_rows
                : route_ == Route::kScan  ? kScannedRows
                                          : binding_.extents[0];
  const auto to_scan = [&](std::int64_t elements) {
    return workers_for(elements, workers_, std::max(kScannedPerWorker, elements_per_worker()));
  };
  const bool scans = route_ == Route::kScan;
  sharers_ = scans ? to_scan(binding_.rows * cols) : workers_;
  if (!in_lanes && binding_.rows < sharers_)
    parts_ = scans ? to_scan(cols) : workers_for(cols, workers_, kElementsPerWorker);
  if (parts_ > 1) sharers_ = 1;

  // The same whichever way this call goes, since one with fewer rows may go the other.
  if (!dense) {
    const std::int64_t rows = cols <= kMostTileColumns ? tile_rows : packed_rows;
    pack_bytes_ = jit::padded(std::min(rows, binding_.rows) * cols * binding_.element_bytes);
  }
  Arena for_tile, for_sifter = {nullptr, jit::padded(sizeof(Sifter))};
  static_cast<void>(take_tile(for_tile));
  const Sifter sifter(run_, cols, binding_.k, for_sifter);
  worker_bytes_ = pack_bytes_ + std::max(for_tile.used, for_sifter.used);
}

Launch::Route Launch::choose_route() const {
  const std::int64_t cols = binding_.cols, k = binding_.k, bytes = binding_.element_bytes;
  const bool across = binding_.x.step != bytes && binding_.x.strides[0] == bytes;
  const bool is_f64 = bytes == 8;
  if (k == 1 && cols <= std::numeric_limits<std::int32_t>::max()) {
    if (across) return Route::kAcross;
    // A tile is faster for shorter rows, unless it must settle ties.
    if (cols >= (is_f64 ? kWordKeys : 2 * kWordKeys)) return Route::kScan;
  }
  // Costs in cycles for a row, as measured.
  const std::int64_t lanes = std::min(binding_.extents[0], run_.lanes), rounds = is_f64 ? k + 1 : k;
  const std::int64_t sifting = 200 + 16 * k + (across ? 3 * cols : cols / 4);
  return cols <= kMostTileColumns && cols * (2 * rounds + 4) < lanes * sifting ? Route::kTiles
                                                                               : Route::kSifter;
}

Launch::Tile Launch::take_tile(Arena& arena) const {
  const std::int64_t cols = binding_.cols <= kMostTileColumns ? binding_.cols : 0;
  const bool is_f64 = binding_.element_bytes == 8;
  const std::int64_t keys = std::max(kTileKeyCount, kPackedRows * cols) + 16 * kMostTileRows;
  return {arena.take<std::int32_t>(keys),
          arena.take<std::int32_t>(kMostTileRows),
          arena.take<std::int32_t>(kMostTileRows),
          arena.take<std::int64_t>(kMostTileRows),
          arena.take<std::int32_t>(is_f64 ? kMostTileRows : 0),
          arena.take<std::int32_t>(is_f64 ? kMostTileRows : 0),
          arena.take<std::int32_t>(is_f64 ? keys : 0),
          arena.take<std::int64_t>(is_f64 ? cols : 0)};
}

void Launch::run(std::byte* workspace) const {
  const FloatMode mode(false);
  const bool in_lanes = route_ == Route::kTiles || route_ == Route::kAcross;
  share_out(dispatcher_, sharers_, false, binding_.rows, in_lanes ? run_.lanes : 1,
            [&](std::int64_t begin, std::int64_t end, int worker) {
              run_rows(begin, end, workspace + worker * worker_bytes_);
            });
}

void Launch::run_rows(std::int64_t begin, std::int64_t end, std::byte* local) const {
  const std::int64_t side = binding_.extents[0];
  while (begin < end) {
    const std::int64_t left = binding_.rank == 1 ? side : side - begin % side;
    Batch batch = {binding_.row(begin), std::min({end - begin, left, batch_rows_}),
                   binding_.x.strides[0], binding_.x.step};
    if (packs_) pack(batch, local);
    const Arena arena = {local + pack_bytes_};
    constexpr std::array kRoutes = {&Launch::run_tile, &Launch::run_across, &Launch::run_scan,
                                    &Launch::run_sifter};
    (this->*kRoutes[static_cast<int>(route_)])(batch, arena);
    begin += batch.rows;
  }
}

void Launch::pack(Batch& batch, std::byte* dense) const {
  const std::int64_t cols = binding_.cols, size = binding_.element_bytes;
  copy_elements(batch.first.x, dense, size, {batch.rows, batch.stride, cols * size},
                {cols, batch.step, size});
  batch.first.x = dense;
  batch.step = binding_.element_bytes;
  batch.stride = cols * batch.step;
}

/// A tile's columns, which are i32, are one rank of every row. A Sifter's are every rank of one.
template <class Column>
void Launch::write(const Batch& batch, std::int64_t row, std::int64_t rank,
                   const Column* columns) const {
  constexpr bool kByRow = sizeof(Column) == 4;
  const std::int64_t count = kByRow ? batch.rows : binding_.k;
  const auto each = [&](std::byte* first, const ir::RankBinding::View& view, auto store) {
    if (first == nullptr) return;
    std::byte* const to = first + row * view.strides[0] + rank * view.step;
    const std::int64_t step = kByRow ? view.strides[0] : view.step;
    for (std::int64_t i = 0; i < count; ++i) store(to + i * step, i, columns[i]);
  };
  each(batch.first.indices, binding_.indices,
       [](std::byte* to, std::int64_t, std::int64_t column) { std::memcpy(to, &column, 8); });
  with_size(binding_.element_bytes, [&](auto size) {
    each(batch.first.values, binding_.values,
         [size, x = batch.first.x + row * batch.stride, stride = kByRow ? batch.stride : 0,
          step = batch.step](std::byte* to, std::int64_t i, std::int64_t column) {
           std::memcpy(to, x + i * stride + column * step, size);
         });
  });
}

void Launch::run_tile(const Batch& batch, Arena arena) const {
  const Tile tile = take_tile(arena);
  const auto [keys, best, columns, offsets, previous, tied, chosen, order] = tile;
  const bool is_f64 = binding_.element_bytes == 8;
  const std::int64_t rows = batch.rows, pitch = (rows + run_.lanes - 1) & -run_.lanes;
  const std::int64_t cols = binding_.cols, k = binding_.k;
  const std::byte* const x = batch.first.x;
  if (batch.step == binding_.element_bytes) {
    for (std::int64_t i = 0; i < pitch; ++i) offsets[i] = std::min(i, rows - 1) * batch.stride;
    run_(kTileKeys,
         {.from = x, .count = rows, .size = cols, .stride = 4 * pitch, .offsets = offsets}, keys);
  } else {
    run_(kRunKeys, {.from = x, .count = cols, .size = rows, .stride = batch.step}, keys);
  }
  const RankArguments round = {
      .from = keys, .count = rows, .size = cols, .stride = 4 * pitch, .best = best};
  run_(kFirstBest, round, columns);
  write(batch, 0, 0, columns);
  // One more round shows whether an f64 that was left out has the key of the last.
  if (is_f64) std::fill_n(tied, rows, 0), std::copy_n(columns, rows, chosen);
  for (std::int64_t rank = 1; rank < (is_f64 ? std::min(k + 1, cols) : k); ++rank) {
    for (std::int64_t row = 0; row < rows; ++row) keys[columns[row] * pitch + row] = kNoKey;
    if (is_f64) std::copy_n(best, rows, previous);
    run_(kFirstBest, round, columns);
    if (rank < k) write(batch, 0, rank, columns);
    if (!is_f64) continue;
    std::copy_n(columns, rows, chosen + rank * rows);
    for (std::int64_t row = 0; row < rows; ++row)
      tied[row] |= static_cast<int>(best[row] == previous[row]);
  }
  if (is_f64) settle_ties(batch, tile);
}

void Launch::settle_ties(const Batch& batch, const Tile& tile) const {
  const std::int64_t cols = binding_.cols, k = binding_.k;
  const bool least = run_.executable.plan.find<jit::RankStage>()->least;
  for (std::int64_t row = 0; row < batch.rows; ++row) {
    const ExactOrder exact = {batch.first.x + row * batch.stride, batch.step, least};
    if (tile.tied[row] == 0 || exact.confirms(tile.chosen + row, batch.rows, k, cols)) continue;
    std::iota(tile.order, tile.order + cols, 0);
    std::partial_sort(tile.order, tile.order + k, tile.order + cols, exact);
    write(batch, row, 0, tile.order);
  }
}

void Launch::run_across(const Batch& batch, Arena arena) const {
  static_assert(5 * kAcrossRows <= kTileKeyCount + 16 * kMostTileRows,
                "a tile's keys give the room");
  auto* const best = arena.take<std::int64_t>(kAcrossRows);
  auto* const wide_columns = arena.take<std::int64_t>(kAcrossRows);
  auto* const columns = arena.take<std::int32_t>(kAcrossRows);
  const bool is_f64 = binding_.element_bytes == 8;
  const std::int64_t at_once = kAcrossColumns * kAcrossRows / batch.rows;
  for (std::int64_t first = 0; first < binding_.cols; first += at_once) {
    run_(kBestAcross,
         {.from = batch.first.x + first * batch.step,
          .count = batch.rows,
          .size = std::min(at_once, binding_.cols - first),
          .stride = batch.step,
          .best = best,
          .column = first},
         is_f64 ? static_cast<void*>(wide_columns) : columns);
  }
  if (is_f64) std::copy_n(wide_columns, batch.rows, columns);
  write(batch, 0, 0, columns);
}

void Launch::scan(const std::byte* x, std::int64_t stride, std::int64_t cols, Arena arena,
                  std::span<std::int32_t> columns) const {
  std::array<BestWord, kScannedRows> words;
  const std::int64_t rows = std::ssize(columns);
  run_(kBestWords, {.from = x, .count = rows, .size = cols, .stride = stride, .best = arena.start},
       words.data());
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto [first, equal, nans] = words[row];
    columns[row] = static_cast<std::int32_t>(first) + std::countr_zero(equal);
    if (nans == 0) continue;
    Arena local = arena;
    Sifter sifter(run_, cols, 1, local);
    sifter.scan(x + row * stride, 0, cols);
    columns[row] = static_cast<std::int32_t>(*sifter.columns());
  }
}

std::int32_t Launch::scan_in_parts(const std::byte* x, Arena arena) const {
  // Each part has the memory of one worker, and leaves its column there.
  const auto memory = [&](std::int64_t part) { return arena.start + part * worker_bytes_; };
  const std::int64_t cols = binding_.cols, bytes = binding_.element_bytes;
  share_out(dispatcher_, parts_, false, parts_, 1, [&](std::int64_t first, std::int64_t last, int) {
    for (std::int64_t part = first; part < last; ++part) {
      const std::int64_t begin = cols * part / parts_, end = cols * (part + 1) / parts_;
      std::int32_t column = 0;
      scan(x + begin * bytes, 0, end - begin, {memory(part)}, {&column, 1});
      new (memory(part)) std::int32_t(column + static_cast<std::int32_t>(begin));
    }
  });
  const jit::RankStage& stage = *run_.executable.plan.find<jit::RankStage>();
  const auto found = [&](int part) {
    return *std::launder(reinterpret_cast<std::int32_t*>(memory(part)));
  };
  const auto value = [&](std::int32_t column) {
    return load_element(stage.dtype, x + column * bytes);
  };
  std::int32_t best = found(0);
  for (int part = 1; part < parts_; ++part) {
    if (stage.prefers(value(found(part)), value(best))) best = found(part);
  }
  return best;
}

void Launch::run_scan(const Batch& batch, Arena arena) const {
  std::array<std::int32_t, kScannedRows> columns;
  if (parts_ == 1) {
    scan(batch.first.x, batch.stride, binding_.cols, arena, std::span(columns).first(batch.rows));
  } else {
    for (std::int64_t row = 0; row < batch.rows; ++row)
      columns[row] = scan_in_parts(batch.first.x + row * batch.stride, arena);
  }
  write(batch, 0, 0, columns.data());
}

void Launch::run_sifter(const Batch& batch, Arena arena) const {
  const std::int64_t cols = binding_.cols;
  // Each part has the memory of one worker, which starts with its Sifter.
  const auto place = [&](std::int64_t part) { return arena.start + part * worker_bytes_; };
  const auto sifter = [&](std::int64_t part) -> Sifter& {
    return *std::launder(reinterpret_cast<Sifter*>(place(part)));
  };
  for (int part = 0; part < parts_; ++part) {
    Arena local = {place(part), jit::padded(sizeof(Sifter))};
    new (local.start) Sifter(run_, cols, binding_.k, local);
  }
  for (std::int64_t row = 0; row < batch.rows; ++row) {
    const std::byte* const x = batch.first.x + row * batch.stride;
    if (parts_ == 1) {
      sifter(0).scan(x, 0, cols);
    } else {
      share_out(dispatcher_, parts_, false, parts_, 1, [&](std::int64_t part, std::int64_t, int) {
        sifter(part).scan(x, cols * part / parts_, cols * (part + 1) / parts_);
      });
    }
    for (int part = 1; part < parts_; ++part) sifter(0).merge(sifter(part));
    write(batch, row, 0, sifter(0).columns());
  }
}

}  // namespace rowjit::runtime::ranking
