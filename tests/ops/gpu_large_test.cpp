// Calls with more rows than a GPU holds at once. The stand-in has few multiprocessors, so smaller
// calls do that there.
#include <algorithm>
#include <cstring>

#include "runtime/cuda/tooling.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("a GPU's blocks take row after row, with the bits of a row alone", "[ops][large]") {
  ON_THE_GPU(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    for (const std::int64_t cols : {4096, 40000, 131080}) {
      if (backend.simulated && cols == 131080 && index_of(op) > 1) continue;
      if (backend.simulated && cols > 4096 && !in_sample(turn_of(op) + (cols / 131080), 2))
        continue;
      const std::int64_t rows = backend.simulated ? 11 + (400'000 / cols) : 8'000'000 / cols;
      const Problem problem(op, {rows, cols});
      check_slice(problem, solve_and_check(problem, context), context, rows - 1, 1);
    }
  }
}

TEST_CASE("a GPU's blocks share rows whose axes do not merge", "[ops][large]") {
  ON_THE_GPU(backend) FOR_EACH_PLAIN_OP(op) {
    if (backend.simulated && !in_sample(turn_of(op) + 1, 2)) continue;
    const std::int64_t outer = backend.simulated ? 5 : 37;
    const Problem problem(op, {outer, 101, 131}, DType::f32, {{"axis", is_norm(op) ? 2 : 1}});
    const Results results = solve_and_check(problem, backend.context());
    check_same_bits(problem, results, backend.context(),
                    {.data_strides = {(101 * 131) + 7, 131, 1}});
  }
}

TEST_CASE("a GPU's blocks share a few long strided rows", "[ops][large]") {
  ON_THE_GPU(backend) FOR_EACH_PLAIN_OP(op) {
    if (backend.simulated && !in_sample(turn_of(op), 2)) continue;
    Problem problem(op, {12, backend.simulated ? 9001 : 400'009});
    // A norm measures this row again.
    problem.drop({"dweight", "dbias"}).set_row("x", 2, {1e30});
    const Placement transposed = Placement{Order::transposed};
    check_same_bits(problem, solve_and_check(problem, backend.context(), transposed),
                    backend.context(), transposed.misaligned().overwriting());
  }
}

TEST_CASE("rows of a million columns are right on a GPU", "[ops][large]") {
  ON_THE_GPU(backend) FOR_EACH_PLAIN_OP(op) {
    if (backend.simulated && index_of(op) > 1 && op != "log_softmax") continue;
    if (backend.simulated && !in_sample(turn_of(op), 2)) continue;
    solve_and_check(Problem(op, {backend.simulated ? 1 : 3, (1 << 20) + 1}), backend.context());
  }
}

/// f16 rows on the GPU, too many to hold as Values.
class HugeMatrix {
 public:
  static constexpr std::int64_t kCols = 4096;
  static constexpr std::int64_t kRowBytes = 2 * kCols;

  /// Every row repeats `pattern`.
  HugeMatrix(std::int64_t rows, const Values& pattern)
      : rows_(rows), memory_(runtime::gpu_allocate(0, static_cast<std::size_t>(rows * kRowBytes))) {
    set_row(0, pattern);
    for (std::int64_t done = 1; done < rows; done *= 2) {
      runtime::gpu_copy(0, row(done), row(0), std::min(done, rows - done) * kRowBytes, nullptr);
    }
  }

  [[nodiscard]] Tensor tensor() const { return {row(0), DType::f16, {rows_, kCols}, {}, gpu()}; }

  void set_row(std::int64_t index, const Values& pattern) const {
    upload(gpu(), bytes_of(pattern), row(index));
  }

  /// How many of the rows in [first, end) do not repeat `pattern`.
  [[nodiscard]] std::int64_t count_unlike(std::int64_t first, std::int64_t end,
                                          const Values& pattern) const {
    constexpr std::int64_t kBatch = 100;
    const std::vector<std::byte> expected = bytes_of(pattern);
    std::int64_t count = 0;
    for (; first < end; first += kBatch) {
      const std::vector<std::byte> batch =
          download(gpu(), {row(first), row(std::min(first + kBatch, end))});
      for (std::size_t at = 0; at < batch.size(); at += kRowBytes) {
        count += std::memcmp(&batch[at], expected.data(), kRowBytes) != 0;
      }
    }
    return count;
  }

 private:
  [[nodiscard]] std::byte* row(std::int64_t index) const {
    return static_cast<std::byte*>(memory_.get()) + (index * kRowBytes);
  }

  static std::vector<std::byte> bytes_of(const Values& pattern) {
    std::vector<std::byte> bytes(kRowBytes);
    for (std::size_t col = 0; col < kCols; ++col) {
      store_element(DType::f16, &bytes[2 * col],
                    round_to(DType::f16, pattern[col % pattern.size()]));
    }
    return bytes;
  }

  std::int64_t rows_;
  std::shared_ptr<void> memory_;
};

TEST_CASE("a GPU reaches the last row of more than 2^32 elements", "[ops][large]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    // The stand-in only rehearses this. Its far offsets are in sizes_test.cpp.
    const std::int64_t half = backend.simulated ? 64 : 524288;
    for (const std::int64_t rows : {half + 1, (2 * half) + 1}) {
      if (!gpu_has_room(2 * rows * HugeMatrix::kRowBytes)) return;
      CAPTURE(rows);
      const HugeMatrix x(rows, {1, -1});
      const HugeMatrix y(rows, {kNan});
      x.set_row(rows - 1, {-1, 1});
      layer_norm({.x = x.tensor(), .y = y.tensor()}, {.context = &context});
      CHECK(y.count_unlike(0, rows - 1, {0.999995, -0.999995}) == 0);
      CHECK(y.count_unlike(rows - 1, rows, {-0.999995, 0.999995}) == 0);
    }
  }
}

}  // namespace
}  // namespace rowjit::test
