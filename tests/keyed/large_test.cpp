// Enough keys for each way of hashing and for threads, and tables that are mostly address space.
#include <sys/mman.h>
#include <unistd.h>

#include <optional>

#include "runtime/cuda/tooling.hpp"
#include "tests/support/keyed_check.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

using enum Part;

/// The reference is slow at these sizes, so one serves every back end and number of threads.
void check_with_threads(const KeyedProblem& problem, std::initializer_list<int> thread_counts) {
  // A sanitizer makes it slower still, and then the results of one thread stand in for it.
  std::optional<KeyedExpectation> expected;
  if (!is_sanitized() || is_thorough() || thread_counts.size() == 0)
    expected = expectation_of(problem);
  for (const Backend& backend : native_jit_backends()) {
    INFO(backend.name() << ": " << problem.describe());
    const KeyedResults alone = solve(problem, backend.context());
    if (expected) REQUIRE_NO_DIFFERENCE(compare(problem, alone, *expected));
    for (const int threads : thread_counts) {
      CAPTURE(threads);
      check_same_bits(problem, alone, backend.context(Specialize::never, threads));
    }
  }
}

TEST_CASE("tables of every size find their keys", "[keyed]") {
  for (const DType dtype : {DType::i64, DType::i32}) {
    for (const std::int64_t size : {8192, 8193, 1500000}) {
      // The first half is all new, and the second repeats it in another order.
      Integers all(size);
      const int shift = dtype == DType::i64 ? 32 : 10;
      for (std::int64_t i = 0; i < size; ++i) {
        all[i] = ((i < size / 2 ? i : i * 7 % (size / 2)) - 1000) << shift;
      }
      KeyedProblem problem(KeyedOp::unique, all);
      problem.set_dtype(keys, dtype).leave_out(counts).leave_out(first);
      check_with_threads(problem, {});
    }
  }
}

/// Threads share only keys whose first few repeat.
Integers repeating_at_first(Integers all) {
  for (std::size_t i = 0; i < 4096; i += 4) all[i + 1] = all[i];
  return all;
}

TEST_CASE("threads that share the keys give the results of one", "[keyed]") {
  constexpr std::int64_t kSize = 400003;
  KeyedProblem problem(KeyedOp::unique, repeating_at_first(random_keys(kSize, 150000)), 150000);
  SECTION("too seldom equal to be shared") {
    problem.keys = random_keys(kSize, 150000);
    check_with_threads(problem, {2});
  }
  SECTION("by hash") { check_with_threads(problem, {2, 7}); }
  SECTION("by index") { check_with_threads(problem.set_bound().set_dtype(keys, DType::i32), {3}); }
  SECTION("sorted, with a negative key in the last share") {
    problem.set_bound().options.sorted = true;
    problem.keys[kSize - 5] = -7;
    check_with_threads(problem, {3});
  }
  SECTION("summed, with a bound, and with negative keys after the first share") {
    for (std::int64_t i = kSize / 2; i < kSize; i += 3) problem.keys[i] = -1 - i % 1000;
    check_with_threads(KeyedProblem(KeyedOp::dedup_sum, problem.keys, 150000).set_bound(), {3});
  }
  SECTION("in a pattern") {
    for (std::int64_t i = 0; i < kSize; ++i) problem.keys[i] = ((i / 640) << 32) + (i % 640);
    problem.keys = repeating_at_first(problem.keys);
    check_with_threads(problem, {3});
  }
  SECTION("all the same") {
    problem.keys.assign(kSize, 1LL << 32);
    check_with_threads(problem, {3});
  }
}

TEST_CASE("threads that share the rows give the bits of one", "[keyed]") {
  FOR_EACH_KEYED_OP_IN(op, kSummingOps) {
    KeyedProblem wide(op, skewed_keys(2100, 300), 300, 131, DType::bf16);
    check_with_threads(wide, {2, 7});
    if (op != KeyedOp::dedup_sum && op != KeyedOp::adam) continue;
    KeyedProblem narrow(op, skewed_keys(400003, 50000), 50000, 2);
    narrow.options.padding_idx = 7;
    check_with_threads(narrow, {3});
  }
}

TEST_CASE("sums that are stored past the cache have the bits of others", "[keyed]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) for (const DType dtype : {DType::f32, DType::bf16}) {
    // Over 16 MB of them, on whole lines. Only an exact kernel streams.
    const KeyedProblem problem(KeyedOp::dedup_sum, random_keys(4500, 1 << 20), 1 << 20,
                               4096 / size_of(dtype), dtype);
    check_same_bits(problem, solve(problem, backend.context()),
                    backend.context(Specialize::always, 2));
  }
}

TEST_CASE("threads report the first key that is too large, and update nothing", "[keyed]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) for (const std::int64_t entries : {1000, 1300000}) {
    KeyedProblem problem(KeyedOp::sgd, repeating_at_first(random_keys(400003, entries)), entries);
    problem.keys[260001] = problem.keys[270000] = problem.keys.back() = entries;
    CHECK(contains(data_error_of(problem, backend.context(Specialize::never, 3)),
                   " at position 260001"));
  }
}

/// A tensor of which only the rows that have been asked for have memory. Nothing else is accessible
/// on the CPU, or initialised on the stand-in.
class SparseRows {
 public:
  SparseRows(DType dtype, const Dims& shape, const Dims& strides)
      : size_((((shape[0] - 1) * strides[0]) + 1024) * size_of(dtype)) {
    if (is_gpu(current_device())) {
      memory_ = runtime::gpu_allocate(current_device().index, size_);
    } else {
      void* const base =
          mmap(nullptr, size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      REQUIRE(base != MAP_FAILED);
      memory_.reset(base, [size = size_](void* start) { munmap(start, size); });
    }
    tensor_ = Tensor(memory_.get(), dtype, shape, strides, current_device());
  }

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

  /// It must not cross a page.
  [[nodiscard]] Tensor row(std::int64_t index) const {
    auto* const base = static_cast<std::byte*>(memory_.get());
    const std::int64_t offset = index * tensor_.strides()[0] * size_of(tensor_.dtype());
    const std::int64_t page = sysconf(_SC_PAGESIZE);
    if (!is_gpu(tensor_.device())) {
      REQUIRE(mprotect(base + (offset / page * page), page, PROT_READ | PROT_WRITE) == 0);
    }
    const Dims shape = {tensor_.rank() == 2 ? tensor_.shape()[1] : 1};
    return {base + offset, tensor_.dtype(), shape, {}, tensor_.device()};
  }

 private:
  std::size_t size_;
  std::shared_ptr<void> memory_;
  Tensor tensor_;
};

TEST_CASE("a table of 100 million rows is touched only where the keys point", "[keyed]") {
  constexpr std::int64_t kEntries = 100000000, kWidth = 32, kUsed = 40;
  const auto spread = [](std::int64_t key) { return key * (kEntries - 1) / (kUsed - 1); };
  FOR_EACH_BACKEND(backend) {
    if (backend.on_gpu() && !gpu_has_room(4 * kEntries * kWidth)) return;
    const Context context = backend.context();
    // The same update as on a table of the used rows alone.
    KeyedProblem problem(KeyedOp::sgd, random_keys(1000, kUsed), kUsed, kWidth);
    const Values expected = solve_and_check(problem, context).floats[table];
    for (std::int64_t& key : problem.keys) key = spread(key);
    const KeyedOperands operands(problem);
    const SparseRows large(DType::f32, {kEntries, kWidth}, {kWidth, 1});
    for (std::int64_t key = 0; key < kUsed; ++key) {
      write(large.row(spread(key)), std::span(problem.floats[table]).subspan(key * kWidth, kWidth));
    }
    KeyedCall call = operands.call();
    call.tensors[table] = large.tensor();
    run_and_wait(call, {.context = &context});
    for (std::int64_t key = 0; key < kUsed; ++key) {
      CHECK(same_bits(read(large.row(spread(key))),
                      std::span(expected).subspan(key * kWidth, kWidth)));
    }
  }
}

TEST_CASE("keys, rows and results may lie 2^31 elements apart", "[keyed]") {
  constexpr std::int64_t kStride = std::int64_t{1} << 31, kWidth = 24;
  FOR_EACH_BACKEND(backend) for (const KeyedOp op : {KeyedOp::dedup_sum, KeyedOp::adam}) {
    if (backend.on_gpu() && !gpu_has_room(16 * kStride + 8192)) return;
    const Context context = backend.context();
    const KeyedProblem problem(op, op == KeyedOp::adam ? Integers{2, 0, 2} : Integers{2, 0, 1}, 3,
                               kWidth, DType::f16);
    for (const Part part : {keys, rows, table, v, sums, values}) {
      if (!problem.has(part)) continue;
      CAPTURE(name_of(op), name_of(part));
      const KeyedOperands operands(problem);
      KeyedCall call = operands.call();
      const Tensor dense = call.tensors[part];
      const bool has_columns = dense.rank() == 2;
      const SparseRows apart(dense.dtype(), dense.shape(),
                             has_columns ? Dims(kStride, 1) : Dims(kStride));
      const auto copy_rows = [&](bool back) {
        for (std::int64_t index = 0; index < 3; ++index) {
          const Tensor distant = apart.row(index);
          const Tensor own(static_cast<std::byte*>(dense.data()) +
                               (index * dense.strides()[0] * size_of(dense.dtype())),
                           dense.dtype(), distant.shape(), {}, dense.device());
          write_integers(back ? own : distant, read_integers(back ? distant : own));
        }
      };
      copy_rows(false);
      call.tensors[part] = apart.tensor();
      run_and_wait(call, {.context = &context});
      copy_rows(true);
      check_results(problem, operands);
    }
  }
}

}  // namespace
}  // namespace rowjit::test
