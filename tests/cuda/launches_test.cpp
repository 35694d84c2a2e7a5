// Scalar stages share kernels with each other and with sweeps, so that a call makes few launches.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <utility>

#include "runtime/kernels/listing.hpp"
#include "tests/cuda/driver.hpp"
#include "tests/support/check.hpp"
#include "tests/support/own_op.hpp"

namespace rowjit::test {
namespace {

/// The kernels that `action` launches. Requires that it sets no memory.
std::int64_t launches_of(const std::function<void()>& action) {
  const auto memsets = [] { return stand_in_control()->count_calls("cuMemsetD32Async"); };
  const std::int64_t launches = stand_in_counts().launches, memsets_before = memsets();
  action();
  CHECK(memsets() == memsets_before);
  return stand_in_counts().launches - launches;
}

TEST_CASE("losses, group norm and causal rows take few launches and no memset", "[variants]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    for (const auto& [words, launches] : std::initializer_list<std::pair<const char*, int>>{
             {"cross_entropy 1100x7 -weight =loss =grad", 3},
             {"cross_entropy 1100x7 label_smoothing=0.1 top_k=3 grad_scale=1024 +grad_scale", 3},
             {"cross_entropy 3x21x401 bf16 axis=1 =loss =grad", 3},
             {"cross_entropy_backward 1100x7 label_smoothing=0.2", 2},
             {"group_norm 40x30x7 groups=5", 3},
             {"group_norm 40x30x7 groups=5 channels-last", 3},
             {"group_norm_backward 40x30x7 groups=5", 3},
             {"group_norm_backward 40x30x7 groups=5 channels-last", 3},
             {"softmax 3x50x7 causal=1", 1},
             {"softmax 3x50x7 +lengths", 2},
             {"softmax 3x50x7 +lengths causal=1", 2},
             {"softmax_backward 3x50x7 causal=1", 1},
             {"log_softmax_backward 3x50x7 causal=1 transposed", 1}}) {
      INFO(words);
      const Case form = parse_case(words);
      const Problem problem(form);
      const Operands operands(problem, form.placement);
      const Exec exec = {.context = &context};
      CHECK(launches_of([&] { run_and_wait(operands.call(), exec); }) == launches);
      check_results(problem, operands);
      if (launches == 1) CHECK(workspace_bytes_of(operands.call(), exec) == 0);

      // Blocks of different phases run side by side, and the last one starts first.
      const ScopedConfig backwards([](stand_in::Config& config) {
        config.reverse = 1;
        config.resident_blocks = 5;
      });
      check_same_bits(problem, operands.results(), context, form.placement);
    }
  }
}

TEST_CASE("a loss of very many rows is right, and names its first bad target", "[large]") {
  ON_THE_GPU(backend) {
    // Each block of the first kernel checks and totals several runs of rows.
    Problem problem(parse_case("cross_entropy 140000x2 -weight =loss =count =grad"));
    solve_and_check(problem, backend.context());
    Integers& targets = problem.at("target").integers;
    targets[70001] = 5;
    targets[70003] = targets[70300] = targets[131073] = targets.back() = 6;
    const ScopedConfig backwards([](stand_in::Config& config) { config.reverse = 1; });
    CHECK(data_error_of(problem, backend.context()).ends_with("got 5 at position 70001"));
  }
}

TEST_CASE("a chain of sums across rows takes as many kernels as it must", "[formulas]") {
  constexpr int kLinks = 14, kRows = 600;
  Builder op("chain");
  const Value x = op.input("x");
  Value value = sum(x);
  for (int link = 0; link < kLinks; ++link) value = abs(value - sum_across_rows(value) / kRows);
  op.output("y", x + value);
  const Program program = op.build();
  const Matrix matrix = {kRows, 1, DType::f32};
  const Named inputs = with_random_inputs(program, matrix);
  Values expected = inputs.at("x");
  for (int link = 0; link < kLinks; ++link) {
    double total = 0;
    for (const double row : expected) total += row;
    for (double& row : expected) row = std::abs(row - total / kRows);
  }
  ON_THE_STAND_IN(backend) {
    Values y;
    CHECK(launches_of([&] { y = evaluate(program, matrix, inputs, backend.context()).at("y"); }) ==
          4);
    double worst = 0;
    for (int row = 0; row < kRows; ++row)
      worst = std::max(worst, std::abs(y[row] - (inputs.at("x")[row] + expected[row])));
    CHECK(worst < 0x1p-24 * 2 * kLinks);
  }
}

TEST_CASE("the kernels of scalar stages use no local memory", "[cuda]") {
  ON_THE_GPU(backend) {
    for (const auto& [descriptor, arch] : std::initializer_list<std::pair<const char*, int>>{
             {"cross_entropy cols=8 weight label_smoothing top_k count topk_hits grad", 120},
             {"group_norm cols=8 weight bias mean rstd", 80},
             {"group_norm_backward cols=8 weight dweight dbias", 90}}) {
      const runtime::Listing listing =
          runtime::compile_listing(descriptor, {.arch = arch}, runtime::ListingDepth::kBinary);
      CAPTURE(descriptor, arch, listing.log);
      for (const auto& kernel : listing.kernels) {
        CHECK(
            contains(listing.log, "properties for " + kernel +
                                      "\nptxas         .     0 bytes stack frame, 0 bytes spill"));
      }
    }
  }
}

}  // namespace
}  // namespace rowjit::test
