// What only the GPU's top_k has: wide loads, a floor, and two ways to make keys of 16-bit numbers.
#include <cmath>
#include <rowjit/ir.hpp>
#include <vector>

#include "tests/cuda/driver.hpp"
#include "tests/support/check.hpp"
#include "tests/support/stand_in/profile.hpp"

namespace rowjit::test {
namespace {

/// What a call's first kernel does, for each element of x.
struct Cost {
  double wide_bytes = 0, narrow_bytes = 0, instructions = 0;
};

Cost cost_of(const Problem& problem, const Context& context) {
  const Operands operands(problem);
  std::vector<stand_in::LaunchProfile> launches;
  stand_in_control()->record_launches(&launches);
  CHECK_NOTHROW(run_and_wait(operands.call(), {.context = &context}));
  stand_in_control()->record_launches(nullptr);
  REQUIRE(launches.size() == 1);
  const auto elements = static_cast<double>(problem.rows() * problem.cols());
  Cost cost;
  for (const auto& [number, line] : launches[0].lines) {
    cost.instructions += 32 * static_cast<double>(line.runs) / elements;
    for (const auto& [access, traffic] : line.traffic) {
      (access.second == 16 ? cost.wide_bytes : cost.narrow_bytes) +=
          static_cast<double>(traffic.load_bytes) / elements;
    }
  }
  return cost;
}

TEST_CASE("top_k reads rows of odd lengths once, and 16 bytes at a time", "[top-k][cuda]") {
  ON_THE_STAND_IN(backend) {
    for (const auto& [cols, k] : {std::pair(197, 1), {197, 5}, {50257, 5}, {50257, 50}}) {
      CAPTURE(cols, k);
      const Problem problem("top_k", {32, cols}, DType::bf16, {{"k", k}});
      const Cost cost = cost_of(problem, backend.context());
      CHECK(cost.narrow_bytes * cols <= 2 * 14);
      CHECK(std::abs(cost.wide_bytes + cost.narrow_bytes - 2) < 1e-9);
    }
  }
}

// In a falling row no element passes the floor of the first tile.
TEST_CASE("few elements of a vocabulary pass the floor of top_k", "[top-k][cuda]") {
  ON_THE_STAND_IN(backend) {
    constexpr int kCols = 50257;
    const Context context = backend.context();
    Problem problem("top_k", {17, kCols}, DType::bf16, {{"k", 50}});
    Random random(1);
    const auto instructions = [&](auto value_at) {
      Values& x = problem.at("x").values;
      for (std::size_t i = 0; i < x.size(); ++i) x[i] = round_to(DType::bf16, value_at(i % kCols));
      return cost_of(problem, context).instructions;
    };
    const double falling = instructions([](double column) { return -column; });
    CHECK(instructions([&](double) { return random.uniform(-3, 3) * random.uniform(0, 3); }) <
          1.4 * falling);
    CHECK(instructions([](double column) { return column; }) < 3 * falling);
    CHECK(instructions([](double) { return 0.0; }) < 3 * falling);
  }
}

TEST_CASE("top_k ranks 16-bit numbers alike on a GPU without packed arithmetic", "[top-k][cuda]") {
  ON_THE_STAND_IN(backend) {
    const ScopedConfig turing([](stand_in::Config& config) { config.arch = 75; });
    const ScopedContext own(0, ScopedContext::Kind::kOwn);
    const Stream stream(own);
    const Context context = backend.context();
    Problem problem("top_k", {11, 11}, DType::bf16, {{"k", 11}});
    problem.set("x", {-0.0, 1, -kNan, 0.0, -kInfinity, kNan, 0x1p-130, -2, kInfinity, -0x1p-130});
    const Operands operands(problem);
    run_and_wait(operands.call(), {.context = &context, .stream = stream.get()});
    check_results(problem, operands);
  }
}

TEST_CASE("a formula that flushes ranks the subnormals of bf16 as zero", "[top-k][cuda]") {
  Builder op("best", {.flush_subnormals = true});
  op.output("indices", top_k(op.input("x"), 3).indices);
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    for (const std::int64_t cols : {20, 3000}) {
      const Array x(DType::bf16, {1, cols}), indices(DType::i64, {1, 3});
      Values row(cols, -1);
      row[9] = -0x1p-130, row[10] = 0x1p-130, row[11] = 0x1p-129, row[12] = 5;
      write(x.tensor(), row);
      rowjit::run({op.build(), {{"x", x.tensor()}, {"indices", indices.tensor()}}}, {&context});
      CHECK(read_integers(indices.tensor()) == Integers{12, 9, 10});
    }
  }
}

}  // namespace
}  // namespace rowjit::test
