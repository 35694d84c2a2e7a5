#include "runtime/cuda/workspace.hpp"

#include <algorithm>
#include <bit>

#include "jit/plan.hpp"

namespace rowjit::runtime::cuda {
namespace {

constexpr std::int64_t kLeastBufferBytes = 1 << 20;
// While the pool is smaller, each stream gets a buffer of its own, which it takes without a query.
constexpr std::int64_t kBytesBeforeSharing = 64 << 20;

bool is_large(std::int64_t bytes) { return bytes > 256 << 20; }

/// Small buffers are never freed, as that may wait for the device. Their sizes are powers of two,
/// so those that a stream has outgrown add up to less than its last. A large one wastes less.
std::int64_t buffer_bytes(std::int64_t needed) {
  const auto power = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(needed)));
  const std::int64_t step = is_large(needed) ? power / 16 : std::max(power, kLeastBufferBytes);
  return (needed + step - 1) / step * step;
}

/// Takes the first idle buffer that passes `test` out of the pool. Empty if there is none.
template <class Test>
std::list<Buffer> take_idle(Residence& residence, Test test) {
  const std::lock_guard lock(residence.mutex);
  std::list<Buffer> taken;
  const auto found = std::ranges::find_if(residence.idle_buffers, test);
  if (found != residence.idle_buffers.end())
    taken.splice(taken.end(), residence.idle_buffers, found);
  return taken;
}

std::int64_t idle_bytes(Residence& residence) {
  const std::lock_guard lock(residence.mutex);
  std::int64_t bytes = 0;
  for (const Buffer& buffer : residence.idle_buffers) bytes += buffer.bytes;
  return bytes;
}

void free_outgrown(Residence& residence, std::int64_t needed) {
  const auto is_outgrown = [&](const Buffer& buffer) {
    return is_large(buffer.bytes) && buffer.bytes < needed;
  };
  for (std::list<Buffer> taken; !(taken = take_idle(residence, is_outgrown)).empty();) {
    driver().cuEventSynchronize(taken.front().fence.event);
    driver().cuMemFree(taken.front().start);
    driver().cuEventDestroy(taken.front().fence.event);
  }
}

std::list<Buffer> take_buffer(const Scope& scope, std::int64_t bytes) {
  const auto fits = [&](const Buffer& buffer) {
    return buffer.bytes >= bytes && is_large(buffer.bytes) == is_large(bytes);
  };
  std::list<Buffer> taken = take_idle(scope.residence(), [&](const Buffer& buffer) {
    return fits(buffer) && buffer.fence.stream_id == scope.stream_id();
  });
  if (!taken.empty()) return taken;
  scope.relax();
  if (idle_bytes(scope.residence()) >= kBytesBeforeSharing) {
    taken = take_idle(scope.residence(),
                      [&](const Buffer& buffer) { return fits(buffer) && buffer.fence.passed(); });
    if (!taken.empty()) return taken;
  }
  free_outgrown(scope.residence(), bytes);
  Buffer& buffer = taken.emplace_back();
  buffer.bytes = buffer_bytes(bytes);
  driver().cuMemAlloc(&buffer.start, buffer.bytes);
  return taken;
}

CUdeviceptr allocate_in_graph(const Scope& scope, std::int64_t bytes) {
  CUdeviceptr start = 0;
  const CUresult result = driver().cuMemAllocAsync.pointer(&start, bytes, scope.stream());
  if (result == CUDA_ERROR_NOT_SUPPORTED) {
    throw Failure(ErrorCode::unsupported,
                  "this GPU has no memory pools, so this call needs an Exec::workspace");
  }
  driver().cuMemAllocAsync.check(result);
  return start;
}

}  // namespace

BorrowedMemory::BorrowedMemory(const Scope& scope, Framework* framework, std::int64_t bytes)
    : scope_(scope) {
  constexpr CUdeviceptr kLine = jit::kLineBytes;
  const bool asks = framework != nullptr && (!scope.capturing() || framework->serves_graphs());
  if (const std::byte* const given =
          asks ? framework->allocate(bytes + jit::kLineBytes - 1) : nullptr) {
    start_ = (reinterpret_cast<CUdeviceptr>(given) + kLine - 1) / kLine * kLine;
  } else if (scope.capturing()) {
    start_ = allocate_in_graph(scope, bytes);
    is_in_graph_ = true;
  } else {
    from_pool_ = take_buffer(scope, bytes);
    start_ = from_pool_.front().start;
  }
}

void BorrowedMemory::give_back() {
  if (is_in_graph_) driver().cuMemFreeAsync(start_, scope_.stream());
  is_in_graph_ = false;
  if (from_pool_.empty()) return;
  scope_.place(from_pool_.front().fence);
  const std::lock_guard lock(scope_.residence().mutex);
  std::list<Buffer>& idle = scope_.residence().idle_buffers;
  idle.splice(idle.begin(), from_pool_);
}

BorrowedMemory::~BorrowedMemory() {
  try {
    give_back();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The call is failing already. Nothing may use that memory again, and it goes with the context.
  }
}

}  // namespace rowjit::runtime::cuda
