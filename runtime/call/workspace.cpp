#include "runtime/call/workspace.hpp"

#include <sys/mman.h>

#include <array>
#include <cstdlib>

#include "base/format.hpp"
#include "runtime/call/call.hpp"

namespace rowjit::runtime {
namespace {

constexpr std::int64_t kLeastBytes = 32 << 10, kMostBytesKept = 64 << 20, kHugePageBytes = 2 << 20;

// Plain data, so that using it needs no guard, and a call from a late destructor still works.
struct Buffer {
  std::byte* start;
  std::int64_t bytes;
};
thread_local constinit std::array<Buffer, 2> buffers = {};

void free_own(Buffer& own) {
  std::free(own.start);
  own = {nullptr, 0};
}

[[gnu::noinline]] void grow_own(const ir::Op& op, Buffer& own, std::int64_t bytes) {
  struct FreeAtExit {
    ~FreeAtExit() {
      for (Buffer& buffer : buffers) free_own(buffer);
    }
  };
  thread_local const FreeAtExit cleanup;
  free_own(own);
  const std::int64_t unit = bytes >= kHugePageBytes ? kHugePageBytes : jit::kLineBytes;
  bytes = (std::max(bytes, kLeastBytes) + unit - 1) & -unit;
  own.start = static_cast<std::byte*>(std::aligned_alloc(unit, bytes));
  if (own.start == nullptr) {
    refuse(op, "workspace", formatted("could not allocate {} bytes", bytes),
           ErrorCode::out_of_memory);
  }
  // Only advice. It spares page faults, and a large hash table most of its misses of the TLB.
  if (unit == kHugePageBytes) madvise(own.start, bytes, MADV_HUGEPAGE);
  own.bytes = bytes;
}

[[noreturn, gnu::noinline]] void refuse_size(const ir::Op& op, std::int64_t bytes,
                                             std::size_t given) {
  refuse(op, "workspace",
         formatted("expected at least {} bytes, got {}", Workspace::needed_for(bytes), given));
}

}  // namespace

Workspace::Workspace(const ir::Op& op, std::span<std::byte> given, std::int64_t bytes, Use use)
    : use_(use) {
  if (given.empty()) {
    Buffer& own = buffers[use];
    if (bytes > own.bytes) grow_own(op, own, bytes);
    start_ = own.start;
    too_large_to_keep_ = bytes > kMostBytesKept;
    return;
  }
  if (given.size() < needed_for(bytes)) refuse_size(op, bytes, given.size());
  start_ = given.data() +
           (bytes == 0 ? 0 : -reinterpret_cast<std::uintptr_t>(given.data()) % jit::kLineBytes);
}

void Workspace::release(Use use) { free_own(buffers[use]); }

}  // namespace rowjit::runtime
