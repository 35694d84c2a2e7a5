// The sum of each key's rows: any width, any dtype, and groups of any length.
#include <algorithm>
#include <cmath>

#include "tests/support/check.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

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
  const Problem problem = with_keys("sparse_adam", skewed_keys(300, 400), 400, 3);
  const Results right = solve_and_check(problem, Backend().context());
  Problem other = problem;
  other.keys().back() = other.keys().back() == 200 ? -1 : 200;
  CHECK(contains(compare_with_formula(problem, solve(other, Backend().context())), "table[600]"));
  Results wrong = right;
  for (double& value : wrong["v"]) value *= 1 + 0x1p-20;
  CHECK(contains(compare_with_formula(problem, wrong), "v["));
  CHECK(contains(compare_bits(wrong, right), "v: element 0 "));
}

TEST_CASE("a negative id is padding, and a segment without rows is zero", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    Problem problem = with_keys("segment_sum", {0, -1, 2, 0}, 4);
    for (const double padded : {2.0, kNan}) {
      problem.set("rows", {1, padded, 4, 8});
      CHECK(same_bits(solve_and_check(problem, backend.context())["sums"], Values{9, 0, 4, 0}));
    }
    const Problem any_negative = with_keys("segment_sum", {-2, 1, INT64_MIN, -(1LL << 32)}, 2);
    CHECK(solve_and_check(any_negative, backend.context())["sums"] ==
          Values{0, any_negative.input("rows")[1]});
    // Far more to clear than to add.
    solve_and_check(with_keys("segment_sum", {5000, 3, 5000}, 5001, 7), backend.context());
  }
}

TEST_CASE("rows of padding are left out, even if they are all there is", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kSummingOps.subspan(1)) {
    // It need not name a row of the table.
    for (const std::int64_t padding : {0, 10, 20, 1000}) {
      Problem problem = with_keys(op, skewed_keys(400, 20), 20, 5);
      problem.set_bound().options["padding_idx"] = padding;
      problem.keys()[0] = problem.keys()[399] = padding;
      for (std::int64_t i = 0; i < 400; ++i) {
        if (problem.keys()[i] < 0 || problem.keys()[i] == padding)
          problem.at(rows_name(op)).values[5 * i] = kNan;
      }
      solve_and_check(problem, backend.context());
      for (std::int64_t& key : problem.keys()) key = key < 0 ? key : padding;
      solve_and_check(problem, backend.context());
    }
  }
}

TEST_CASE("dedup_sum keeps every key but -1 and padding_idx, whatever the bound", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const DType dtype : {DType::i64, DType::i32}) {
    const std::int64_t low = dtype == DType::i64 ? INT64_MIN : INT32_MIN;
    Problem problem = with_keys("dedup_sum", {3, -2, -1, low, -100, -2, 3, low + 1});
    problem.retype("keys", dtype).set("rows", {1, 2, 4, 8, 16, 32, 64, 128});
    const auto check_kept = [&](Integers kept, Values totals) {
      const Results results = solve_and_check(problem, backend.context());
      CHECK(results.integers["count"] == Integers{std::ssize(kept)});
      kept.resize(8, -1);
      totals.resize(8, kNan);
      CHECK(results.integers["unique_keys"] == kept);
      CHECK(same_bits(results["sums"], totals));
    };
    // None, then for each kind of table by index, then for hashing.
    for (const std::int64_t bound : Integers{0, 4, 1000, 1LL << 40}) {
      problem.options.clear();
      if (bound > 0) problem.options["key_bound"] = bound;
      check_kept({3, -2, low, -100, low + 1}, {65, 34, 8, 16, 128});
      problem.options["padding_idx"] = -100;
      check_kept({3, -2, low, low + 1}, {65, 34, 8, 128});
      problem.options["padding_idx"] = low + 1;
      check_kept({3, -2, low, -100}, {65, 34, 8, 16});
      // These equal a key in their low halves only.
      for (const std::int64_t wide : {(1LL << 32) + 3, (1LL << 32) - 2, -(1LL << 32) - 100}) {
        problem.options["padding_idx"] = wide;
        check_kept({3, -2, low, -100, low + 1}, {65, 34, 8, 16, 128});
      }
    }
  }
}

TEST_CASE("any outputs of dedup_sum may be left out", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (int given = 1; given < 7; ++given) {
    if (backend.on_gpu() && given != 1 && given != 6) continue;
    Problem problem = with_keys("dedup_sum", skewed_keys(300, 40), 40, 9);
    if ((given & 1) == 0) problem.drop("sums");
    if ((given & 2) == 0) problem.drop("unique_keys");
    if ((given & 4) == 0) problem.drop("count");
    solve_and_check(problem.retype("keys", DType::i32), backend.context());
    if (!backend.on_gpu()) solve_and_check(problem.set_bound(), backend.context());
  }
}

TEST_CASE("every width keeps within its buffers, with the same bits from an exact kernel",
          "[keyed]") {
  Integers widths = {96, 127, 128, 129, 255, 256, 257, 320, 512, 513, 769, 1024, 1025, 2049};
  for (std::int64_t width = 1; width <= 65; ++width) widths.push_back(width);
  FOR_EACH_BACKEND(backend) for (const DType dtype : kNarrowDTypes) {
    const Context context = backend.context(), exact = backend.context(Specialize::always);
    for (const std::string_view op : kSummingOps) {
      // The ops share their loads and stores, so the slow back ends get a sample.
      const bool is_slow = backend.on_gpu() || backend.emulated;
      if (is_slow && op != (dtype == DType::f16 ? "dedup_sum" : "sparse_adam")) continue;
      for (const std::int64_t width : widths) {
        if (is_slow && width > 17 && width != 64 && width != 769) continue;
        if (short_run_skips(width + index_of(op) + static_cast<int>(dtype), 4)) continue;
        const Problem problem = with_keys(op, {4, 0, 4, -1, 2, 4, 4, 0, 4}, 5, width, dtype);
        const Results results = solve_and_check(problem, context);
        const bool has_exact =
            backend.on_gpu() ? width == (dtype == DType::f16 ? 13 : 64) : backend.compiles();
        check_same_bits(problem, results, has_exact ? exact : context,
                        {.order = Order::padded, .edge = Edge::start});
      }
    }
  }
}

TEST_CASE("rows and results may differ in dtype", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kSummingOps) {
    int turn = 0;
    for (const DType from : kNarrowDTypes) {
      for (const DType to : kNarrowDTypes) {
        if (from == to || (backend.on_gpu() && ++turn != index_of(op))) continue;
        for (const std::int64_t width : {5, 24, 131}) {
          Problem problem = with_keys(op, skewed_keys(width == 24 ? 300 : 30, 9), 9, width, to);
          solve_and_check(
              problem.retype(rows_name(op), from).retype(problem.keys_name(), DType::i32),
              backend.context());
        }
      }
    }
  }
}

TEST_CASE("rows of f64 are summed in f64 on the CPU, and refused on a GPU", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kSummingOps) {
    for (const std::int64_t width : {1, 3, 5, 8, 14, 32, 67, 131}) {
      const Problem problem = with_keys(op, skewed_keys(600, 9), 9, width, DType::f64);
      const Context context = backend.context();
      if (backend.on_gpu()) {
        error_of([&] { run(Operands(problem).call(), {.context = &context}); },
                 ErrorCode::unsupported);
        break;
      }
      const Results results = solve_and_check(problem, context);
      check_same_bits(problem, results, backend.context(Specialize::always, 2));
      check_same_bits(problem, results, context, {.order = Order::scattered});
    }
  }
}

TEST_CASE("f64 goes with any other float, to which it is rounded once", "[keyed]") {
  FOR_EACH_CPU_BACKEND(backend) for (const DType other : kNarrowDTypes) {
    for (const Specialize specialize : {Specialize::never, Specialize::always}) {
      const Context context = backend.context(specialize);
      for (const std::int64_t width : {1, 3, 8, 14, 67}) {
        Problem problem = with_keys("sparse_sgd", skewed_keys(300, 9), 9, width, DType::f64);
        solve_and_check(Problem(problem).retype("grads", other), context);
        solve_and_check(problem.retype("table", other), context);
      }
      // Just above a tie, by less than f32 can show.
      const double unit = std::ldexp(1.0, -info(other).fraction_bits);
      Problem problem = with_keys("dedup_sum", {3}, 4, 2, DType::f64).retype("sums", other);
      problem.set("rows", {1 + unit / 2 + 0x1p-40, -1 - unit / 2});
      CHECK(solve(problem, context)["sums"] == Values{1 + unit, -1});
    }
  }
}

TEST_CASE("4096 gradients of 1 add up to 4096 in 16 bits", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const DType dtype : {DType::f16, DType::bf16}) {
    Problem problem = with_keys("dedup_sum", Integers(4096, 3), 4, 2, dtype);
    const Values found = solve_and_check(problem.set("rows", {1}), backend.context())["sums"];
    CHECK(Values(found.begin(), found.begin() + 2) == Values{4096, 4096});
  }
}

TEST_CASE("groups may end on either side of a chain, and of a node above the chains", "[keyed]") {
  struct Batch {
    std::int64_t width;
    Integers lengths;
  };
  const std::vector<Batch> cases = {{3, {128}},
                                    {3, {129}},
                                    {8, {1, 127, 128, 129, 255, 256, 257, 1, 130, 130, 385}},
                                    {2, {4096, 5, 4097, 4225}},
                                    {260, {255, 256, 257, 513}}};
  FOR_EACH_BACKEND(backend) for (const auto& [width, lengths] : cases) {
    for (const std::string_view op : {"segment_sum", "sparse_adam"}) {
      Problem problem = with_keys(op, groups_of_lengths(lengths), std::ssize(lengths), width);
      solve_and_check(problem, backend.context());
      if (op == "sparse_adam") continue;
      // Sums of ones are exact, so no tolerance can hide a row.
      const Values found = solve(problem.set("rows", {1}), backend.context())["sums"];
      Values expected;
      for (const std::int64_t length : lengths) expected.insert(expected.end(), width, length);
      CHECK(found == expected);
    }
  }
}

// Rows whose elements are apart, or that have another dtype, are summed from lists of members.
TEST_CASE("a single pass over the rows gives the bits of the lists", "[keyed]") {
  Integers keys = groups_of_lengths({1, 127, 128, 129, 256, 257, 700});
  for (const std::int64_t key : random_keys(3000, 2500)) keys.push_back(key % 9 == 8 ? -1 : key);
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_OP_IN(op, kSummingOps) {
    const Context context = backend.context();
    // With the larger table, the keys are numbered first. Wide rows need few sums.
    for (const std::int64_t entries : {40, 2500, 20000})
      for (const std::int64_t width : {1, 2, 3, 4, 7, 8, 16, 31}) {
        Problem problem = with_keys(op, keys, entries, width);
        for (std::int64_t& key : problem.keys()) key %= entries;
        for (double& value : problem.at(rows_name(op)).values)
          value = round_to(DType::f16, value * value * value);
        const Results results = solve_and_check(problem, context);
        check_same_bits(problem, results, context, {.order = Order::scattered});
        check_same_bits(problem.retype(rows_name(op), DType::f16), results, context);
      }
  }
}

TEST_CASE("sums that keys index keep the sign of zero, and leave out any negative id", "[keyed]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::int64_t width : {1, 3, 9, 256}) {
      Integers ids = groups_of_lengths({2, 0, 129, 0, 256});
      ids.insert(ids.begin() + 9, {-1, -100, INT64_MIN});
      Problem problem = with_keys("segment_sum", ids, 6, width, dtype);
      const Results results = solve_and_check(problem, backend.context());
      check_same_bits(problem, results, backend.context(), {.order = Order::scattered});
      check_same_bits(problem, results, backend.context(), {.order = Order::padded});
      Values expected;
      for (const double sum : {-0.0, 0.0, -0.0, 0.0, -0.0, 0.0})
        expected.insert(expected.end(), width, sum);
      CHECK(same_bits(solve(problem.set("rows", {-0.0}), backend.context())["sums"], expected));
    }
  }
}

TEST_CASE("one id may make up half of a batch, with three levels above its chains", "[keyed]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_backends())) {
    Problem problem = with_keys("segment_sum", skewed_keys(270000, 200), 200);
    Values expected(200);
    Values& rows = problem.at("rows").values;
    const Integers& keys = problem.keys();
    for (std::size_t i = 0; i < keys.size(); ++i) {
      rows[i] = static_cast<double>(1 + (i % 61));
      if (keys[i] >= 0) expected[keys[i]] += rows[i];
    }
    REQUIRE(std::ranges::count(problem.keys(), 100) > 128 * 32 * 32);
    CHECK(solve(problem, backend.context())["sums"] == expected);
  }
}

TEST_CASE("the order of a sum is fixed, whatever else is in the batch", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    Problem cancelling = with_keys("segment_sum", Integers(16384, 0), 1);
    cancelling.set("rows", {1e8, 1, -1e8, 1});
    check_same_bits(cancelling, solve_and_check(cancelling, backend.context()),
                    backend.context(Specialize::never, 4));

    Values terms(4096);
    for (std::size_t j = 0; j < terms.size(); ++j) terms[j] = std::sin(static_cast<double>(j));
    Problem alone = with_keys("segment_sum", Integers(terms.size(), 0), 1);
    const double sum = solve_and_check(alone.set("rows", terms), backend.context())["sums"][0];
    for (const std::int64_t others : {255, 256, 4096}) {
      Integers ids = random_keys(others, 7);
      Values batch(others, 1);
      ids.insert(ids.end(), terms.size(), 7);
      batch.insert(batch.end(), terms.begin(), terms.end());
      Problem among = with_keys("segment_sum", ids, 8);
      CHECK(solve(among.set("rows", batch), backend.context())["sums"][7] == sum);
    }
  }
}

TEST_CASE("infinities, NaNs and subnormals stay in their own sums", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    Problem problem = with_keys("segment_sum", {0, 1, 2, 3, 4, 0, 1, 2, 3, 4}, 5);
    problem.set("rows", {kInfinity, kInfinity, kNan, 0x1p-149, 1, 1, -kInfinity, 1, 0x1p-148, 2});
    CHECK(same_bits(solve(problem, backend.context())["sums"],
                    Values{kInfinity, kNan, kNan, 0x3p-149, 3}));
  }
}

}  // namespace
}  // namespace rowjit::test
