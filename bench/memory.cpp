#include "bench/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>
#include <vector>

namespace bench {

Scratch::Scratch(std::size_t bytes) {
  constexpr std::size_t kPage = 4096, kHugePage = std::size_t{2} << 20;
  // As in a Workload, each starts in other cache sets than the tensors and the last one.
  static std::size_t made = 0;
  const std::size_t offset = (10 + made++ % 4) * 327 * 64;
  const std::size_t alignment = bytes > 8 * kPage ? kHugePage : kPage;
  const std::size_t capacity = (offset + bytes) / alignment * alignment + alignment;
  memory_ = {std::aligned_alloc(alignment, capacity), std::free};
  if (!memory_) throw std::bad_alloc();
  if (alignment == kHugePage) madvise(memory_.get(), capacity, MADV_HUGEPAGE);
  bytes_ = {static_cast<std::byte*>(memory_.get()) + offset, bytes};
  std::ranges::fill(bytes_, std::byte{0});
}

Copied copied_in(const cases::Problem& problem) {
  const auto bytes_of = [](const cases::Operand& operand) -> std::size_t {
    return cases::element_count(operand.shape) * size_of(operand.dtype);
  };
  if (problem.has("offsets")) {  // As if there were a row for each key.
    const cases::Operand& written = problem.at(problem.has("table") ? "table" : "sums");
    const std::size_t bytes = problem.rows() * problem.cols() * size_of(written.dtype);
    return {written.name, "", std::min(bytes, bytes_of(written))};
  }
  const auto rows =
      std::ranges::find(problem.operands, cases::Span::element, &cases::Operand::span);
  const cases::Operand& from = rows != problem.operands.end() ? *rows : problem.data();
  const auto to = std::ranges::find_if(problem.operands, [&](const cases::Operand& operand) {
    return operand.is_output && bytes_of(operand) == bytes_of(from);
  });
  return {from.name, to == problem.operands.end() ? "" : to->name, bytes_of(from)};
}

Work copy_of(cases::Workload& work) {
  const Copied copied = copied_in(work.problem());
  const Scratch spare(copied.to.empty() ? copied.bytes : 0);
  void* const to =
      copied.to.empty() ? spare.as<std::byte>().data() : work.calls()[0].tensors[copied.to].data();
  std::vector<const void*> from;
  for (const cases::Call& call : work.calls()) from.push_back(call.tensors[copied.from].data());
  return [&work, spare, to, from, bytes = copied.bytes] {
    std::memcpy(to, from[work.take_turn()], bytes);
  };
}

}  // namespace bench
