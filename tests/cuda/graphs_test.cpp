// Fused ops that need several kernels or a workspace, prepared and captured in a graph.
#include "tests/cuda/driver.hpp"
#include "tests/support/allocations.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("a graph of a prepared fused op sees new data, and reports bad data", "[variants]") {
  ON_THE_GPU(backend) {
    const Context context = backend.context();
    const Stream stream;
    const Options loss = {{"label_smoothing", 0.1}, {"top_k", 2}, {"grad_scale", 2}};
    for (const auto& [op, options] : {std::pair{"cross_entropy", loss},
                                      {"softmax", {{"scale", 2}}},
                                      {"group_norm_backward", {{"groups", 7}}}}) {
      const Problem first = with_all_inputs(op, {300, 7}, DType::f32, options);
      INFO(first.describe());
      const Operands operands(first);
      const DeviceBuffer workspace(workspace_bytes_of(operands.call(), {.context = &context}),
                                   Edge::start, 1);
      const PreparedOp prepared(
          operands.call(),
          {.context = &context, .stream = stream.get(), .workspace = workspace.bytes()});
      prepared();
      stream.wait();
      const stand_in::Counts before = backend.simulated ? stand_in_counts() : stand_in::Counts();
      CHECK(allocations_outside_driver([&] { prepared(); }) == 0);
      if (backend.simulated) {
        CHECK(stand_in_counts().allocations == before.allocations);
        CHECK(stand_in_counts().synchronizations == before.synchronizations);
      }
      const Graph graph(stream, [&] { prepared(); });
      stream.wait();

      Problem second = with_all_inputs(op, {300, 7}, DType::f32, options, 1);
      if (second.has("grad_scale")) second.set("grad_scale", {-5});
      for (const char* name : {"target", "lengths"}) {
        if (!second.has(name)) continue;
        operands.load(Problem(second).set(name, {3, 9}));
        graph.launch(stream);
        CHECK(contains(error_of([&] { check(stream.get()); }, ErrorCode::invalid_data), name));
      }
      operands.load(second);
      graph.launch(stream);
      REQUIRE_NOTHROW(check(stream.get()));
      REQUIRE(workspace.surroundings_intact());
      REQUIRE_NO_DIFFERENCE(compare_with_formula(second, operands.results()));
    }
  }
}

}  // namespace
}  // namespace rowjit::test
