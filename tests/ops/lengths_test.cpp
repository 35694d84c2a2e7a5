// Tails and the edges of size classes, where a kernel is most likely to be off by one. A GPU has
// classes of its own: see gpu_lengths_test.cpp.
#include <bit>
#include <set>

#include "jit/cpu/size_class.hpp"
#include "jit/layout.hpp"
#include "tests/support/check.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

constexpr std::int64_t kLastBoundary = std::int64_t{1} << 20;

/// The last length of each size class that ends in [low, high], and the first of the next.
std::set<std::int64_t> boundary_lengths(const Backend& backend, jit::Layout layout,
                                        std::int64_t low, std::int64_t high) {
  const Isa isa = backend.compiles() ? backend.isa : Isa::avx2;
  std::set<std::int64_t> lengths;
  for (std::int64_t cols = low;;) {
    const std::int64_t last = jit::cpu::size_class(isa, layout, cols).max;
    if (last > high) return lengths;
    cols = last + 1;
    lengths.insert({last, cols});
  }
}

/// A whole tile and some rows left over, or enough rows to fill the pipeline of a wider kernel.
std::int64_t rows_for(const Backend& backend, std::int64_t cols) {
  if (cols > 16 * backend.lanes()) return 3;
  return backend.emulated && cols > 2 * backend.lanes() ? backend.lanes() + 1 : 67;
}

void check_at_both_edges(const Problem& problem, const Backend& backend, const Context& by_class,
                         const Context& exact, Placement placement = {}) {
  // On the emulator, the exact kernel's edges take turns.
  const auto tries_exact = [&](std::int64_t edge) {
    if (!backend.emulated) return backend.compiles();
    return in_sample((problem.cols() / 2) + turn_of(problem.op()) + edge, 2);
  };
  placement.edge = Edge::end;
  const Results results = solve_and_check(problem, by_class, placement);
  if (tries_exact(0)) check_same_bits(problem, results, exact, placement);
  placement.edge = Edge::start;
  check_same_bits(problem, results, by_class, placement);
  if (tries_exact(1)) check_same_bits(problem, results, exact, placement);
}

bool is_slow(const Backend& backend) { return backend.emulated || !backend.compiles(); }

/// Every tail meets every op and dtype. At other lengths the dtypes take turns, and so do the ops
/// where that is slow.
bool is_sampled(const Backend& backend, std::string_view op, DType dtype, std::int64_t cols) {
  if (cols <= (is_slow(backend) ? 65 : 1025) || cols == 320 || cols == 769) return true;
  const auto width = static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(cols)));
  if (is_slow(backend) && cols > 4097 && !in_sample(turn_of(op) + width, 5)) return false;
  return in_sample(cols + index_of(op) + static_cast<std::int64_t>(dtype), 3);
}

void check_every_length(DType dtype) {
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    auto lengths = boundary_lengths(backend, jit::Layout::contiguous, 1, kLastBoundary - 1);
    for (std::int64_t cols = 0; cols <= 130; ++cols) lengths.insert(cols);
    lengths.insert({320, 769});
    const Context by_class = backend.context(Specialize::never);
    const Context exact = backend.context(Specialize::always);
    for (const std::int64_t cols : lengths) {
      if (!is_sampled(backend, op, dtype, cols)) continue;
      check_at_both_edges(Problem(op, {rows_for(backend, cols), cols}, dtype), backend, by_class,
                          exact);
    }
  }
}

TEST_CASE("f32 rows of every length are right and stay inside their buffers",
          "[ops][lengths-f32]") {
  check_every_length(DType::f32);
}

TEST_CASE("f16 rows of every length are right and stay inside their buffers",
          "[ops][lengths-f16]") {
  check_every_length(DType::f16);
}

TEST_CASE("bf16 rows of every length are right and stay inside their buffers",
          "[ops][lengths-bf16]") {
  check_every_length(DType::bf16);
}

TEST_CASE("f64 rows of every length are right and stay inside their buffers",
          "[ops][lengths-f64]") {
  check_every_length(DType::f64);
}

TEST_CASE("rows of a million columns are right on both sides of the last boundary",
          "[ops][large]") {
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const auto lengths =
        boundary_lengths(backend, jit::Layout::contiguous, kLastBoundary, kLastBoundary);
    REQUIRE(lengths.size() == 2);
    const Context by_class = backend.context(Specialize::never);
    if (is_slow(backend)) {
      if (in_sample(turn_of(op), 5))
        solve_and_check(Problem(op, {1, kLastBoundary + 1}, DType::bf16), by_class);
      continue;
    }
    const Context exact = backend.context(Specialize::always);
    for (const std::int64_t cols : lengths) {
      if (!in_sample(turn_of(op) + cols, 2)) continue;
      check_at_both_edges(Problem(op, {2, cols}), backend, by_class, exact);
    }
    for (const DType dtype : {DType::f16, DType::bf16}) {
      if (in_sample(turn_of(op) + static_cast<std::int64_t>(dtype), 2))
        solve_and_check(Problem(op, {1, kLastBoundary + 1}, dtype), by_class);
    }
  }
}

TEST_CASE("strided rows are right on both sides of each boundary", "[ops][layouts]") {
  FOR_EACH_CPU_JIT_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const std::int64_t lanes = backend.lanes();
    const std::int64_t longest = (backend.emulated ? 64 : 512) * lanes;
    auto lengths = boundary_lengths(backend, jit::Layout::strided, 1, longest);
    // The order of a sum follows the contiguous classes, whatever the layout.
    lengths.merge(boundary_lengths(backend, jit::Layout::contiguous, 1, longest));
    const Context by_class = backend.context(Specialize::never);
    const Context exact = backend.context(Specialize::always);
    std::size_t turn = 0;
    for (const std::int64_t cols : lengths) {
      const std::int64_t rows = backend.emulated && cols > 2 * lanes ? 3 : (5 * lanes) + 3;
      const DType dtype = kNarrowDTypes[turn++ % kNarrowDTypes.size()];
      if (backend.emulated && !in_sample(turn_of(op) + cols, 2)) continue;
      if (short_run_skips(turn_of(op) + cols, 2)) continue;
      const Problem problem(op, {rows, cols}, dtype);
      const Results results = solve_and_check(problem, by_class, {Order::transposed});
      check_same_bits(problem, results, exact, {.order = Order::transposed, .edge = Edge::start});
      check_same_bits(problem, results, by_class);
    }
  }
}

}  // namespace
}  // namespace rowjit::test
