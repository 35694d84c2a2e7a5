#include "tests/support/cases/workload.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>
#include <utility>

#include "tests/support/cases/data.hpp"

namespace rowjit::cases {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
// Each array starts this much further into its first page than the last. It is an odd number of
// cache lines, and far from a multiple of the page size: a store that shares its low 12 bits with a
// load just ahead of it stalls that load.
constexpr std::size_t kStagger = 327 * 64;
constexpr std::int64_t kLargestTable = 1 << 27;
// Each of these costs a page of each table.
constexpr std::int64_t kRowsInUse = 1 << 15;

std::int64_t spread_of(const Case& form) {
  for (const Operand& operand : operands_of(form)) {
    if (operand.is_updated && element_count(operand.shape) > kLargestTable)
      return std::max<std::int64_t>(form.entries / kRowsInUse, 1);
  }
  return 1;
}

Case with_rows_in_use(Case form, std::int64_t spread) {
  form.entries /= spread;
  return form;
}

}  // namespace

Workload::Workload(const Case& form)
    : spread_(spread_of(form)),
      problem_(with_rows_in_use(form, spread_)),
      operands_(problem_, form.placement, std::bind_front(&Workload::allocate, this)),
      calls_{operands_.call()} {
  if (!problem_.is_keyed() || problem_.rows() == 0) return;
  for (const Operand& operand : problem_.operands) {
    if (operand.span != Span::entry || spread_ == 1) continue;
    Tensor& table = calls_[0].tensors[operand.name];
    table = Tensor(table.data(), table.dtype(), {problem_.entries() * spread_, problem_.cols()}, {},
                   table.device());
  }
  const std::int64_t count = problem_.rows();
  calls_.resize(std::max<std::int64_t>((1 << 18) / count, count < 1'000'000 ? 4 : 1),
                Call(calls_[0]));
  // All batches lie in one array.
  const std::string_view name = problem_.keys_name();
  Integers all;
  for (std::size_t batch = 0; batch < calls_.size(); ++batch) {
    for (const std::int64_t key :
         draw_keys(form.data, count, problem_.entries(), form.seed + batch))
      all.push_back(key < 0 ? key : key * spread_);
  }
  const DType dtype = problem_.dtype(name);
  const Tensor& keys =
      batches_
          .emplace_back(allocate({.name = name, .dtype = dtype, .shape = all.size()}, {1},
                                 form.placement.shift))
          .tensor();
  write_integers(keys, all);
  for (std::size_t batch = 0; batch < calls_.size(); ++batch) {
    calls_[batch].tensors[name] =
        Tensor(static_cast<std::byte*>(keys.data()) + (batch * count * size_of(dtype)), dtype,
               problem_.shape(name), {}, keys.device());
  }
}

Array Workload::allocate(const Operand& operand, const Dims& given, std::int64_t shift) {
  Dims strides = given;
  const bool is_spread = operand.span == Span::entry && spread_ > 1;
  if (is_spread) strides = {operand.shape[1] * spread_, 1};
  if (is_gpu(current_device())) return {operand.dtype, operand.shape, strides, Edge::start, shift};
  std::int64_t before = 0, after = 1;
  for (int axis = 0; axis < strides.size(); ++axis)
    (strides[axis] < 0 ? before : after) += std::abs(strides[axis]) * operand.shape[axis];
  const std::size_t offset = (++arrays_ * kStagger) + ((before + shift) * size_of(operand.dtype));
  const std::size_t bytes = after * size_of(operand.dtype);
  // On small pages, which cache sets a large array takes is a matter of luck.
  const std::size_t alignment = bytes > 8 * kPage && !is_spread ? kHugePage : kPage;
  const std::size_t capacity = offset + bytes + (2 * alignment);
  void* const pages = mmap(nullptr, capacity, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  madvise(pages, capacity, alignment == kHugePage ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  void* const start = static_cast<std::byte*>(pages) + offset +
                      ((0 - reinterpret_cast<std::uintptr_t>(pages)) % alignment);
  return {std::shared_ptr<void>(pages, [capacity](void* memory) { munmap(memory, capacity); }),
          Tensor(start, operand.dtype, operand.shape, strides)};
}

std::size_t Workload::take_turn() {
  return std::exchange(turn_, turn_ + 1 == calls_.size() ? 0 : turn_ + 1);
}

Work Workload::plain(const Exec& exec) {
  if (calls_.size() == 1) return [bound = cases::bind(calls_[0]), exec] { bound(exec); };
  std::vector<BoundCall> bound;
  bound.reserve(calls_.size());
  for (const Call& call : calls_) bound.push_back(cases::bind(call));
  return [this, all = std::move(bound), exec] { all[take_turn()](exec); };
}

Work Workload::prepared(const Exec& exec) {
  if (calls_.size() == 1) return [op = PreparedOp(calls_[0], exec)] { op(); };
  std::vector<PreparedOp> ops;
  ops.reserve(calls_.size());
  for (const Call& call : calls_) ops.emplace_back(call, exec);
  return [this, all = std::move(ops)] { all[take_turn()](); };
}

Results Workload::results_of(const Work& work) {
  operands_.load(problem_);
  turn_ = 0;
  work();
  return operands_.results();
}

}  // namespace rowjit::cases
