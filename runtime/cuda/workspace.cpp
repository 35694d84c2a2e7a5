#include "runtime/cuda/workspace.hpp"

#include <algorithm>
#include <bit>

namespace rowjit::runtime::cuda {
namespace {

constexpr std::int64_t kMostBytesKept = 256 << 20;

}  // namespace

OwnWorkspace::OwnWorkspace(const Scope& scope, std::int64_t bytes) : OwnWorkspace(scope) {
  if (!scope.capturing()) {
    const std::lock_guard lock(scope.residence().mutex);
    std::list<Buffer>& idle = scope.residence().idle_buffers;
    auto found = std::ranges::find_if(
        idle, [&](const Buffer& buffer) { return buffer.fence.stream_id == scope.stream_id(); });
    if (found == idle.end()) {
      found =
          std::ranges::find_if(idle, [](const Buffer& buffer) { return buffer.fence.passed(); });
    }
    if (found != idle.end()) taken_.splice(taken_.end(), idle, found);
    if (bytes < kMostBytesKept) bytes = std::bit_ceil(static_cast<std::uint64_t>(bytes));
  }
  Buffer& buffer = taken_.empty() ? taken_.emplace_back() : taken_.front();
  if (buffer.bytes >= bytes) return;
  free_memory();
  CUdeviceptr start = 0;
  driver().cuMemAllocAsync(&start, bytes, scope.stream());
  buffer.start = start;
  buffer.bytes = bytes;
}

void OwnWorkspace::free_memory() {
  Buffer& buffer = taken_.front();
  if (buffer.bytes > 0) driver().cuMemFreeAsync(buffer.start, scope_.stream());
  buffer.bytes = 0;
}

void OwnWorkspace::give_back() {
  if (scope_.capturing() || taken_.front().bytes > kMostBytesKept) free_memory();
  if (scope_.capturing()) return;
  scope_.place(taken_.front().fence);
  const std::lock_guard lock(scope_.residence().mutex);
  std::list<Buffer>& idle = scope_.residence().idle_buffers;
  idle.splice(idle.begin(), taken_);
}

OwnWorkspace::~OwnWorkspace() {
  for (const Buffer& buffer : taken_) {
    if (buffer.bytes > 0) driver().cuMemFreeAsync.or_warn(buffer.start, scope_.stream());
    if (buffer.fence.event != nullptr) driver().cuEventDestroy.or_warn(buffer.fence.event);
  }
}

}  // namespace rowjit::runtime::cuda
