#include "tests/support/far_apart.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "runtime/cuda/tooling.hpp"

namespace rowjit::test {
namespace {

std::int64_t bytes_spanned(DType dtype, const Dims& shape, const Dims& strides) {
  std::int64_t last = 0;
  for (int axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return (last + 1024) * size_of(dtype);
}

/// A few elements at a time, since a copy from a GPU would bring the gaps along.
void copy_bits(const Tensor& near, const SparseArray& far, bool back) {
  const Dims& strides = far.tensor().strides();
  const std::int64_t cols = near.rank() == 2 ? near.shape()[1] : 1;
  const std::int64_t step = strides[near.rank() - 1], count = step == 1 ? cols : 1;
  for (std::int64_t i = 0; i < element_count(near.shape()); i += count) {
    const Tensor distant = far.run_at((i / cols * strides[0]) + (i % cols * step), count);
    const Tensor own(static_cast<std::byte*>(near.data()) + (i * size_of(near.dtype())),
                     near.dtype(), {count}, {}, near.device());
    write_integers(back ? own : distant, read_integers(back ? distant : own));
  }
}

}  // namespace

SparseArray::SparseArray(DType dtype, const Dims& shape, const Dims& strides) {
  const auto size = static_cast<std::size_t>(bytes_spanned(dtype, shape, strides));
  if (is_gpu(current_device())) {
    memory_ = runtime::gpu_allocate(current_device().index, size);
  } else {
    void* const base =
        mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(base != MAP_FAILED);
    memory_.reset(base, [size](void* start) { munmap(start, size); });
  }
  tensor_ = Tensor(memory_.get(), dtype, shape, strides, current_device());
}

Tensor SparseArray::run_at(std::int64_t offset, std::int64_t count) const {
  auto* const base = static_cast<std::byte*>(memory_.get());
  const std::int64_t size = size_of(tensor_.dtype()), page = sysconf(_SC_PAGESIZE);
  const std::int64_t first = offset * size / page * page;
  if (!is_gpu(tensor_.device()))
    REQUIRE(mprotect(base + first, ((offset + count) * size) - first, PROT_READ | PROT_WRITE) == 0);
  return {base + (offset * size), tensor_.dtype(), {count}, {}, tensor_.device()};
}

void check_far_apart(const Problem& problem, const Context& context, const ByName<Dims>& strides) {
  std::int64_t bytes = 0;
  for (const auto& [name, own] : strides)
    bytes += bytes_spanned(problem.dtype(name), problem.shape(name), own);
  if (is_gpu(current_device()) && !gpu_has_room(bytes)) return;
  const Operands near(problem);
  Call call = near.call();
  std::vector<std::pair<std::string_view, SparseArray>> arrays;
  for (const auto& [name, own] : strides) {
    const SparseArray& far =
        arrays.emplace_back(name, SparseArray(problem.dtype(name), problem.shape(name), own))
            .second;
    copy_bits(near[name], far, false);
    call.tensors[name] = far.tensor();
  }
  INFO(strides.begin()->first << " has strides " << to_string(strides.begin()->second));
  run_and_wait(call, {.context = &context});
  for (const auto& [name, far] : arrays) copy_bits(near[name], far, true);
  check_results(problem, near);
}

void check_far_apart(const Problem& problem, const Context& context, const Dims& strides) {
  ByName<Dims> each;
  for (const Operand& operand : problem.operands) {
    if (operand.span == Span::element) each[operand.name] = strides;
  }
  check_far_apart(problem, context, each);
}

}  // namespace rowjit::test
