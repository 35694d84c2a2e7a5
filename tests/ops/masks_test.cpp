// Softmax and log-softmax with a scale, a bias, a mask, lengths and causal rows.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

using enum DType;

bool is_log(std::string_view op) { return op == "log_softmax" || op == "log_softmax_backward"; }

/// Copies of one row, in which nothing is masked yet. It has every operand and a scale, so that a
/// GPU needs few kernels; x is halved to make up for the scale.
Problem rows_of(std::string_view op, Values x, DType dtype = f32) {
  Problem problem = with_all_inputs(op, {x.size() <= 16 ? 65 : 3, x.size()}, dtype, {{"scale", 2}});
  problem.set("mask", {1}).set("lengths", {static_cast<double>(x.size())});
  if (is_backward(op)) return problem.set("y", x);
  for (double& value : x) value /= 2;
  return problem.set("bias", {0}).set("x", x);
}

/// Checks the probabilities, and their logarithms.
void check_both(const Backend& backend, const Values& x, Values y,
                const std::vector<std::pair<std::string_view, Values>>& inputs = {}) {
  for (const char* op : {"softmax", "log_softmax"}) {
    Problem problem = rows_of(op, x);
    for (const auto& [name, values] : inputs) problem.set(name, values);
    check_values(problem, backend, {{"y", y}});
    for (double& value : y) value = std::log(value);
  }
}

TEST_CASE("a mask selects, and a row that it empties gives zeros", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    check_both(backend, {1, 2, 3}, {0}, {{"mask", {0}}});
    check_both(backend, {1, 2, 3}, {0}, {{"lengths", {0}}});
    check_both(backend, {1, 2, 3}, {0}, {{"bias", {-kInfinity}}});
    check_both(backend, {-kInfinity, 2, 3}, {0}, {{"mask", {1, 0, 1}}, {"lengths", {2}}});
    check_both(backend, {-20000, -20001, 5}, {0.7310586, 0.2689414, 0}, {{"mask", {1, 1, 0}}});
    check_both(backend, {-3e38, -3e38, 5}, {0.5, 0.5, 0}, {{"lengths", {2}}});
    check_both(backend, {0, kNan, 0}, {0.5, 0, 0.5}, {{"mask", {1, 0, 1}}});
    check_both(backend, {kNan, -kInfinity, -kInfinity}, {kNan});
    check_both(backend, {kInfinity, 1, 2}, {kNan});
    check_both(backend, {0, 1, 2}, {kNan}, {{"bias", {0, kNan, 0}}});
    check_both(backend, {1, kNan, 2}, {kNan}, {{"mask", {0, 1, 1}}, {"lengths", {2}}});
  }
}

TEST_CASE("the maximum is that of the scaled and biased row", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    check_both(backend, {-1000, -1001, -1002}, {0.6652410, 0.2447285, 0.0900306});
    check_both(backend, {0, 1000, 0}, {0.5, 0.5, 0}, {{"bias", {1000, 0, -kInfinity}}});
    check_values(rows_of("softmax", {3e38, -3e38, 3e38}), backend, {{"y", {0.5, 0, 0.5}}});
    // These products round, and an FMA with the maximum would bring that error to light.
    for (const double scale : {0.1, -0.7, 1e-20, 0.0}) {
      for (const char* op : {"softmax", "log_softmax"}) {
        Problem problem = rows_of(op, {6e12 + 1e6, 6e12 + 1e6});
        problem.options["scale"] = scale;
        const double y = is_log(op) ? -0.6931472 : 0.5;
        check_values(problem, backend, {{"y", {y}}});
        if (backend.on_gpu()) continue;
        check_values(problem.drop({"bias", "mask", "lengths"}), backend, {{"y", {y}}});
      }
    }
    Problem negative = rows_of("softmax", {0, 2000, -2000});
    negative.options["scale"] = -1;
    check_values(negative, backend, {{"y", {0, 0, 1}, 0}});
    // Only the last quotient is subnormal.
    CHECK(solve_every_way(rows_of("softmax", {0, 0, 0, 0, -87}), backend)["y"][4] == 0);
    check_values(rows_of("log_softmax", {0, -100}), backend, {{"y", {0, -100}}});
  }
}

TEST_CASE("a pair that a mask keeps is found anywhere in a long row", "[ops][variants]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    constexpr std::int64_t kCols = 4098;
    const std::vector<std::int64_t> starts = {0, 7, 15, 63, 511, 512, 1023, 4095, 4096};
    Problem problem = with_all_inputs("softmax", {starts.size(), kCols});
    Values y(starts.size() * kCols);
    for (std::size_t row = 0; row < starts.size(); ++row)
      std::fill_n(y.begin() + (row * kCols) + starts[row], 2, 0.5);
    Values mask = y;
    for (double& value : mask) value *= 2;
    problem.drop({"bias", "lengths"}).set("x", {-50}).set("mask", mask);
    check_values(problem.spoil(), backend, {{"y", y, 0}});
  }
}

TEST_CASE("the gradient never uses dy at a masked place", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    // Twice the gradient of z, for the scale.
    for (const double masked : {2.0, kInfinity, kNan}) {
      const auto check = [&](const char* op, const Values& y, const Values& dx) {
        Problem problem = rows_of(op, y).set("dy", {1, masked, 3});
        check_values(problem.set("mask", {1, 0, 1}), backend, {{"dx", dx}});
        check_values(problem.set("mask", {0}).set("dy", {masked}), backend, {{"dx", {0}, 0}});
        check_values(problem.set("mask", {1}).set("lengths", {0}), backend, {{"dx", {0}, 0}});
      };
      check("softmax_backward", {0.5, 0, 0.5}, {-1, 0, 1});
      check("log_softmax_backward", {-M_LN2, -kInfinity, -M_LN2}, {-2, 0, 2});
    }
    check_values(rows_of("log_softmax_backward", {-M_LN2, -kInfinity, -M_LN2}).set("dy", {1, 2, 3}),
                 backend, {{"dx", {-4, 4, 0}}});
    // The row is -inf where it is kept, whatever y holds elsewhere.
    check_values(rows_of("log_softmax_backward", {-kInfinity, 0}).set("mask", {1, 0}), backend,
                 {{"dx", {0}, 0}});
  }
}

TEST_CASE("every length is right, whatever those of the rows around it", "[ops][variants]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    std::size_t turn = 0;
    for (const std::string_view op : kSoftmaxes) {
      for (const std::int64_t cols : {5, 16, 70, 270, 9300}) {
        // All of them, or those about each multiple of half a block.
        const std::int64_t step = cols > 1000 ? 32 * backend.lanes() : 1;
        Values lengths = {static_cast<double>(cols)};
        for (std::int64_t i = 0; i * step < cols; ++i) {
          const std::int64_t length = step == 1 ? i : (i * step) + ((i + turn) % 3) - (i > 0);
          // Long and short ones by turns.
          lengths.insert(lengths.begin() + (i % 2 == 0 ? i : i / 4), static_cast<double>(length));
        }
        Problem problem = with_all_inputs(op, {lengths.size(), cols}, kNarrowDTypes[turn++ % 3]);
        if (turn % 2 == 0) problem.drop({"bias", "mask"}).retype("lengths", i64);
        solve_every_way(problem.set("lengths", lengths).spoil(), backend);
      }
    }
  }
}

TEST_CASE("a causal query sees the keys up to its own, counted from the end", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    const auto check = [&](const Dims& shape, double length, const Values& y) {
      Problem problem = with_all_inputs("softmax", shape, f32, {{"causal", true}});
      problem.drop({"bias", "mask"}).set("x", {1}).set("lengths", {length});
      check_values(problem, backend, {{"y", y}});
      if (length < static_cast<double>(shape[2]) || backend.on_gpu()) return;
      check_values(problem.drop("lengths"), backend, {{"y", y}});
    };
    check({9, 2, 2}, 2, {1, 0, 0.5, 0.5});
    check({9, 1, 4}, 4, {0.25});
    check({9, 2, 5}, 5, {0.25, 0.25, 0.25, 0.25, 0, 0.2, 0.2, 0.2, 0.2, 0.2});
    check({9, 3, 2}, 2, {0, 0, 1, 0, 0.5, 0.5});
    check({9, 3, 3}, 2, {0, 0, 0, 1, 0, 0, 0.5, 0.5, 0});
  }
}

TEST_CASE("causal rows are right in each strategy", "[ops][variants]") {
  FOR_EACH_CPU_BACKEND(backend) {
    std::size_t turn = 0;
    for (const std::string_view op : kSoftmaxes) {
      for (const Dims& shape : {Dims{7, 7}, Dims{3, 5, 3, 16}, Dims{2, 67, 67}, Dims{2, 40, 19},
                                Dims{33, 1, 21}, Dims{2, 2, 19, 530}, Dims{275, 270}}) {
        if (element_count(shape) > 5000 && (backend.emulated || !backend.compiles())) continue;
        Problem problem =
            with_all_inputs(op, shape, kNarrowDTypes[turn % 3], {{"scale", 0.5}, {"causal", true}});
        if (++turn % 2 == 0) problem.drop({"bias", "mask", "lengths"});
        solve_every_way(problem.spoil(), backend);
      }
      // The keys come before the queries.
      Problem across = with_all_inputs(op, {2, 23, 19, 3}, f32, {{"axis", 1}, {"causal", true}});
      solve_every_way(across.spoil(), backend);
      if (backend.emulated || !backend.compiles()) continue;
      // Threads start in the middle of a head.
      Problem large = with_all_inputs(op, {3, 301, 301}, f32, {{"causal", true}});
      large.drop({"bias", "mask", "lengths"}).spoil();
      if ((backend.isa == Isa::avx2) == is_log(op))
        solve_and_check(large, backend.context(Specialize::never, 4));
    }
  }
  ON_THE_GPU(backend) {
    Problem forward =
        with_all_inputs("softmax", {2, 3, 37, 120}, bf16, {{"scale", 0.5}, {"causal", true}});
    forward.reshape("bias", {3, 1, 120}).reshape("mask", {2, 1, 37, 120});
    solve_every_way(forward.reshape("lengths", {2, 1, 1}).set("lengths", {120, 65}).spoil(),
                    backend);
    Problem backward = with_all_inputs("softmax_backward", {2, 5, 1030}, f16, {{"causal", true}});
    solve_every_way(backward.drop({"mask", "lengths"}).spoil(), backend);
  }
}

TEST_CASE("the bias, the mask and the lengths broadcast", "[ops][variants]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    for (const std::int64_t cols : {19, 270}) {
      const std::vector<Dims> shapes = {{cols}, {2, 1, 1, cols}, {5, cols}, {3, 1, cols},
                                        {5, 1}, {2, 3, 1, 1},    {1},       {}};
      const std::vector<Dims> lengths = {{2, 1, 1}, {2, 1, 1, 1}, {5},    {2, 3, 5, 1},
                                         {3, 1},    {},           {3, 5}, {1, 1, 5, 1}};
      for (std::size_t i = 0; i < shapes.size(); ++i) {
        Problem problem = with_all_inputs(kSoftmaxes[2 * (i % 2)], {2, 3, 5, cols}, f16,
                                          {{"causal", i % 3 == 0}}, i);
        problem.reshape("bias", shapes[(i + 3) % shapes.size()]).retype("bias", f32);
        problem.reshape("mask", shapes[i]).reshape("lengths", lengths[i]);
        if (element_count(shapes[i]) == 1) problem.set("mask", {1});
        solve_every_way(problem.spoil(), backend);

        Problem backward =
            with_all_inputs(kSoftmaxes[1 + (2 * (i % 2))], {2, 3, 5, cols}, f32, {}, i);
        backward.reshape("mask", shapes[i]).reshape("lengths", lengths[i]);
        solve_every_way(backward.spoil(), backend);
      }
    }
    Problem middle = with_all_inputs("softmax", {3, 21, 18}, f32, {{"axis", 1}});
    middle.reshape("bias", {21, 1}).reshape("mask", {3, 21, 1});
    for (const Dims& lengths : {Dims{18}, Dims{3, 1}, Dims{3, 1, 18}})
      solve_every_way(Problem(middle).reshape("lengths", lengths).spoil(), backend);

    // Or by a stride of zero, as an expanded view has.
    Problem expanded = with_all_inputs("softmax", {19, 40});
    expanded.reshape("mask", {40}).reshape("mask", {19, 40});
    expanded.set("bias", {0.5}).set("lengths", {33});
    solve_and_check(expanded, backend.context(),
                    {.strides = {{"mask", {0, 1}}, {"bias", {0, 0}}, {"lengths", {0}}}});
  }
}

/// Makes the whole pages inaccessible that lie well past the length of each row.
int protect_far_columns(const Tensor& tensor, const Values& lengths) {
  constexpr std::int64_t kSlack = 1024;
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::int64_t cols = tensor.shape()[1];
  const auto address = [&](std::int64_t index) {
    return reinterpret_cast<std::uintptr_t>(tensor.data()) + (index * size_of(tensor.dtype()));
  };
  int count = 0;
  for (std::int64_t row = 0; row < std::ssize(lengths); ++row) {
    const auto length = static_cast<std::int64_t>(lengths[row]);
    const std::uintptr_t first = (address((row * cols) + length + kSlack) + page - 1) / page * page;
    const std::uintptr_t end = address((row + 1) * cols) / page * page;
    if (first < end && mprotect(reinterpret_cast<void*>(first), end - first, PROT_NONE) == 0)
      ++count;
  }
  return count;
}

TEST_CASE("columns far past the length of a long row are not read", "[ops][variants]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    for (const std::string_view op : kSoftmaxes) {
      // Long rows lie between short ones in the pipeline. The last call splits its rows.
      for (const Values& lengths : {Values{3, 20000, 0, 1025, 12000, 100}, Values{70001, 5}}) {
        const bool split = lengths.size() == 2;
        Problem problem = with_all_inputs(op, {lengths.size(), split ? 140000 : 20000});
        if (split && (backend.isa == Isa::avx2) == is_log(op)) continue;
        INFO(problem.set("lengths", lengths).describe());
        const Operands operands(problem);
        for (const Operand& operand : problem.operands) {
          if (operand.is_output || operand.span != Span::element) continue;
          REQUIRE(protect_far_columns(operands[operand.name], lengths) > 1);
        }
        for (const Specialize specialize : {Specialize::always, Specialize::never}) {
          const Context context = backend.context(specialize, split ? 4 : 1);
          run(operands.call(), {.context = &context});
        }
        REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
      }
    }
  }
  ON_THE_STAND_IN(backend) {
    Problem problem = with_all_inputs("softmax", {4, 16000});
    const Operands operands(problem.drop({"bias", "mask"}).set("lengths", {0, 900, 100, 7}));
    const Context context = backend.context();
    const auto x = reinterpret_cast<std::uint64_t>(operands["x"].data());
    stand_in_control()->watch_traffic(x, 4 * 16000 * sizeof(float));
    run(operands.call(), {.context = &context});
    REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
    stand_in::Traffic traffic;
    stand_in_control()->get_traffic(&traffic);
    CHECK(traffic.load_bytes >= 1007 * sizeof(float));
    CHECK(traffic.load_bytes < 2048 * sizeof(float));
  }
}

TEST_CASE("a key length that grows by one each call causes no stream of compiles",
          "[ops][variants]") {
  constexpr std::int64_t kLongest = 600;
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context(Specialize::automatic);
    Problem problem =
        with_all_inputs("softmax", {2, 4, 1, kLongest}, f32, {{"scale", 0.125}, {"causal", true}});
    const Operands operands(problem.reshape("mask", {2, 1, 1, kLongest}));
    // In a cache of a fixed size, by `lengths`; then as a view of it that grows.
    for (std::int64_t length = 0; length <= kLongest; ++length) {
      write_integers(operands["lengths"], Integers(8, length));
      run(operands.call(), {.context = &context});
    }
    CHECK(kernels_made(context) == 1);
    for (std::int64_t cols = 1; cols <= kLongest; ++cols) {
      Call call = operands.call();
      call.tensors.erase("lengths");
      for (auto& [name, tensor] : call.tensors) {
        Dims shape = tensor.shape();
        shape[3] = cols;
        tensor = Tensor(tensor.data(), tensor.dtype(), shape, tensor.strides());
      }
      run(call, {.context = &context});
    }
    // One for each size class at most.
    CHECK(kernels_made(context) <= 1 + 24);
    REQUIRE_NO_DIFFERENCE(compare_with_formula(problem.drop("lengths"), operands.results()));
  }
}

TEST_CASE("a length outside the row is an error in the data", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    for (const std::string_view op : kSoftmaxes) {
      for (const double bad : {-1.0, 8.0, 0x1p31 - 1, -0x1p31, 0x1p32 + 2, -0x1p63}) {
        const bool wide = std::abs(bad) > 0x1p31;
        if (wide && backend.on_gpu()) continue;
        Problem problem = with_all_inputs(op, {300, 7}, f32, {{"scale", 2}});
        Integers& lengths = problem.at("lengths").integers;
        lengths[270] = to_integer(bad);
        lengths[299] = 9;
        problem.retype("lengths", wide ? i64 : i32);
        check_bad_data(problem, backend.context(),
                       {"lengths", std::to_string(static_cast<std::int64_t>(bad)), "270"});
      }
    }
  }
}

TEST_CASE("softmax refuses what does not broadcast, and causal without queries",
          "[ops][variants]") {
  for (const std::string_view op : kSoftmaxes) {
    const Problem problem = with_all_inputs(op, {2, 3, 5});
    for (const Dims& shape : {Dims{3}, Dims{2, 5}, Dims{1, 2, 3, 5}, Dims{0}})
      check_refused(Problem(problem).reshape("mask", shape), {"mask", to_string(shape)});
    for (const Dims& shape : {Dims{2}, Dims{2, 3, 5}, Dims{1, 2, 3, 1}}) {
      check_refused(Problem(problem).reshape("lengths", shape), {"lengths", to_string(shape)});
    }
    check_refused(with_all_inputs(op, {5}, f32, {{"causal", true}}), {"causal"});
    check_refused(with_all_inputs(op, {3, 5}, f32, {{"axis", 0}, {"causal", true}}), {"causal"});
    for (const double scale : {kNan, kInfinity})
      check_refused(with_all_inputs(op, {3, 5}, f32, {{"scale", scale}}), {"scale"});
  }

  // A row of y cannot replace a bias that later rows need.
  Problem problem = with_all_inputs("softmax", {3, 5});
  const Operands operands(problem.reshape("bias", {5}));
  Call call = operands.call();
  call.tensors["bias"] = Tensor(operands["y"].data(), f32, {5});
  CHECK(contains(error_of([&] { run(call, {}); }), "bias"));
}

}  // namespace
}  // namespace rowjit::test
