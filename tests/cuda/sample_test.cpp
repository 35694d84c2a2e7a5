// What only the GPU's sample has: a bound on its reads, and graphs.
#include <fmt/format.h>

#include "tests/cuda/driver.hpp"
#include "tests/support/allocations.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

constexpr std::string_view kEverySetting =
    "+temperature +top_k +top_p +min_p top_k:i64 uniform:f64";

Problem sampling(std::string_view words, std::uint64_t seed = 0) {
  Case form = parse_case(fmt::format("sample {} {}", words, kEverySetting));
  form.seed = seed;
  return Problem(form);
}

TEST_CASE("sample reads a row at most three times, whatever its settings", "[sample][cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    Problem problem = sampling("1x5003 bf16");
    problem.set("temperature", {0.8}).set("min_p", {0.001});
    for (const double top_k : {0, 1, 50, 3000}) {
      for (const double top_p : {1.0, 0.9}) {
        CAPTURE(top_k, top_p);
        const Operands operands(problem.set("top_k", {top_k}).set("top_p", {top_p}));
        const std::uint64_t bytes = 2 * problem.cols();
        stand_in_control()->watch_traffic(
            reinterpret_cast<std::uint64_t>(operands["logits"].data()), bytes);
        run_and_wait(operands.call(), {.context = &context});
        stand_in::Traffic traffic;
        stand_in_control()->get_traffic(&traffic);
        CHECK(traffic.load_bytes >= 2 * bytes);
        CHECK(traffic.load_bytes <= 3 * bytes + 2);  // And the token's logit.
        check_results(problem, operands);
      }
    }
  }
}

TEST_CASE("a graph of a prepared sample sees new settings, and reports bad data",
          "[sample][cuda]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    const Stream stream;
    const Operands operands(sampling("9x700 bf16"));
    const DeviceBuffer workspace(workspace_bytes_of(operands.call(), {.context = &context}),
                                 Edge::start, 1);
    const PreparedOp prepared(
        operands.call(),
        {.context = &context, .stream = stream.get(), .workspace = workspace.bytes()});
    prepared();
    CHECK(allocations_outside_driver([&] { prepared(); }) == 0);
    const Graph graph(stream, [&] { prepared(); });
    stream.wait();

    const Problem second = sampling("9x700 bf16", 1);
    operands.load(Problem(second).set("top_p", {1, 1, 7}));
    graph.launch(stream);
    CHECK(contains(error_of([&] { check(stream.get()); }, ErrorCode::invalid_data), "7 in row 2"));
    operands.load(second);
    graph.launch(stream);
    check(stream.get());
    check_results(second, operands);
  }
}

}  // namespace
}  // namespace rowjit::test
