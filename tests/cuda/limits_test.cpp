// Limits of the hardware on which other GPU kernels have failed their users.
#include <cmath>
#include <cstring>

#include "tests/cuda/driver.hpp"
#include "tests/cuda/samples.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("more than 65535 rows fit in a grid, as an outer or an inner size", "[cuda]") {
  constexpr std::array kSample = {"layer_norm", "layer_norm_backward", "softmax",
                                  "softmax_backward"};
  ON_THE_GPU(backend) FOR_EACH_OP_IN(op, kSample) {
    const Context context = backend.context();
    for (const std::int64_t rows : {65535, 65536, 70000}) {
      Problem problem(op, {rows, 4});
      problem.drop({"weight", "bias"}).set("x", {0, 1, 2, 3});
      for (const Placement& placement : {Placement(), Placement{Order::transposed}}) {
        const Results results = solve_and_check(problem, context, placement);
        if (op != "layer_norm") continue;
        REQUIRE_NO_DIFFERENCE(
            compare_near(results["y"], {-1.3416354, -0.4472118, 0.4472118, 1.3416354}, 2e-6));
      }
    }
    if (op == "softmax")
      solve_and_check(Problem(op, {70000, 4, 2}, DType::f32, {{"axis", 1}}), context);
  }
}

TEST_CASE("a row may outgrow 48 KiB of shared memory, and then all of it", "[cuda]") {
  ON_THE_GPU(backend) {
    for (const std::int64_t cols : {12288, 12289, 16384, 65536, 1 << 20}) {
      Values y = solve(Problem("softmax", {1, cols}).set("x", {0}), backend.context())["y"];
      for (double& value : y) value *= static_cast<double>(cols);
      CAPTURE(cols);
      REQUIRE_NO_DIFFERENCE(compare_near(y, {1}, 0x1p-22));
    }
  }
}

// On the stand-in, its race check and the reversed order of warps do the work of the repeats.
TEST_CASE("two reductions of one block do not race", "[cuda]") {
  constexpr std::array kSample = {"softmax", "layer_norm"};
  ON_THE_GPU(backend) FOR_EACH_OP_IN(op, kSample) {
    const Context context = backend.context();
    Problem problem(op, {backend.simulated ? 100 : 4096, 1025});
    Values x = problem.input("x");
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<double>(i));
    const Operands operands(problem.set("x", x));
    const auto output_bytes = [&] {
      run(operands.call(), {.context = &context});
      const auto* const y = static_cast<std::byte*>(operands["y"].data());
      return download(backend.device, {y, x.size() * sizeof(float)});
    };
    const std::vector<std::byte> first = output_bytes();
    check_results(problem, operands);
    int differences = 0;
    for (int repeat = 1; repeat < (backend.simulated ? 3 : 1000); ++repeat) {
      const ScopedConfig order([&](stand_in::Config& config) { config.reverse = repeat % 2; });
      differences += std::memcmp(output_bytes().data(), first.data(), first.size()) != 0;
    }
    CHECK(differences == 0);
  }
}

TEST_CASE("the order in which blocks and warps run does not change the bits", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    for (const Problem& problem : sample_problems()) {
      const Results results = solve_and_check(problem, backend.context());
      const ScopedConfig order([](stand_in::Config& config) { config.reverse = 1; });
      check_same_bits(problem, results, backend.context());
    }
  }
}

}  // namespace
}  // namespace rowjit::test
