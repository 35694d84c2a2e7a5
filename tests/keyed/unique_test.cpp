// Which keys there are, in what order, and where.
#include <algorithm>
#include <limits>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

constexpr std::array kOutputs = {"values", "inverse", "counts", "first", "count"};

std::int64_t largest(DType dtype) {
  return std::numeric_limits<std::int64_t>::max() >> (dtype == DType::i32 ? 32 : 0);
}

Problem unique_of(const Integers& all, DType dtype, bool sorted = false) {
  Problem problem = with_keys("unique", all);
  problem.options["sorted"] = sorted;
  return problem.retype("keys", dtype);
}

/// Small keys of both signs, with every seventh at or near a limit of `dtype`.
Integers mixed_keys(std::int64_t size, DType dtype) {
  Integers all = random_keys(size, 1 + (size / 3));
  for (std::int64_t i = 0; i < size; ++i) {
    all[i] -= size / 12;
    if (i % 7 == 3) all[i] = (largest(dtype) - (i % 3)) ^ (i % 2 == 0 ? 0 : -1);
  }
  return all;
}

TEST_CASE("no key is reserved, and keys come as they first appear or sorted", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const DType dtype : {DType::i64, DType::i32}) {
    const std::int64_t high = largest(dtype), low = -high - 1;
    const Integers all = {7, -1, 7, high, 0, low, -1, -2};
    ByName<Integers> found = solve_and_check(unique_of(all, dtype), backend.context()).integers;
    CHECK(found["values"] == Integers{7, -1, high, 0, low, -2, -1, -1});
    CHECK(found["inverse"] == Integers{0, 1, 0, 2, 3, 4, 1, 5});
    CHECK(found["counts"] == Integers{2, 2, 1, 1, 1, 1, 0, 0});
    CHECK(found["first"] == Integers{0, 1, 3, 4, 5, 7, -1, -1});
    CHECK(found["count"] == Integers{6});

    found = solve_and_check(unique_of(all, dtype, true), backend.context()).integers;
    CHECK(found["values"] == Integers{low, -2, -1, 0, 7, high, -1, -1});
    CHECK(found["inverse"] == Integers{4, 2, 4, 5, 3, 0, 2, 1});
  }
}

TEST_CASE("keys that agree in their high bits are sorted by the lower ones", "[keyed]") {
  // Clusters within clusters, each of a few keys or of hundreds, and some keys apart from them.
  Integers keys = random_keys(3000, 512);
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
    const std::int64_t top = i % 5 == 0 ? i % 700 - 350 : i % 2 - 1;
    keys[i] += top * (1LL << 53) + (i % 7 == 0 ? i % 90 : 0) * (1LL << 26);
  }
  FOR_EACH_NATIVE_JIT_BACKEND(backend) for (const DType dtype : {DType::i64, DType::u64}) {
    solve_and_check(unique_of(keys, dtype, true), backend.context());
  }
}

TEST_CASE("sorted values alone are right for any spread of keys, and with threads", "[keyed]") {
  constexpr std::int64_t kSize = 140000;
  Random random(5);
  std::vector<Integers> patterns(6);
  for (std::int64_t i = 0; i < kSize; ++i) {
    const auto bits = static_cast<std::int64_t>(random.bits());
    patterns[0].push_back(bits);
    patterns[1].push_back(bits >> random.below(64));
    patterns[2].push_back((bits >> 61) * (1LL << 50) + random.below(1 << 18));
    // These seem distinct at first, and so are not hashed.
    patterns[3].push_back(i < 4000 ? bits : i % 3);
    patterns[4].push_back(i == kSize - 1 ? 7 : i);
    patterns[5].push_back(bits % 9000);
  }
  const Backend backend = native_jit_backends().empty() ? Backend() : native_jit_backends()[0];
  for (std::size_t pattern = 0; pattern < patterns.size(); ++pattern) {
    for (const DType dtype : {DType::i64, DType::u64, DType::i32}) {
      if (dtype != DType::i64 && pattern != 1) continue;
      for (const std::int64_t size : Integers{17, 3000, kSize}) {
        CAPTURE(pattern, dtype, size);
        Integers all(patterns[pattern].begin(), patterns[pattern].begin() + size);
        for (std::int64_t& key : all) key = dtype == DType::i32 ? key >> 32 : key;
        Problem problem = unique_of(all, dtype, true);
        problem.drop({"inverse", "counts", "first"});
        const Results results = solve_and_check(problem, backend.context(Specialize::never, 1));
        check_same_bits(problem, results, backend.context(Specialize::never, 2));
      }
    }
  }
}

TEST_CASE("sorted values alone are still checked against their bound", "[keyed]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) for (const DType dtype : {DType::i64, DType::u64}) {
    Problem problem = unique_of(random_keys(500, 1LL << 40), dtype, true);
    problem.drop({"inverse", "counts", "first"}).options["key_bound"] = 1LL << 40;
    solve_and_check(problem, backend.context());
    problem.keys()[300] = dtype == DType::u64 ? INT64_MIN : 1LL << 40;
    problem.keys()[400] = -1;
    CHECK(contains(data_error_of(problem, backend.context()), " at position 300"));
  }
}

TEST_CASE("keys may turn from few to many, and back", "[keyed]") {
  Integers all = random_keys(70000, 900);
  for (std::int64_t i = 20000; i < 29000; ++i) all[i] = i;
  for (std::int64_t i = 50000; i < 70000; i += 50) all[i] = i;
  FOR_EACH_NATIVE_JIT_BACKEND(backend) for (const DType dtype : {DType::i64, DType::i32}) {
    Problem problem = unique_of(all, dtype);
    const Results results = solve_and_check(problem, backend.context());
    problem.options["key_bound"] = 70000;
    check_same_bits(problem, results, backend.context());
  }
}

TEST_CASE("unique takes any number of keys", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const DType dtype : {DType::i64, DType::i32}) {
    const Context context = backend.context();
    for (const bool sorted : {false, true}) {
      for (const std::int64_t size : {1, 2, 7, 8, 9, 31, 32, 33, 255, 1025, 4100}) {
        solve_and_check(unique_of(mixed_keys(size, dtype), dtype, sorted), context);
      }
    }
  }
}

TEST_CASE("keys that differ in few bits, or in none, stay apart and in order", "[keyed]") {
  constexpr std::int64_t kSize = 2100;
  std::vector<Integers> patterns(6);
  for (std::int64_t i = 0; i < kSize; ++i) {
    patterns[0].push_back(i << 32);
    patterns[1].push_back(((i / 50) << 32) + (i % 50));
    patterns[2].push_back(std::int64_t{1} << 40);
    patterns[3].push_back((kSize - i) << 16);
    patterns[4].push_back(i / 3);
    patterns[5].push_back(std::int64_t{1} << (i * 37 % 64));
  }
  FOR_EACH_BACKEND(backend) for (const Integers& all : patterns) {
    CAPTURE(all[1], all.back());
    solve_and_check(unique_of(all, DType::i64), backend.context());
    solve_and_check(unique_of(all, DType::i64, true), backend.context());
  }
}

TEST_CASE("any outputs of unique may be left out", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (unsigned given = 1; given < 1U << kOutputs.size(); ++given) {
    // A GPU gets each output alone, every other one sorted.
    if (backend.on_gpu() && (given & (given - 1)) != 0) continue;
    for (int variant = 0; variant < 8; ++variant) {
      if (backend.on_gpu() && variant != static_cast<int>(given % 7)) continue;
      const DType dtype = (variant & 1) != 0 ? DType::i32 : DType::i64;
      Problem problem = unique_of(skewed_keys(150, 60), dtype, (variant & 2) != 0);
      if ((variant & 4) != 0) problem.options["key_bound"] = 60;
      for (std::size_t i = 0; i < kOutputs.size(); ++i) {
        if ((given >> i & 1) == 0) problem.drop(kOutputs[i]);
      }
      solve_and_check(problem, backend.context());
    }
  }
}

TEST_CASE("a bound on the keys changes no result, and unique keeps negative keys", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const DType dtype : {DType::i64, DType::i32}) {
    const Context context = backend.context();
    const auto check_bounded = [&](const Integers& all, std::int64_t bound) {
      Problem problem = unique_of(all, dtype, dtype == DType::i32);
      problem.options["key_bound"] = bound;
      solve_and_check(problem, context);
    };
    // On either side of the largest table by index of a GPU and of the CPU, and beyond an i32.
    for (const std::int64_t bound :
         Integers{1, 50, 900, 901, 524288, 524289, 1LL << 31, 1LL << 32, largest(DType::i64)}) {
      Integers all = random_keys(300, std::min<std::int64_t>(bound, 100));
      all[17] = all[299] = std::min(bound - 1, largest(dtype));
      check_bounded(all, bound);
      all[250] = -1;
      all[251] = -largest(dtype) - 1;
      check_bounded(all, bound);
    }
    check_bounded({-3, -1, -3}, 0);
  }
}

TEST_CASE("keys that first appear at the last position of 16 bits, or after it, are new",
          "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const std::int64_t size : {65536, 65537}) {
    if (backend.on_gpu() || backend.emulated) continue;
    Integers all = random_keys(size, 1000);
    all[size - 2] = 199'998, all[size - 1] = 199'999;
    Problem problem = unique_of(all, DType::i64);
    problem.options["key_bound"] = 200'000;
    solve_and_check(problem, backend.context());
  }
}

}  // namespace
}  // namespace rowjit::test
