// A gradient for each bag of keys, and row-wise Adagrad.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/kernels/descriptor.hpp"
#include "tests/support/check.hpp"
#include "tests/support/workspace.hpp"

namespace rowjit::test {
namespace {

constexpr auto kBagOps = std::span(kKeyedOps).subspan<2>();
/// What a bag's row is multiplied by, as words of a case.
constexpr auto kFactors = std::to_array<std::string_view>({"", "+weights", "mean=1"});

struct BagSizes {
  std::int64_t keys = 300, width = 12, entries = 40, bags = 25;
};

/// With bags of varied sizes. Adagrad is row-wise.
Problem in_bags(std::string_view op, const BagSizes& sizes, std::string_view words = "") {
  return Problem(parse_case(
      fmt::format("{} {}x{} of {} varied offsets[{}] {} {}", op, sizes.keys, sizes.width,
                  sizes.entries, sizes.bags + 1,
                  op == "sparse_adagrad" ? fmt::format("state[{}]", sizes.entries) : "", words)));
}

Problem with_bags(std::string_view op, const Integers& keys, const Integers& offsets,
                  std::string_view words = "", std::int64_t width = 1) {
  Problem problem = in_bags(op, {std::ssize(keys), width, 6, std::ssize(offsets) - 1}, words);
  problem.keys() = keys;
  problem.at("offsets").integers = offsets;
  return problem;
}

TEST_CASE("a bag's row stands for each of its keys", "[keyed][bags]") {
  FOR_EACH_BACKEND(backend) {
    const auto sums_with = [&](std::string_view words) {
      // The second bag is empty, and the fourth has only padding.
      Problem problem =
          with_bags("dedup_sum", {4, 2, 4, -1, 5, 2, 0, 5, -1}, {0, 5, 5, 7, 9}, words);
      problem.set("rows", {6, kNan, 10, kNan}).set_option("padding_idx", 5);
      if (problem.has("weights")) problem.set("weights", {1, 2, 0.5, kNan, kNan, -3, 0, kNan, 1});
      Values sums = solve_and_check(problem, backend.context())["sums"];
      sums.resize(3);
      return sums;
    };
    CHECK(sums_with("") == Values{12, 16, 10});
    CHECK(sums_with("+weights") == Values{9, -18, 0});
    CHECK(sums_with("mean=1") == Values{4, 7, 5});
    CHECK(sums_with("sorted=1") == Values{10, 16, 12});
  }
}

TEST_CASE("row-wise Adagrad keeps the mean of the squares of a row", "[keyed][bags]") {
  FOR_EACH_BACKEND(backend) {
    Problem problem = with_keys("sparse_adagrad", {1, 1}, 2, 2);
    problem.reshape("state", {2})
        .set("state", {3, 11})
        .set("table", {1})
        .set("grads", {1, 3, 0, 0});
    problem.set_options({{"lr", 2}, {"eps", 4}});
    const Results results = solve_and_check(problem, backend.context());
    CHECK(results["state"] == Values{3, 16});
    CHECK(results["table"] == Values{1, 1, 0.75, 0.25});

    problem.set("state", {0}).set("grads", {0}).set_options({{"lr", 5}, {"eps", 1.2e-38}});
    CHECK(solve(problem, backend.context())["table"] == Values(4, 1));
  }
}

TEST_CASE("bags are right at every width, in every dtype and layout", "[keyed][bags]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kBagOps) {
    std::int64_t turn = index_of(op);
    for (const std::int64_t width : {1, 2, 7, 8, 16, 33, 128, 130, 300, 1024}) {
      for (const std::string_view factor : kFactors) {
        const std::array dtypes = {"f32", "bf16", "f32", "f16", backend.on_gpu() ? "f32" : "f64"};
        const char* const dtype = dtypes[++turn % dtypes.size()];
        if ((backend.on_gpu() || backend.emulated) && !in_sample(turn, 11)) continue;
        CAPTURE(width, factor, dtype);
        // One key has several chains.
        const BagSizes sizes = {.keys = width > 256 ? 40 : 300, .width = width};
        const Problem problem = in_bags(op, sizes, fmt::format("{} {}", factor, dtype));
        const Results results = solve_and_check(problem, backend.context());
        check_same_bits(problem, results, backend.context(), {Order::scattered});
        if (!backend.on_gpu())
          check_same_bits(problem, results, backend.context(Specialize::always));
      }
    }
  }
}

TEST_CASE("bags may have any sizes", "[keyed][bags]") {
  FOR_EACH_BACKEND(backend) for (const std::string_view factor : kFactors) {
    const Context context = backend.context();
    const std::int64_t many = backend.emulated ? 400 : 5000;
    for (const auto& [keys, bags] : std::initializer_list<std::pair<std::int64_t, std::int64_t>>{
             {0, 0}, {0, 3}, {1, 1}, {3, many}, {many, 1}, {many, 70}, {many, many}}) {
      CAPTURE(factor, keys, bags);
      Problem problem = in_bags("sparse_sgd", {keys, 4, 100, bags}, factor);
      solve_and_check(problem, context);
      if (keys == 0) check_with_null_pointers(problem, context);
      if (keys != bags) continue;
      for (std::int64_t bag = 0; bag < bags; ++bag) problem.at("offsets").integers[bag] = bag;
      solve_and_check(problem, context);
      problem.keys().assign(keys, -1);
      solve_and_check(problem, context);
    }
  }
}

TEST_CASE("a mean leaves out padding_idx on every route", "[keyed][bags]") {
  FOR_EACH_BACKEND(backend) for (const std::int64_t width : {2, 9}) {
    for (const std::int64_t entries : {40, 5000}) {
      Problem problem = in_bags("sparse_sgd", {.width = width, .entries = entries}, "mean=1");
      problem.set_option("padding_idx", entries / 2);  // It is half of the keys.
      check_same_bits(problem, solve_and_check(problem, backend.context()), backend.context(),
                      {Order::scattered});
    }
  }
}

TEST_CASE("sorted keys are the same with a bound and without", "[keyed][bags]") {
  FOR_EACH_CPU_BACKEND(backend) for (const std::int64_t entries : {1, 31, 32, 33, 64, 9600, 9601}) {
    Problem problem = in_bags("dedup_sum", {.width = 2, .entries = entries}, "sorted=1 mean=1");
    problem.keys()[7] = entries - 1;
    for (const std::int64_t padding : {entries / 2, entries, std::int64_t{-100}}) {
      for (const std::int64_t odd : {std::int64_t{0}, padding, std::int64_t{-5}}) {
        CAPTURE(entries, padding, odd);
        problem.set_options({{"sorted", 1}, {"mean", 1}, {"padding_idx", padding}});
        problem.keys()[200] = odd;
        const Results results = solve_and_check(problem, backend.context());
        check_same_bits(problem.set_bound(), results, backend.context());
      }
    }
    problem.keys()[100] = entries;
    CHECK(contains(data_error_of(problem, backend.context()), "at position 100"));
  }
}

TEST_CASE("verification has bounds for bags whose terms cancel", "[keyed][bags]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) for (const std::string_view factor : kFactors) {
    // The second row is lost in f32, and not in f64.
    Problem problem = with_bags("dedup_sum", {5, 5, 5}, {0, 1, 2, 3}, factor);
    problem.set("rows", {1e8, 1, -1e8});
    if (problem.has("weights")) problem.set("weights", {0.75});
    CHECK(solve_and_check(problem, backend.context({.verify = true}))["sums"][0] == 0);
  }
}

TEST_CASE("rows of no columns leave a row-wise state as it is", "[keyed][bags]") {
  FOR_EACH_BACKEND(backend) {
    const Problem problem = in_bags("sparse_adagrad", {.width = 0});
    CHECK(solve(problem, backend.context())["state"] == problem.input("state"));
  }
}

TEST_CASE("bags give the bits of a row for each key", "[keyed][bags]") {
  FOR_EACH_BACKEND(backend) for (const std::int64_t width : {3, 20}) {
    const Problem bagged = in_bags("sparse_sgd", {.keys = 700, .width = width});
    const Integers& offsets = bagged.integers("offsets");
    Values rows;
    for (std::size_t bag = 0; bag + 1 < offsets.size(); ++bag) {
      const auto row = bagged.input("grads").begin() + (static_cast<std::int64_t>(bag) * width);
      for (std::int64_t i = offsets[bag]; i < offsets[bag + 1]; ++i)
        rows.insert(rows.end(), row, row + width);
    }
    Problem plain = with_keys("sparse_sgd", bagged.keys(), bagged.entries(), width);
    plain.set("grads", rows).set("table", bagged.input("table"));
    check_same_bits(bagged, solve(plain, backend.context()), backend.context());
  }
}

TEST_CASE("offsets may be of any integer dtype, and weights of any float", "[keyed][bags]") {
  using enum DType;
  FOR_EACH_BACKEND(backend) {
    Problem problem = in_bags("dedup_sum", {.keys = 120}, "+weights");
    problem.set("weights", {0.5, -2, 3, 0.375, 1});
    const Results expected = solve_and_check(problem, backend.context());
    std::size_t turn = 0;
    for (const DType dtype : {i32, u8, u64, i8, i16, u16, u32}) {
      if (backend.on_gpu() && turn == 2) break;
      problem.retype("offsets", dtype).retype("weights", kNarrowDTypes[++turn % 3]);
      check_same_bits(problem, expected, backend.context());
    }
    if (!backend.on_gpu()) solve_and_check(problem.retype("weights", f64), backend.context());
  }
}

TEST_CASE("bags have the same bits on any number of threads", "[keyed][bags]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_OP_IN(op, kBagOps) {
    std::size_t turn = index_of(op);
    for (const BagSizes& sizes : {BagSizes{20000, 48, 5000, 900}, BagSizes{20000, 48, 600, 3},
                                  BagSizes{280000, 3, 200000, 4000}}) {
      const Problem problem = in_bags(op, sizes, kFactors[turn++ % kFactors.size()]);
      const Results results = solve_and_check(problem, backend.context(Specialize::never, 1));
      for (const int threads : {2, 5})
        check_same_bits(problem, results, backend.context(Specialize::never, threads));
    }
  }
}

TEST_CASE("offsets that do not rise from 0 to the number of keys are bad data", "[keyed][bags]") {
  const std::vector<std::pair<Integers, std::string>> faults = {
      {{1, 2, 4}, "got 1 at position 0"},
      {{-1, 2, 4}, "got -1 at position 0"},
      {{0, 3, 2, 4}, "got 2 at position 2"},
      {{0, -7, 4}, "got -7 at position 1"},
      {{0, INT64_MAX, 4}, "got 9223372036854775807 at position 1"},
      {{0, 2 + (std::int64_t{1} << 32), 4}, "got 4294967298 at position 1"},
      {{0, 2, 3}, "got 3 at position 2"},
      {{0, 2, 5}, "got 5 at position 2"},
      {{0}, "got 0 at position 0"}};
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kBagOps) {
    const Context context = backend.context();
    const std::string_view factor = kFactors[index_of(op) % kFactors.size()];
    for (const auto& [offsets, words] : faults) {
      // The offsets are blamed ahead of a key that is beyond the table.
      CHECK(data_error_of(with_bags(op, {0, 1, 2, 9}, offsets, factor), context) ==
            fmt::format("{}: offsets: expected numbers in order, from 0 to 4, {}", op, words));
    }
    CHECK(
        contains(data_error_of(with_bags(op, {}, {0, 1}, factor), context), "got 1 at position 1"));
    Problem many = in_bags(op, {5000, 1, 6, 4500}, factor);
    many.at("offsets").integers[2500] = many.at("offsets").integers[4400] = -3;
    CHECK(contains(data_error_of(many, context), "got -3 at position 2500"));
    if (!is_optimizer(op)) continue;
    CHECK(contains(data_error_of(with_bags(op, {0, 9}, {0, 1, 2}, factor), context),
                   "below 6, got 9 at position 1"));
  }
}

TEST_CASE("offsets are checked even if no sums are asked for", "[keyed][bags]") {
  FOR_EACH_BACKEND(backend) {
    solve_and_check(with_bags("dedup_sum", {3, 3}, {0, 1, 2}, "-sums mean=1"), backend.context());
    const Problem problem = with_bags("dedup_sum", {3, 3}, {0, 1, 1}, "-sums mean=1");
    CHECK(contains(data_error_of(problem, backend.context()), "got 1 at position 2"));
  }
}

TEST_CASE("arguments that do not go with bags are refused", "[keyed][bags]") {
  FOR_EACH_OP_IN(op, kBagOps) {
    const std::string rows(rows_name(op));
    const auto plain = [&](std::string_view words) {
      return Problem(parse_case(fmt::format("{} 8x4 of 5 {}", op, words)));
    };
    check_refused(in_bags(op, {}, "+weights mean=1"), {"weights: expected weights or mean"});
    check_refused(plain("+weights"), {"weights: expected it only with offsets"});
    check_refused(plain("mean=1"), {"mean: expected it only with offsets"});
    check_refused(in_bags(op, {}).reshape("offsets", {0}), {"offsets: expected one axis"});
    check_refused(in_bags(op, {}).reshape("offsets", {2, 13}), {"offsets: expected one axis"});
    check_refused(in_bags(op, {}).retype("offsets", DType::f32), {"offsets: expected an integer"});
    check_refused(in_bags(op, {}).reshape("keys", {30, 10}), {"keys: expected one axis"});
    check_refused(in_bags(op, {}).reshape("offsets", {25}),
                  {rows + ": expected shape [24, 12], for the 24 bags between 25 offsets"});
    check_refused(in_bags(op, {}).reshape(rows, {25}), {rows + ": expected 2 axes, the bags"});
    check_refused(in_bags(op, {}, "+weights").reshape("weights", {25}),
                  {"weights: expected shape [300], for 300 keys"});
  }
  check_refused(in_bags("sparse_adagrad", {}).reshape("state", {12}),
                {"state: expected shape [40], for a table of 40 rows, got [12]"});
  check_refused(in_bags("sparse_adagrad", {}).reshape("state", {}), {"or the rows alone"});
  check_refused(in_bags("sparse_adam", {}).reshape("v", {40}), {"v: expected 2 axes"});
}

TEST_CASE("a descriptor names bags and a row-wise state", "[keyed][bags]") {
  for (const std::string text : {"dedup_sum dtype=f32 cols=8 offsets=i32 mean sorted",
                                 "sparse_adagrad dtype=bf16 cols=8 offsets weights=f32 rowwise",
                                 "sparse_adagrad dtype=f32 cols=8 rowwise",
                                 "sparse_adam dtype=f32 cols=8 offsets weights"}) {
    CHECK(print(runtime::parse_descriptor(text)) == text);
  }
}

TEST_CASE("a prepared call takes other bags, but no other form of state", "[keyed][bags]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const Operands example(in_bags("sparse_adagrad", {}, "mean=1"));
    const Workspace workspace(workspace_bytes_of(example.call(), {.context = &context}), Edge::end,
                              true);
    const PreparedOp prepared(example.call(),
                              {.context = &context, .workspace = workspace.bytes()});
    Problem other = in_bags("sparse_adagrad", {.keys = 200, .bags = 3000}, "mean=1");
    const Operands operands(other);
    prepared(operands.call());
    check_results(other, operands);
    CHECK(workspace.surroundings_intact());
    const Operands whole(other.reshape("state", other.shape("table")));
    CHECK(contains(error_of([&] { prepared(whole.call()); }), "rowwise: expected it set"));
  }
}

}  // namespace
}  // namespace rowjit::test
