#include "bench/gpu/traffic.hpp"

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <stdexcept>

#include "bench/gpu/device_workload.hpp"
#include "tests/support/stand_in/control.hpp"

namespace bench {
namespace {

namespace stand_in = rowjit::stand_in;
using cases::Case;

// Few, so that a small tensor fills the grid, yet enough for the largest team of blocks.
constexpr int kSimulatedMultiprocessors = 16;
constexpr std::int64_t kLeastElements = 1 << 16;  // More than any block takes at once.

constexpr std::uint64_t kSectorBytes = 32;

std::mutex counter_mutex;  // The stand-in has one counter.

/// What one call moves within `range`.
stand_in::Traffic watch(DeviceWorkload& work, const rowjit::Context& context,
                        std::span<std::byte> range) {
  const stand_in::Control& control = *stand_in::find_control();
  const std::lock_guard lock(counter_mutex);
  control.watch_traffic(reinterpret_cast<std::uintptr_t>(range.data()), range.size());
  work.enqueue(context, nullptr);
  work.wait();
  stand_in::Traffic traffic;
  control.get_traffic(&traffic);
  return traffic;
}

/// The threads' bytes count a value that a whole warp loads 32 times, and sectors count the bytes
/// beside it. Neither is too low, so the smaller is the nearer.
double bytes_of(const stand_in::Traffic& traffic) {
  return static_cast<double>(std::min(traffic.load_bytes, kSectorBytes * traffic.load_sectors) +
                             std::min(traffic.store_bytes, kSectorBytes * traffic.store_sectors));
}

double count_workspace(const Case& tile, std::int64_t copies, const rowjit::Context& context) {
  DeviceWorkload work(tile, copies);
  work.prepare(context);
  return bytes_of(watch(work, context, work.workspace()));
}

/// Part of it goes by the rows, as the words that blocks exchange do, and part by the size of the
/// workspace, as partial sums do. Two runs with the same workspace tell them apart.
double workspace_traffic(const DeviceWorkload& work, const Case& tile, double scaled_copies,
                         const rowjit::Context& context) {
  const auto size_for = [&](std::int64_t copies) { return work.workspace_bytes(context, copies); };
  // So many give each simulated multiprocessor as much to do as one of the real size has.
  constexpr double kShare = double{kSimulatedMultiprocessors} / kTrafficMultiprocessors;
  const auto alike = static_cast<std::int64_t>(scaled_copies * kShare);
  const double scaled_size = static_cast<double>(size_for(alike)) / kShare;
  if (scaled_size == 0) return 0;

  std::int64_t copies = 1;
  while (size_for(copies) != size_for(2 * copies) || size_for(copies) == 0 ||
         copies * cases::element_count(tile.shape) < kLeastElements) {
    copies *= 2;
    if (copies > alike) throw std::runtime_error(name_of(tile) + ": the grid is never full");
  }
  const double fewer = count_workspace(tile, copies, context);
  const double more = count_workspace(tile, 2 * copies, context);
  const double by_rows = std::clamp(more - fewer, 0.0, fewer);
  return by_rows * scaled_copies / static_cast<double>(copies) +
         (fewer - by_rows) * scaled_size / static_cast<double>(size_for(copies));
}

}  // namespace

void load_stand_in() {
  const auto path =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "stand_in/libcuda.so.1";
  const stand_in::Control* const control = stand_in::load(path.c_str());
  if (control == nullptr) throw std::runtime_error("cannot load " + path.string());
  const stand_in::Config config = {.arch = 90, .multiprocessors = kSimulatedMultiprocessors};
  control->set_config(&config);
}

Traffic count_traffic(const Case& tile) {
  const rowjit::Context context({.specialize = rowjit::Specialize::never});
  DeviceWorkload work(tile, 1);
  work.prepare(context);
  if (const std::string difference = work.verdict(context).difference; !difference.empty())
    throw std::runtime_error(name_of(tile) + ": " + difference);
  double bytes = 0;
  double sectors = 0;
  for (const std::span<std::byte> tensor : work.row_tensors()) {
    const stand_in::Traffic counted = watch(work, context, tensor);
    bytes += bytes_of(counted);
    sectors += static_cast<double>(counted.load_sectors + counted.store_sectors);
  }

  const std::int64_t rows = kTrafficElements / (cases::element_count(tile.shape) / tile.shape[0]);
  const double scale = static_cast<double>(rows) / static_cast<double>(tile.shape[0]);
  const auto columns = static_cast<double>(work.bytes() - work.row_bytes());
  const double least = scale * static_cast<double>(work.row_bytes()) + columns;
  return {.tensors = (scale * bytes + columns) / least,
          .workspace = workspace_traffic(work, tile, scale, context) / least,
          .sectors = (scale * kSectorBytes * sectors + columns) / least};
}

}  // namespace bench
