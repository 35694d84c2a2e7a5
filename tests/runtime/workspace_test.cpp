#include "tests/support/workspace.hpp"

#include <utility>

#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("a workspace of the size asked for is enough in every layout", "[runtime][workspace]") {
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context(Specialize::automatic);
    for (const auto& [rows, cols] : {std::pair{131, 7}, {3, 300}, {70, 1100}, {2, 9000}}) {
      if (backend.emulated && cols > 1000) continue;
      if (!backend.compiles() && cols > 1000 && short_run_skips(turn_of(op), 4)) continue;
      const Problem problem(op, {rows, cols}, DType::bf16);
      for (const Placement& placement :
           {Placement(), Placement{Order::transposed}, Placement{Order::scattered}}) {
        check_with_workspace(problem, context, placement, bytes_for(problem, context, placement));
      }
    }
  }
}

TEST_CASE("a workspace serves threads, and any smaller number of rows", "[runtime][workspace]") {
  constexpr std::array kSample = {"layer_norm", "layer_norm_backward", "softmax"};
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_OP_IN(op, kSample) {
    const Context context = backend.context(Specialize::automatic, 4);
    // In the second, fewer rows are split where more are not.
    for (const auto& [rows, cols] : {std::pair{1500, 300}, {5, 140000}}) {
      const std::int64_t turn = index_of(op) + (rows == 5 ? 2 : 0);
      if (!backend.compiles() && short_run_skips(turn, 3)) continue;
      const Problem problem(op, {rows, cols});
      const std::size_t bytes = bytes_for(problem, context);
      for (const int fewer : {rows, rows / 2, 1, 0}) {
        const Problem part = problem.slice(0, fewer);
        CHECK(bytes_for(part, context) <= bytes);
        check_with_workspace(part, context, {}, bytes);
      }
    }
  }
}

TEST_CASE("a workspace serves fewer rows, which are cut into other slices",
          "[runtime][workspace]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context(Specialize::automatic, 3);
    for (const Problem& problem :
         {Problem("group_norm_backward", {40, 96, 130}, DType::f32, {{"groups", 12}}),
          Problem("cross_entropy", {40, 4, 3000}, DType::f32, {{"axis", 1}}).drop("grad")}) {
      const std::size_t bytes = bytes_for(problem, context);
      for (const int fewer : {40, 23, 5, 1}) {
        const Problem part = problem.slice(0, fewer);
        CHECK(bytes_for(part, context) <= bytes);
        check_with_workspace(part, context, {}, bytes);
      }
    }
  }
}

TEST_CASE("a workspace serves an exact kernel that works otherwise than its class's",
          "[runtime][workspace]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context(Specialize::always);
    // Near where tiles stop fitting in L1, and where 16-bit inputs do.
    for (const auto& [cols, dtype] : {std::pair{145, DType::f32},
                                      {161, DType::f32},
                                      {193, DType::f32},
                                      {193, DType::bf16},
                                      {1024, DType::bf16},
                                      {2048, DType::bf16}}) {
      const Problem problem(op, {17, cols}, dtype);
      check_with_workspace(problem, context, {}, bytes_for(problem, context));
    }
  }
}

TEST_CASE("too small a workspace is refused", "[runtime][workspace]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    const Operands operands(Problem("layer_norm_backward", {300, 100}));
    const std::size_t bytes = workspace_bytes_of(operands.call(), {.context = &context});
    REQUIRE(bytes > 1);
    const GuardedBuffer workspace(bytes - 1);
    const Exec exec = {.context = &context, .workspace = workspace.bytes()};

    const std::string message = error_of([&] { run(operands.call(), exec); });
    CAPTURE(message);
    CHECK(message.starts_with("layer_norm_backward: "));
    CHECK(contains(message, "workspace"));
    CHECK(contains(message, std::to_string(bytes)));
    CHECK(contains(message, std::to_string(bytes - 1)));
    const PreparedOp prepared(operands.call(), {.context = &context});
    CHECK(contains(error_of([&] { prepared(exec); }), "workspace"));
    CHECK(operands.unwritten());
    CHECK(is_poison(workspace.bytes()));
  }
}

}  // namespace
}  // namespace rowjit::test
