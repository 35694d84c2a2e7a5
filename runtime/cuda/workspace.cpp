#include "runtime/cuda/workspace.hpp"

#include <algorithm>
#include <bit>

namespace rowjit::runtime::cuda {
namespace {

// Sizes are powers of two, so those that a stream has outgrown add up to less than its last.
constexpr std::int64_t kLeastBytes = 1 << 20, kMostBytesKept = 256 << 20;

}  // namespace

LibraryWorkspace::LibraryWorkspace(const Scope& scope, std::int64_t bytes) : scope_(scope) {
  const Driver& api = driver();
  if (scope.capturing() || bytes > kMostBytesKept) {
    const CUresult result = api.cuMemAllocAsync.pointer(&transient_, bytes, scope.stream());
    if (result == CUDA_ERROR_NOT_SUPPORTED) {
      throw Failure(ErrorCode::unsupported,
                    "this GPU has no memory pools, so this call needs an Exec::workspace");
    }
    api.cuMemAllocAsync.check(result);
    return;
  }
  {
    const std::lock_guard lock(scope.residence().mutex);
    std::list<Buffer>& idle = scope.residence().idle_buffers;
    auto found = std::ranges::find_if(idle, [&](const Buffer& buffer) {
      return buffer.bytes >= bytes && buffer.fence.stream_id == scope.stream_id();
    });
    if (found == idle.end()) {
      found = std::ranges::find_if(idle, [&](const Buffer& buffer) {
        return buffer.bytes >= bytes && buffer.fence.passed();
      });
    }
    if (found != idle.end()) kept_.splice(kept_.end(), idle, found);
  }
  if (!kept_.empty()) return;
  Buffer& buffer = kept_.emplace_back();
  buffer.bytes =
      std::max<std::int64_t>(kLeastBytes, std::bit_ceil(static_cast<std::uint64_t>(bytes)));
  api.cuMemAlloc(&buffer.start, buffer.bytes);
}

void LibraryWorkspace::give_back() {
  if (transient_ != 0) driver().cuMemFreeAsync(transient_, scope_.stream());
  transient_ = 0;
  if (kept_.empty()) return;
  scope_.place(kept_.front().fence);
  const std::lock_guard lock(scope_.residence().mutex);
  std::list<Buffer>& idle = scope_.residence().idle_buffers;
  idle.splice(idle.begin(), kept_);
}

LibraryWorkspace::~LibraryWorkspace() {
  try {
    give_back();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The call is failing already. Nothing may use that memory again, and it goes with the context.
  }
}

}  // namespace rowjit::runtime::cuda
