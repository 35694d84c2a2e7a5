// The sum of each key's rows: any width, any dtype, and groups of any length.
#include <algorithm>
#include <cmath>

#include "tests/support/keyed_check.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

using enum Part;

constexpr std::array kNarrowTypes = {DType::f32, DType::f16, DType::bf16};

/// Key k appears lengths[k] times, in turns with the others.
Integers groups_of_lengths(Integers lengths) {
  Integers all;
  for (std::size_t before = 1; before != all.size();) {
    before = all.size();
    for (std::int64_t key = 0; key < std::ssize(lengths); ++key) {
      if (lengths[key]-- > 0) all.push_back(key);
    }
  }
  return all;
}

TEST_CASE("the comparison notices a lost row, a lost rounding and a stray write", "[keyed]") {
  const KeyedProblem problem(KeyedOp::adam, skewed_keys(300, 400), 400, 3);
  const KeyedResults right = solve_and_check(problem, Backend().context());
  const KeyedExpectation expected = expectation_of(problem);
  KeyedProblem other = problem;
  other.keys.back() = other.keys.back() == 200 ? -1 : 200;
  CHECK(contains(compare(problem, solve(other, Backend().context()), expected), "m[600]"));
  KeyedResults wrong = right;
  for (double& value : wrong.floats[v]) value *= 1 + 0x1p-20;
  CHECK(contains(compare(problem, wrong, expected), "v["));
  CHECK(contains(compare_bits(wrong, right), "v[0]"));
}

TEST_CASE("a negative id is padding, and a segment without rows is zero", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    KeyedProblem problem(KeyedOp::segment_sum, {0, -1, 2, 0}, 4);
    for (const double padded : {2.0, kNan}) {
      problem.set(rows, {1, padded, 4, 8});
      CHECK(
          same_bits(solve_and_check(problem, backend.context()).floats[sums], Values{9, 0, 4, 0}));
    }
    const KeyedProblem any_negative(KeyedOp::segment_sum, {-2, 1, INT64_MIN, -(1LL << 32)}, 2);
    CHECK(solve_and_check(any_negative, backend.context()).floats[sums] ==
          Values{0, any_negative.floats[rows][1]});
    // Far more to clear than to add.
    solve_and_check(KeyedProblem(KeyedOp::segment_sum, {5000, 3, 5000}, 5001, 7),
                    backend.context());
  }
}

TEST_CASE("rows of padding are left out, even if they are all there is", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP_IN(op, kSummingOps.subspan(1)) {
    // It need not name a row of the table.
    for (const std::int64_t padding : {0, 10, 20, 1000}) {
      KeyedProblem problem(op, skewed_keys(400, 20), 20, 5);
      problem.set_bound().options.padding_idx = padding;
      problem.keys[0] = problem.keys[399] = padding;
      for (std::int64_t i = 0; i < 400; ++i) {
        if (problem.keys[i] < 0 || problem.keys[i] == padding) problem.floats[rows][5 * i] = kNan;
      }
      solve_and_check(problem, backend.context());
      for (std::int64_t& key : problem.keys) key = key < 0 ? key : padding;
      solve_and_check(problem, backend.context());
    }
  }
}

TEST_CASE("dedup_sum keeps every key but -1 and padding_idx, whatever the bound", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const DType dtype : {DType::i64, DType::i32}) {
    const std::int64_t low = dtype == DType::i64 ? INT64_MIN : INT32_MIN;
    KeyedProblem problem(KeyedOp::dedup_sum, {3, -2, -1, low, -100, -2, 3, low + 1});
    problem.set_dtype(keys, dtype).set(rows, {1, 2, 4, 8, 16, 32, 64, 128});
    const auto check_kept = [&](Integers kept, Values totals) {
      const KeyedResults results = solve_and_check(problem, backend.context());
      CHECK(results.integers[count] == Integers{std::ssize(kept)});
      kept.resize(8, -1);
      totals.resize(8, kNan);
      CHECK(results.integers[values] == kept);
      CHECK(same_bits(results.floats[sums], totals));
    };
    // None, then for each kind of table by index, then for hashing.
    for (const std::int64_t bound : Integers{0, 4, 1000, 1LL << 40}) {
      problem.options = {};
      if (bound > 0) problem.options.key_bound = bound;
      check_kept({3, -2, low, -100, low + 1}, {65, 34, 8, 16, 128});
      problem.options.padding_idx = -100;
      check_kept({3, -2, low, low + 1}, {65, 34, 8, 128});
      problem.options.padding_idx = low + 1;
      check_kept({3, -2, low, -100}, {65, 34, 8, 16});
      // These equal a key in their low halves only.
      for (const std::int64_t wide : {(1LL << 32) + 3, (1LL << 32) - 2, -(1LL << 32) - 100}) {
        problem.options.padding_idx = wide;
        check_kept({3, -2, low, -100, low + 1}, {65, 34, 8, 16, 128});
      }
    }
  }
}

TEST_CASE("any outputs of dedup_sum may be left out", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (int given = 1; given < 7; ++given) {
    if (backend.on_gpu() && given != 1 && given != 6) continue;
    KeyedProblem problem(KeyedOp::dedup_sum, skewed_keys(300, 40), 40, 9);
    if ((given & 1) == 0) problem.leave_out(sums);
    if ((given & 2) == 0) problem.leave_out(values);
    if ((given & 4) == 0) problem.leave_out(count);
    solve_and_check(problem.set_dtype(keys, DType::i32), backend.context());
    if (!backend.on_gpu()) solve_and_check(problem.set_bound(), backend.context());
  }
}

TEST_CASE("every width keeps within its buffers, with the same bits from an exact kernel",
          "[keyed]") {
  Integers widths = {96, 127, 128, 129, 255, 256, 257, 320, 512, 513, 769, 1024, 1025, 2049};
  for (std::int64_t width = 1; width <= 65; ++width) widths.push_back(width);
  FOR_EACH_BACKEND(backend) for (const DType dtype : kNarrowTypes) {
    const Context context = backend.context(), exact = backend.context(Specialize::always);
    for (const KeyedOp op : kSummingOps) {
      // The ops share their loads and stores, so the slow back ends get a sample.
      const bool is_slow = backend.on_gpu() || backend.emulated;
      if (is_slow && op != (dtype == DType::f16 ? KeyedOp::dedup_sum : KeyedOp::adam)) continue;
      for (const std::int64_t width : widths) {
        if (is_slow && width > 17 && width != 64 && width != 769) continue;
        if (sanitizer_skips(width + static_cast<int>(op) + static_cast<int>(dtype), 4)) continue;
        const KeyedProblem problem(op, {4, 0, 4, -1, 2, 4, 4, 0, 4}, 5, width, dtype);
        const KeyedResults results = solve_and_check(problem, context);
        const bool has_exact =
            backend.on_gpu() ? width == (dtype == DType::f16 ? 13 : 64) : backend.compiles();
        check_same_bits(problem, results, has_exact ? exact : context,
                        Placement(Spacing::padded, Edge::start));
      }
    }
  }
}

TEST_CASE("rows and results may differ in dtype", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP_IN(op, kSummingOps) {
    int turn = 0;
    for (const DType from : kNarrowTypes) {
      for (const DType to : kNarrowTypes) {
        if (from == to || (backend.on_gpu() && ++turn != static_cast<int>(op))) continue;
        for (const std::int64_t width : {5, 24, 131}) {
          KeyedProblem problem(op, skewed_keys(width == 24 ? 300 : 30, 9), 9, width, to);
          solve_and_check(problem.set_dtype(rows, from).set_dtype(keys, DType::i32),
                          backend.context());
        }
      }
    }
  }
}

TEST_CASE("rows of f64 are summed in f64 on the CPU, and refused on a GPU", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP_IN(op, kSummingOps) {
    const KeyedProblem problem(op, skewed_keys(300, 9), 9, 5, DType::f64);
    const Context context = backend.context();
    if (backend.on_gpu()) {
      error_of([&] { run(KeyedOperands(problem).call(), {.context = &context}); },
               ErrorCode::unsupported);
    } else {
      solve_and_check(problem, context);
    }
  }
}

TEST_CASE("4096 gradients of 1 add up to 4096 in 16 bits", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const DType dtype : {DType::f16, DType::bf16}) {
    KeyedProblem problem(KeyedOp::dedup_sum, Integers(4096, 3), 4, 2, dtype);
    const Values found = solve_and_check(problem.set(rows, {1}), backend.context()).floats[sums];
    CHECK(Values(found.begin(), found.begin() + 2) == Values{4096, 4096});
  }
}

TEST_CASE("groups may end on either side of a chain, and of a node above the chains", "[keyed]") {
  struct Case {
    std::int64_t width;
    Integers lengths;
  };
  const std::vector<Case> cases = {{3, {128}},
                                   {3, {129}},
                                   {8, {1, 127, 128, 129, 255, 256, 257, 1, 130, 130, 385}},
                                   {2, {4096, 5, 4097, 4225}},
                                   {260, {255, 256, 257, 513}}};
  FOR_EACH_BACKEND(backend) for (const auto& [width, lengths] : cases) {
    for (const KeyedOp op : {KeyedOp::segment_sum, KeyedOp::adam}) {
      KeyedProblem problem(op, groups_of_lengths(lengths), std::ssize(lengths), width);
      solve_and_check(problem, backend.context());
      if (op == KeyedOp::adam) continue;
      // Sums of ones are exact, so no tolerance can hide a row.
      const Values found = solve(problem.set(rows, {1}), backend.context()).floats[sums];
      Values expected;
      for (const std::int64_t length : lengths) expected.insert(expected.end(), width, length);
      CHECK(found == expected);
    }
  }
}

TEST_CASE("one id may make up half of a batch, with three levels above its chains", "[keyed]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_backends())) {
    KeyedProblem problem(KeyedOp::segment_sum, skewed_keys(270000, 200), 200);
    Values expected(200);
    for (std::size_t i = 0; i < problem.keys.size(); ++i) {
      problem.floats[rows][i] = static_cast<double>(1 + (i % 61));
      if (problem.keys[i] >= 0) expected[problem.keys[i]] += problem.floats[rows][i];
    }
    REQUIRE(std::ranges::count(problem.keys, 100) > 128 * 32 * 32);
    CHECK(solve(problem, backend.context()).floats[sums] == expected);
  }
}

TEST_CASE("the order of a sum is fixed, whatever else is in the batch", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    KeyedProblem cancelling(KeyedOp::segment_sum, Integers(16384, 0), 1);
    cancelling.set(rows, {1e8, 1, -1e8, 1});
    check_same_bits(cancelling, solve_and_check(cancelling, backend.context()),
                    backend.context(Specialize::never, 4));

    Values terms(4096);
    for (std::size_t j = 0; j < terms.size(); ++j) terms[j] = std::sin(static_cast<double>(j));
    KeyedProblem alone(KeyedOp::segment_sum, Integers(terms.size(), 0), 1);
    const double sum = solve_and_check(alone.set(rows, terms), backend.context()).floats[sums][0];
    for (const std::int64_t others : {255, 256, 4096}) {
      Integers ids = random_keys(others, 7);
      Values batch(others, 1);
      ids.insert(ids.end(), terms.size(), 7);
      batch.insert(batch.end(), terms.begin(), terms.end());
      KeyedProblem among(KeyedOp::segment_sum, ids, 8);
      CHECK(solve(among.set(rows, batch), backend.context()).floats[sums][7] == sum);
    }
  }
}

TEST_CASE("infinities, NaNs and subnormals stay in their own sums", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    KeyedProblem problem(KeyedOp::segment_sum, {0, 1, 2, 3, 4, 0, 1, 2, 3, 4}, 5);
    problem.set(rows, {kInfinity, kInfinity, kNan, 0x1p-149, 1, 1, -kInfinity, 1, 0x1p-148, 2});
    CHECK(same_bits(solve(problem, backend.context()).floats[sums],
                    Values{kInfinity, kNan, kNan, 0x3p-149, 3}));
  }
}

}  // namespace
}  // namespace rowjit::test
