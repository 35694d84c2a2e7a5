// Enough keys for each way of hashing and for threads, and tables that are mostly address space.
#include <optional>

#include "tests/support/far_apart.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

/// The reference is slow at these sizes, so it judges no bits twice. In a short run, the
/// results of one thread stand in for it.
void check_with_threads(const Problem& problem, std::initializer_list<int> thread_counts) {
  const bool judges = !is_short_run() || thread_counts.size() == 0;
  std::optional<Results> right;
  for (const Backend& backend : native_jit_backends()) {
    INFO(backend.name() << ": " << problem.describe());
    const Results alone = solve(problem, backend.context());
    if (judges && (!right || !compare_bits(alone, *right).empty())) {
      REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, alone));
      right = alone;
    }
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
      Problem problem = with_keys("unique", all);
      problem.retype("keys", dtype).drop("counts").drop("first");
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
  Problem problem = with_keys("unique", repeating_at_first(random_keys(kSize, 150000)), 150000);
  SECTION("too seldom equal to be shared") {
    problem.keys() = random_keys(kSize, 150000);
    check_with_threads(problem, {2});
  }
  SECTION("by hash") { check_with_threads(problem, {2, 7}); }
  SECTION("by index") { check_with_threads(problem.set_bound().retype("keys", DType::i32), {3}); }
  SECTION("sorted, with a negative key in the last share") {
    problem.set_bound().options["sorted"] = true;
    problem.keys()[kSize - 5] = -7;
    check_with_threads(problem, {3});
  }
  SECTION("summed, with a bound, and with negative keys after the first share") {
    for (std::int64_t i = kSize / 2; i < kSize; i += 3) problem.keys()[i] = -1 - i % 1000;
    check_with_threads(with_keys("dedup_sum", problem.keys(), 150000).set_bound(), {3});
  }
  SECTION("in a pattern") {
    for (std::int64_t i = 0; i < kSize; ++i) problem.keys()[i] = ((i / 640) << 32) + (i % 640);
    problem.keys() = repeating_at_first(problem.keys());
    check_with_threads(problem, {3});
  }
  SECTION("all the same") {
    problem.keys().assign(kSize, 1LL << 32);
    check_with_threads(problem, {3});
  }
}

TEST_CASE("threads that share the rows give the bits of one", "[keyed]") {
  FOR_EACH_OP_IN(op, kSummingOps) {
    Problem wide = with_keys(op, skewed_keys(2100, 300), 300, 131, DType::bf16);
    check_with_threads(wide, {2, 7});
    if (op != "dedup_sum" && op != "sparse_adam") continue;
    Problem narrow = with_keys(op, skewed_keys(400003, 50000), 50000, 2);
    narrow.options["padding_idx"] = 7;
    check_with_threads(narrow, {3});
  }
}

TEST_CASE("threads that share a single pass give the bits of one, and find a bad key", "[keyed]") {
  for (const std::string_view op : {"segment_sum", "sparse_sgd"}) {
    Problem problem = with_keys(op, skewed_keys(20000, 1000), 1000, 21);
    check_with_threads(problem, {3});
    problem.keys()[19000] = 1000;
    FOR_EACH_NATIVE_JIT_BACKEND(backend) {
      CHECK(contains(data_error_of(problem, backend.context(Specialize::never, 3)),
                     " at position 19000"));
    }
  }
}

TEST_CASE("sums that are stored past the cache have the bits of others", "[keyed]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) for (const DType dtype : {DType::f32, DType::bf16}) {
    // Over 16 MB of them, on whole lines. Only an exact kernel streams.
    const Problem problem =
        with_keys("dedup_sum", random_keys(4500, 1 << 20), 1 << 20, 4096 / size_of(dtype), dtype);
    check_same_bits(problem, solve(problem, backend.context()),
                    backend.context(Specialize::always, 2));
  }
}

TEST_CASE("threads report the first key that is too large, and update nothing", "[keyed]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) for (const std::int64_t entries : {1000, 1300000}) {
    Problem problem =
        with_keys("sparse_sgd", repeating_at_first(random_keys(400003, entries)), entries);
    problem.keys()[260001] = problem.keys()[270000] = problem.keys().back() = entries;
    CHECK(contains(data_error_of(problem, backend.context(Specialize::never, 3)),
                   " at position 260001"));
  }
}

TEST_CASE("a table of 100 million rows is touched only where the keys point", "[keyed]") {
  constexpr std::int64_t kEntries = 100000000, kWidth = 32, kUsed = 40;
  const auto spread = [](std::int64_t key) { return key * (kEntries - 1) / (kUsed - 1); };
  FOR_EACH_BACKEND(backend) {
    if (backend.on_gpu() && !gpu_has_room(4 * kEntries * kWidth)) return;
    const Context context = backend.context();
    // The same update as on a table of the used rows alone.
    Problem problem = with_keys("sparse_sgd", random_keys(1000, kUsed), kUsed, kWidth);
    const Values expected = solve_and_check(problem, context)["table"];
    for (std::int64_t& key : problem.keys()) key = spread(key);
    const Operands operands(problem);
    const SparseArray large(DType::f32, {kEntries, kWidth}, {kWidth, 1});
    for (std::int64_t key = 0; key < kUsed; ++key) {
      write(large.run_at(spread(key) * kWidth, kWidth),
            std::span(problem.input("table")).subspan(key * kWidth, kWidth));
    }
    Call call = operands.call();
    call.tensors["table"] = large.tensor();
    run_and_wait(call, {.context = &context});
    for (std::int64_t key = 0; key < kUsed; ++key) {
      CHECK(same_bits(read(large.run_at(spread(key) * kWidth, kWidth)),
                      std::span(expected).subspan(key * kWidth, kWidth)));
    }
  }
}

TEST_CASE("keys, rows and results may lie 2^31 elements apart", "[keyed]") {
  constexpr std::int64_t kWidth = 24;
  FOR_EACH_BACKEND(backend) for (const std::string_view op : {"dedup_sum", "sparse_adam"}) {
    const Context context = backend.context();
    const Problem problem = with_keys(
        op, op == "sparse_adam" ? Integers{2, 0, 2} : Integers{2, 0, 1}, 3, kWidth, DType::f16);
    for (const char* name : {"keys", "rows", "grads", "table", "v", "sums", "unique_keys"}) {
      if (!problem.has(name)) continue;
      const Dims strides = problem.shape(name).size() == 2 ? Dims(kFar, 1) : Dims(kFar);
      check_far_apart(problem, context, ByName<Dims>{{name, strides}});
    }
  }
}

}  // namespace
}  // namespace rowjit::test
