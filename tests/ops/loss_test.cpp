// Cross-entropy, its metrics, and in_top_k.
#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

using enum DType;

/// No class weights. Shorter `logits` are repeated.
Problem loss_of(std::int64_t cols, const Values& logits, const Values& targets,
                Options options = {}, DType dtype = f32) {
  options.emplace("top_k", 2);
  Problem problem = with_all_inputs("cross_entropy", {targets.size(), cols}, dtype, options);
  return problem.drop("weight").set("logits", logits).set("target", targets);
}

/// The same with weights, smoothing and a scale, so that a GPU needs one kernel for all of these.
Problem weighted(const Values& logits, const Values& targets, const Values& weights) {
  Problem problem = with_all_inputs("cross_entropy", {targets.size(), weights.size()}, f32,
                                    {{"label_smoothing", 0.3}, {"top_k", 2}, {"grad_scale", 2}});
  return problem.set("logits", logits).set("target", targets).set("weight", weights);
}

TEST_CASE("the loss weighs and smooths by PyTorch's definition", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    check_values(loss_of(3, {1, 2, 3}, {2}), backend,
                 {{"loss", {0.4076060}}, {"grad", {0.0900306, 0.2447285, -0.3347590}}});
    check_values(
        weighted({1, 2, 3, 0, 0, 5, 4, -1, 0.5}, {2, -100, 2}, {0.5, 2, 3}), backend,
        {{"loss", {1.8127117}},
         {"loss_sum", {10.8762702}},
         {"weight_sum", {6}},
         {"count", {2}},
         {"top1_hits", {1}},
         {"topk_hits", {2}},
         {"grad", {0.0628603, 0.1495101, -0.2123705, 0, 0, 0, 0.8352026, -0.0609268, -0.7742758}}});
  }
}

TEST_CASE("a mean over no weight is 0, and so is its gradient", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    const std::vector<Expected> nothing = {
        {"loss", {0}, 0}, {"grad", {0}, 0}, {"weight_sum", {0}, 0}};
    check_values(loss_of(3, {1, 2, 3}, {-100, -100}), backend, nothing);
    check_values(weighted({1, 2, 3}, {2}, {1, 1, 0}), backend, nothing);
    Problem backward =
        with_all_inputs("cross_entropy_backward", {1, 3}, f32, {{"label_smoothing", 0.3}});
    check_values(backward.set("target", {2}).set("weight", {1, 1, 0}), backend,
                 {{"dlogits", {0}, 0}});
  }
}

TEST_CASE("ignored rows are skipped, and -inf is not multiplied by 0", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    check_values(loss_of(3, {0, -kInfinity, 0}, {0}), backend,
                 {{"loss", {0.6931472}}, {"grad", {-0.5, 0, 0.5}}});
    check_values(loss_of(3, {0, -kInfinity, 0}, {1}), backend,
                 {{"loss", {kInfinity}}, {"grad", {0.5, -1, 0.5}}});
    check_values(weighted({0, -kInfinity, 0}, {0}, {1, 1, 1}), backend, {{"loss", {kInfinity}}});
    for (const double junk : {kNan, -kInfinity, kInfinity}) {
      check_values(loss_of(3, {1, 2, 3, junk, junk, junk}, {2, -100}), backend,
                   {{"loss", {0.4076060}},
                    {"grad", {0.0900306, 0.2447285, -0.3347590, 0, 0, 0}},
                    {"count", {1}}});
    }
    // A NaN or +inf in a row that counts must show, for loss scaling, but only in that row.
    for (const double junk : {kNan, kInfinity}) {
      check_values(loss_of(2, {0, 0, 0, junk}, {0, 0}), backend,
                   {{"loss", {kNan}}, {"grad", {-0.25, 0.25, kNan, kNan}}});
    }
    // The ignored value is tested before the range, and may also lie within it.
    check_values(loss_of(3, {1, 2, 3}, {2, 255}, {{"ignore_index", 255}}), backend,
                 {{"loss", {0.4076060}}});
    check_values(loss_of(3, {1, 2, 3}, {0, 2, 0}, {{"ignore_index", 0}}), backend,
                 {{"loss", {0.4076060}}, {"count", {1}}});
    if (backend.on_gpu()) continue;
    check_values(loss_of(3, {1, 2, 3}, {2, 255}, {{"ignore_index", 255}, {"reduction", "none"}}),
                 backend, {{"loss", {0.4076060, 0}}});
    // No i32 equals this one.
    check_values(
        loss_of(3, {1, 2, 3}, {2}, {{"ignore_index", (1LL << 32) + 2}}).retype("target", i32),
        backend, {{"count", {1}}});
  }
}

TEST_CASE("a large maximum does not absorb the loss", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    for (const double top : {1e8, -1e8, 3e38}) {
      check_values(loss_of(2, {top}, {1}), backend, {{"loss", {0.6931472}}, {"grad", {0.5, -0.5}}});
      check_values(weighted({top}, {1}, {1, 1}), backend,
                   {{"loss", {0.6931472}}, {"grad", {0.7, -0.7}}});
    }
    for (const std::int64_t cols : {7, 100, 3000}) {
      if (cols > 7 && (backend.on_gpu() || backend.emulated)) continue;
      for (const char* op : {"cross_entropy", "cross_entropy_backward"}) {
        Problem problem = with_all_inputs(
            op, {19, cols}, f32, {{"label_smoothing", 0.1}, {"top_k", 2}, {"grad_scale", 2}});
        Values logits = problem.input("logits");
        for (std::size_t i = 0; i < logits.size(); ++i)
          logits[i] = i / cols % 2 == 0 ? logits[i] + 1e5 : logits[i] * 40;
        solve_every_way(problem.set("logits", logits), backend);
        if (!backend.on_gpu()) solve_every_way(problem.drop("weight"), backend);
      }
    }
  }
}

TEST_CASE("the loss of 16-bit logits is summed, counted and scaled in wider types",
          "[ops][variants]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_backends())) {
    const auto check = [&](std::size_t rows, std::int64_t cols, double smoothing, double loss) {
      // A GPU has these kernels already.
      const DType dtype = !backend.on_gpu() ? f16 : (cols == 4 ? f32 : bf16);
      Results results = solve_and_check(
          loss_of(cols, {0}, Values(rows, 1), {{"label_smoothing", smoothing}}, dtype),
          backend.context());
      REQUIRE_NO_DIFFERENCE(compare_near(results["loss"], {loss}, 2e-6));
      CHECK(results["topk_hits"] == Values{static_cast<double>(rows)});
    };
    check(1, 65536, 0, 11.090355);
    check(70000, 4, 0, 1.3862944);
    if (backend.on_gpu()) continue;
    check(1, 32000, 0.1, 10.373491);

    // exp(-20) is 0 in f16, unless it is scaled first.
    Problem problem = loss_of(2, {20, 0}, {0}, {{"grad_scale", 65536}}, f16);
    for (int turn = 0; turn < 2; ++turn) {
      CHECK(solve_every_way(problem, backend)["grad"][1] == round_to(f16, 65536 * std::exp(-20)));
      problem.drop("grad_scale");
    }
  }
}

TEST_CASE("the mean loss has the same bits on any number of threads", "[ops][variants]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    // Terms of such different sizes would show another order.
    Problem problem = with_all_inputs("cross_entropy", {70001, 4}, f32, {{"top_k", 2}});
    problem.set("logits", {1e8, 0, 0, 0, 1, 0, 0, 0, 0, 3e4, 0, 0}).set("weight", {0.1, 7, 1e-3});
    const Results results = solve_and_check(problem, backend.context());
    for (const int threads : {2, 7}) {
      if (backend.compiles() || threads == 2)
        check_same_bits(problem, results, backend.context(Specialize::automatic, threads));
    }
  }
}

TEST_CASE("the target may be any column, and a tie goes to the lower index", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    for (const std::int64_t cols : {5, 70, 270, 9300}) {
      if (cols > 5 && (backend.on_gpu() || backend.emulated)) continue;
      if (cols > 70 && !backend.compiles()) continue;
      // All of them, or those about each multiple of half a block.
      const std::int64_t step = cols > 1000 ? 32 * backend.lanes() : 1;
      Values targets;
      for (std::int64_t i = 0; i * step < cols; ++i) {
        const std::int64_t target = step == 1 || i == 0 ? i : (i * step) + (i % 3) - 1;
        targets.insert(targets.begin() + (i / 2), static_cast<double>(target));
      }
      Problem problem =
          with_all_inputs("cross_entropy", {targets.size(), cols}, f32, {{"top_k", 2}});
      solve_every_way(problem.drop("weight").set("target", targets), backend);

      // In a row of equal scores, the rank of the target is its index.
      Problem equal = with_all_inputs("in_top_k", {targets.size(), cols}, f32, {{"k", 1}});
      equal.set("x", {0.0, -0.0}).set("target", targets);
      for (const double target : {targets[0], targets[targets.size() / 2], targets.back()}) {
        for (const double k : {target, target + 1}) {
          equal.options["k"] = static_cast<std::int64_t>(k);
          Values hits;
          for (const double own : targets) hits.push_back(own < k ? 1 : 0);
          CHECK(solve(equal, backend.context())["hits"] == hits);
        }
      }
    }
  }
}

TEST_CASE("a hit is a target that top_k would return, unless it is NaN", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    const auto check = [&](const Values& x, std::int64_t k, const Values& hits) {
      Values targets;
      for (std::size_t i = 0; i < x.size(); ++i) targets.push_back(static_cast<double>(i));
      Problem problem = with_all_inputs("in_top_k", {17 * x.size(), x.size()}, f32, {{"k", k}});
      check_values(problem.set("x", x).set("target", targets), backend, {{"hits", hits}});
      check_values(loss_of(std::ssize(x), x, targets, {{"top_k", k}}), backend,
                   {{"topk_hits", {static_cast<double>(std::ranges::count(hits, 1.0))}}});
    };
    check({0, 0, 0, 0, 0}, 1, {1, 0, 0, 0, 0});
    check({1, 2, 5, 4, 5}, 2, {0, 0, 1, 0, 1});
    check({-0.0, 0}, 1, {1, 0});
    check({3, -kInfinity, 1}, 1, {1, 0, 0});
    check({-kInfinity, -kInfinity, 0}, 2, {1, 0, 1});
    check({1, kNan, kInfinity, 2}, 2, {0, 0, 1, 0});
    check({1, 2, -kNan}, 1, {0, 0, 0});
    check({1, kNan, 2}, 1LL << 40, {1, 0, 1});
    check({1e-40, 2e-40, 0}, 1, {0, 1, 0});
    Problem padded = with_all_inputs("in_top_k", {3, 2}, f32, {{"k", 2}});
    check_values(padded.set("target", {-1, 1, -0x1p63}), backend, {{"hits", {0, 1, 0}}});
  }
}

TEST_CASE("targets, losses and totals may keep their axis", "[ops][variants]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    for (const char* op : {"cross_entropy", "cross_entropy_backward", "in_top_k"}) {
      for (const char* reduction : {"mean", "sum", "none"}) {
        Problem problem = with_all_inputs(
            op, {3, 21, 18}, f32,
            {{"axis", 1}, {"reduction", reduction}, {"top_k", 4}, {"k", 4}, {"grad_scale", 3}});
        const Results results = solve_every_way(problem.spoil(), backend);
        for (Operand& operand : problem.operands) {
          if (operand.span == Span::row) operand.shape = {3, 1, 18};
          if (operand.span == Span::call) operand.shape = {1};
        }
        check_same_bits(problem, results, backend.context());
      }
    }
  }
}

TEST_CASE("a target outside the classes is an error in the data", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) {
    for (const std::string_view op : {"cross_entropy", "cross_entropy_backward", "in_top_k"}) {
      for (const double bad : {-4.0, -1.0, 7.0, 0x1p31, 0x1p32 + 2, 0x1p32 - 100, -0x1p63}) {
        if (op == "in_top_k" && bad < 0) continue;
        Problem problem =
            with_all_inputs(op, {300, 7}, f32,
                            {{"label_smoothing", 0.1}, {"k", 2}, {"top_k", 2}, {"grad_scale", 2}});
        Integers& targets = problem.at("target").integers;
        targets[270] = to_integer(bad);
        targets[299] = 9;
        const std::vector<std::string> words = {
            "target", std::to_string(static_cast<std::int64_t>(bad)), "270"};
        check_bad_data(problem, backend.context(), words);
        if (backend.on_gpu() || std::abs(bad) > 100) continue;
        problem.options["reduction"] = "sum";
        problem.retype("target", i32).drop("weight");
        check_bad_data(problem, backend.context(), words, Order::scattered);
      }
    }
    // The fault has been reported, and is gone.
    solve_and_check(loss_of(3, {1, 2, 3}, {2}), backend.context());
    if (backend.on_gpu() || backend.emulated) continue;
    // Threads find several, and the first is named by its place in row-major order.
    Problem large = with_all_inputs("cross_entropy", {300, 4, 300}, f32, {{"axis", 1}});
    Integers& targets = large.at("target").integers;
    for (const std::size_t place : {44701, 45000, 89999}) targets[place] = 4;
    check_bad_data(large, backend.context(Specialize::never, 4), {"44701"}, Order::transposed);
  }
}

TEST_CASE("the loss refuses bad options", "[ops][variants]") {
  for (const char* op : {"cross_entropy", "cross_entropy_backward"}) {
    for (const double smoothing : {-0.1, 1.5, kNan}) {
      check_refused(with_all_inputs(op, {3, 5}, f32, {{"label_smoothing", smoothing}}),
                    {"label_smoothing"});
    }
    check_refused(with_all_inputs(op, {3, 5}, f32, {{"reduction", 7}}), {"reduction"});
    check_refused(with_all_inputs(op, {3, 5}).drop("target"), {"target"});
    // One loss where each row needs its own.
    Problem problem = with_all_inputs(op, {3, 5});
    problem.options["reduction"] = "none";
    check_refused(problem, {"loss", "[3]"});
  }
  for (const auto& [op, k] : {std::pair{"cross_entropy", "top_k"}, {"in_top_k", "k"}}) {
    Problem problem(op, {3, 5}, f32, {{k, 2}});
    check_refused(problem.set_option(k, -1), {std::string(" ") + k, "-1"});
    problem.options.erase(k);
    check_refused(problem, {std::string(" ") + k});
  }
}

}  // namespace
}  // namespace rowjit::test
