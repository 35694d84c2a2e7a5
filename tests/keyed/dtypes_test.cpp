// Keys, targets and lengths of every integer dtype.
#include <limits>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

using enum DType;

constexpr std::int64_t kTopBit = std::numeric_limits<std::int64_t>::min();

struct Range {
  DType dtype, returned;
  std::int64_t low, high;  ///< As bits.
};

constexpr auto kRanges = std::to_array<Range>({{i8, i8, -128, 127},
                                               {u8, i64, 0, 255},
                                               {i16, i16, -32768, 32767},
                                               {u16, i64, 0, 65535},
                                               {u32, i64, 0, 0xffff'ffff},
                                               {u64, u64, 0, kTopBit + 5}});

TEST_CASE("keys of any integer dtype come back whole, in order, and padded with -1", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const auto& [dtype, returned, low, high] : kRanges) {
    CAPTURE(name_of(dtype));
    const Context context = backend.context();
    const Array keys(dtype, {5}), values(returned, {5}), inverse(i64, {5});
    write_integers(keys.tensor(), {high, 7, low, 7, high});
    const auto find = [&](bool sorted) {
      unique({.keys = keys.tensor(),
              .values = values.tensor(),
              .inverse = inverse.tensor(),
              .sorted = sorted},
             {.context = &context});
      return std::pair(read_integers(values.tensor()), read_integers(inverse.tensor()));
    };
    CHECK(find(true) == std::pair(Integers{low, 7, high, -1, -1}, Integers{2, 1, 0, 1, 2}));
    if (backend.on_gpu()) continue;
    CHECK(find(false) == std::pair(Integers{high, 7, low, -1, -1}, Integers{0, 1, 2, 1, 0}));
    CHECK(values.gaps_intact());
  }
}

TEST_CASE("the ops that sum rows take keys of any integer dtype", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    int turn = 0;
    for (const Range& range : kRanges)
      for (const char* op : {"segment_sum", "dedup_sum", "sparse_sgd"}) {
        if (backend.on_gpu() && turn++ % 4 != 0) continue;
        CAPTURE(op, name_of(range.dtype));
        Integers all = random_keys(300, range.dtype == i8 ? 128 : 256);
        if (range.returned == range.dtype) all[3] = -1;
        Problem problem = with_keys(op, all, 256, 5);
        problem.retype(problem.keys_name(), range.dtype);
        const Results results = solve_and_check(problem, backend.context());
        check_same_bits(problem, results, backend.context(), {.order = Order::reversed});
      }
  }
}

TEST_CASE("a u64 of 2^63 or more is beyond every bound, unless it is all ones", "[keyed]") {
  FOR_EACH_BACKEND(backend)
  for (const char* op : {"unique", "segment_sum", "dedup_sum", "sparse_sgd"}) {
    Problem problem = with_keys(op, {1, -1, kTopBit + 5}, 9, 5);
    problem.retype(problem.keys_name(), u64).set_bound();
    const std::string message = data_error_of(problem, backend.context());
    CAPTURE(message);
    CHECK(contains(message, "got 9223372036854775813 at position 2"));
  }
}

TEST_CASE("targets and lengths may have any integer dtype", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const Range& range : kRanges) {
    CAPTURE(name_of(range.dtype));
    const std::int64_t cols = range.dtype == i8 ? 127 : 200;
    Problem loss("cross_entropy", {4, cols});
    loss.retype("target", range.dtype).at("target").integers = {0, cols - 1, 100, 3};
    solve_and_check(loss, backend.context());
    if (range.dtype == u64) {
      loss.at("target").integers[1] = -100;
      CHECK(contains(data_error_of(loss, backend.context()), "got 18446744073709551516"));
    }
    if (backend.on_gpu()) continue;
    Problem softmax(parse_case("softmax 4x" + std::to_string(cols) + " +lengths"));
    softmax.retype("lengths", range.dtype).at("lengths").integers = {0, cols, 100, 3};
    solve_and_check(softmax, backend.context());
  }
}

}  // namespace
}  // namespace rowjit::test
