// The edges of a GPU's size classes. Each class costs a compile, so an op meets it in one dtype,
// and the ops take turns: every class meets every dtype, both forward and backward.
#include <set>

#include "runtime/kernels/listing.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

/// So many elements of any dtype are a multiple of 16 bytes.
constexpr std::int64_t kAligned = 8;

struct SizeClass {
  std::int64_t index, first, last;
};

/// The last class has no end. Here it gets one, a little beyond its start.
std::vector<SizeClass> classes_of(std::string_view layout) {
  std::vector<std::int64_t> ends = runtime::gpu_size_classes(layout);
  REQUIRE(ends.size() >= 8);
  ends.push_back(ends.back() + (ends.back() / 8));
  std::vector<SizeClass> classes;
  classes.reserve(ends.size());
  for (const std::int64_t last : ends) {
    classes.push_back({std::ssize(classes), classes.empty() ? 1 : classes.back().last + 1, last});
  }
  return classes;
}

/// Both ends, their neighbours with and without a tail, and every short length.
std::set<std::int64_t> lengths_in(const SizeClass& size_class) {
  const auto [index, first, last] = size_class;
  std::set<std::int64_t> lengths = {first, first - 1 + kAligned, last};
  if (last <= 8192) lengths.insert(last - 1);
  for (std::int64_t cols = first; cols <= std::min<std::int64_t>(last, 130); ++cols) {
    lengths.insert(cols);
  }
  for (const std::int64_t cols : {320, 769}) {
    if (cols >= first && cols <= last) lengths.insert(cols);
  }
  return lengths;
}

/// The number of a class plus that of a pair of ops, a forward one and its backward.
std::int64_t class_turn(std::string_view op, const SizeClass& size_class) {
  return size_class.index + (index_of(op) / 2);
}

DType dtype_of(std::string_view op, const SizeClass& size_class) {
  return kNarrowDTypes[class_turn(op, size_class) % kNarrowDTypes.size()];
}

/// A sample has each pair in one direction, and half of the pairs where no length is short.
bool is_sampled(std::string_view op, const SizeClass& size_class, std::int64_t longest_short) {
  const std::int64_t turn = class_turn(op, size_class);
  if (size_class.first > longest_short && !in_sample(turn, 2)) return false;
  return in_sample(index_of(op) + (turn / 2) + (turn / 8), 2);
}

/// Enough to leave a block part empty, and on a real GPU to make each block take several.
std::int64_t rows_for(const Backend& backend, std::int64_t cols) {
  if (!backend.simulated && cols > 130) return 3 + (500'000 / cols);
  if (cols > 1024) return cols > 8192 ? 2 : 3;
  return cols > 130 ? 19 : 67;
}

void check_contiguous(const Backend& backend, std::string_view op, const SizeClass& size_class) {
  const Context context = backend.context();
  for (const std::int64_t cols : lengths_in(size_class)) {
    const Problem problem(op, {rows_for(backend, cols), cols}, dtype_of(op, size_class));
    const Results results = solve_and_check(problem, context);
    check_same_bits(problem, results, context, Placement().misaligned().overwriting());
    if (cols > 1024 && cols != size_class.first - 1 + kAligned) continue;
    // Poison between the rows.
    check_same_bits(problem, results, context,
                    {.edge = Edge::start, .data_strides = {-(cols + kAligned), 1}});
  }
}

void check_general(const Backend& backend, std::string_view op, const SizeClass& size_class) {
  for (const std::int64_t cols : {std::max<std::int64_t>(size_class.first, 2), size_class.last}) {
    const Problem problem(op, {rows_for(backend, cols), cols}, dtype_of(op, size_class));
    check_same_bits(problem, solve(problem, backend.context()), backend.context(),
                    {Order::scattered});
  }
}

void check_exact(const Backend& backend, std::string_view op, const SizeClass& size_class) {
  // A length with a tail, or else one that leaves some threads without columns.
  const std::int64_t cols = size_class.first + (size_class.index % 2 == 0 ? 2 : kAligned - 1);
  const Problem problem(op, {rows_for(backend, cols), cols}, dtype_of(op, size_class));
  const Results results = solve(problem, backend.context());
  const Context exact = backend.context(Specialize::always);
  check_same_bits(problem, results, exact);
  check_same_bits(problem, results, exact, Placement().misaligned());
}

void check_strided(const Backend& backend, std::string_view op, const SizeClass& size_class) {
  const Context context = backend.context();
  for (const std::int64_t cols : {std::max<std::int64_t>(size_class.first, 2), size_class.last}) {
    Problem problem(op, {cols > 130 ? 40 : 264, cols}, dtype_of(op, size_class));
    problem.drop({"dweight", "dbias"});
    const Placement transposed = Placement{Order::transposed};
    const Results whole = solve_and_check(problem, context, transposed);
    REQUIRE(whole.strided_order);
    check_same_bits(problem, whole, context, transposed.misaligned().overwriting());
    if (cols == size_class.first && class_turn(op, size_class) == 4) {
      check_same_bits(problem, whole, backend.context(Specialize::always), transposed);
    }

    constexpr std::int64_t kFirst = 3;
    const Problem part = problem.slice(kFirst, 33);
    const std::string_view output = outputs_of(op).front();
    const Values few =
        solve(part, context, {.order = Order::transposed, .edge = Edge::start})[output];
    const auto start = whole[output].begin() + (kFirst * cols);
    INFO(part.describe() << ", out of " << problem.rows() << " rows");
    REQUIRE_NO_DIFFERENCE(compare_bits(few, Values(start, start + std::ssize(few))));
  }
}

void check_every_class(DType dtype) {
  ON_THE_GPU(backend) FOR_EACH_PLAIN_OP(op) {
    for (const SizeClass& size_class : classes_of("contiguous")) {
      if (dtype != dtype_of(op, size_class) || !is_sampled(op, size_class, 769)) continue;
      check_contiguous(backend, op, size_class);
      if (class_turn(op, size_class) % 4 == 0) check_general(backend, op, size_class);
      if (class_turn(op, size_class) % 8 == 6) check_exact(backend, op, size_class);
    }
    for (const SizeClass& size_class : classes_of("strided")) {
      if (dtype != dtype_of(op, size_class) || !is_sampled(op, size_class, 1)) continue;
      check_strided(backend, op, size_class);
    }
  }
}

TEST_CASE("f32 rows are right at the ends of each GPU class", "[ops][gpu-lengths-f32]") {
  check_every_class(DType::f32);
}

TEST_CASE("f16 rows are right at the ends of each GPU class", "[ops][gpu-lengths-f16]") {
  check_every_class(DType::f16);
}

TEST_CASE("bf16 rows are right at the ends of each GPU class", "[ops][gpu-lengths-bf16]") {
  check_every_class(DType::bf16);
}

}  // namespace
}  // namespace rowjit::test
