#include "pages.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <rowjit/context.hpp>
#include <span>

#include "runtime/cpu/sweeps/choices.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::python {
namespace {

constexpr std::size_t kPage = 4096, kHugePage = std::size_t{2} << 20;
constexpr std::size_t kLeastAdvisedBytes = 2 * kHugePage;
constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack.

std::span<std::byte> host_memory(const Tensor& dense) {
  std::size_t bytes = dense.device().kind == Device::Kind::cpu ? size_of(dense.dtype()) : 0;
  for (const std::int64_t extent : dense.shape()) bytes *= extent;
  return {static_cast<std::byte*>(dense.data()), bytes};
}

/// The pages of this size that lie wholly inside. `memory` must be as large as one.
std::span<std::byte> whole_pages(std::span<std::byte> memory, std::size_t page) {
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(memory.data()) % page;
  return memory.subspan(head, (memory.size() - head) & -page);
}

}  // namespace

bool is_worth_preparing(const Tensor& fresh) {
  return host_memory(fresh).size() >= kLeastAdvisedBytes;
}

void advise_huge_pages(const Tensor& fresh) {
  const std::span memory = host_memory(fresh);
  if (memory.size() < kLeastAdvisedBytes) return;
  const std::span pages = whole_pages(memory, kHugePage);
  madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
}

// Linux clears a page through the cache, and stores past the cache are slow for as long as those
// lines are still in it. One request also replaces a fault for each page.
void map_pages(const Tensor& fresh) {
  const std::span memory = host_memory(fresh);
  // A smaller result is stored through the cache, and gains from finding each new page there.
  if (std::ssize(memory) < runtime::kStreamBytes) return;
  const std::span pages = whole_pages(memory, kPage);
  unsigned char is_mapped = 0;
  if (mincore(&pages[pages.size() / 2 & -kPage], kPage, &is_mapped) != 0 || (is_mapped & 1) != 0)
    return;

  // Parts meet at the edge of a huge page, which two threads would otherwise both clear.
  const runtime::Threads& threads = detail::ContextAccess::dispatcher(Exec{})->threads();
  const std::size_t parts = std::clamp<std::size_t>(pages.size() / kHugePage, 1, threads.count());
  const auto edge = [&](std::size_t part) {
    std::byte* const place = pages.data() + pages.size() * part / parts;
    return part % parts == 0 ? place : place - reinterpret_cast<std::uintptr_t>(place) % kHugePage;
  };
  const auto map_part = [&](int part) {
    madvise(edge(part), edge(part + 1) - edge(part), kPopulateWrite);
  };
  parts == 1 ? map_part(0) : threads.run(static_cast<int>(parts), map_part);
}

}  // namespace rowjit::python
