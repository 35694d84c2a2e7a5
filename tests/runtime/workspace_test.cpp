#include <thread>
#include <utility>

#include "tests/support/allocations.hpp"
#include "tests/support/check.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

/// Runs with a workspace of exactly `bytes`, poisoned, misaligned and next to a guard page.
void check_with_workspace(const Problem& problem, const Context& context,
                          const Arrangement& arrangement, std::size_t bytes) {
  const Results expected = solve(problem, context, arrangement);
  for (const Edge edge : {Edge::start, Edge::end}) {
    const Operands operands(problem, arrangement);
    INFO(problem.describe() << '\n' << operands.describe() << bytes << " bytes of workspace");
    const GuardedBuffer workspace(bytes, edge, 1);
    run(operands.call(), {.context = &context, .workspace = workspace.bytes()});
    REQUIRE(workspace.surroundings_intact());
    REQUIRE_NO_DIFFERENCE(compare_bits(problem.op(), operands.results(), expected));
  }
}

std::size_t bytes_for(const Problem& problem, const Context& context,
                      const Arrangement& arrangement = {}) {
  return workspace_bytes_of(Operands(problem, arrangement).call(), {.context = &context});
}

TEST_CASE("a workspace of the size asked for is enough in every layout", "[runtime][workspace]") {
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_OP(op) {
    const Context context = backend.context(Specialize::automatic);
    for (const auto& [rows, cols] : {std::pair{131, 7}, {3, 300}, {70, 1100}, {2, 9000}}) {
      if (backend.emulated && cols > 1000) continue;
      if (!backend.compiles() && cols > 1000 && sanitizer_skips(turn_of(op), 4)) continue;
      const Problem problem(op, {rows, cols}, DType::bf16);
      for (const Arrangement& arrangement :
           {Arrangement(), Arrangement::transposed(problem), Arrangement::scattered(problem)}) {
        check_with_workspace(problem, context, arrangement,
                             bytes_for(problem, context, arrangement));
      }
    }
  }
}

TEST_CASE("a workspace serves threads, and any smaller number of rows", "[runtime][workspace]") {
  constexpr std::array kSample = {Op::layer_norm, Op::layer_norm_backward, Op::softmax};
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_OP_IN(op, kSample) {
    const Context context = backend.context(Specialize::automatic, 4);
    // In the second, fewer rows are split where more are not.
    for (const auto& [rows, cols] : {std::pair{1500, 300}, {5, 140000}}) {
      const std::int64_t turn = static_cast<std::int64_t>(op) + (rows == 5 ? 2 : 0);
      if (!backend.compiles() && sanitizer_skips(turn, 3)) continue;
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

TEST_CASE("a workspace serves an exact kernel that works otherwise than its class's",
          "[runtime][workspace]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_OP(op) {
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
    const Operands operands(Problem(Op::layer_norm_backward, {300, 100}));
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

TEST_CASE("a prepared call with a workspace allocates nothing", "[runtime][workspace]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_OP(op) {
    const Context context = backend.context();
    const Problem problem(op, {131, 300});
    for (const Arrangement& arrangement :
         {Arrangement(), Arrangement::transposed(problem), Arrangement::scattered(problem)}) {
      const Operands operands(problem, arrangement);
      const GuardedBuffer workspace(bytes_for(problem, context, arrangement));
      const PreparedOp prepared(operands.call(),
                                {.context = &context, .workspace = workspace.bytes()});
      std::uint64_t allocations = 0;
      // A new thread has no scratch memory left from earlier calls.
      std::thread([&] {
        const std::uint64_t before = allocation_count();
        prepared();
        prepared(operands.call());
        allocations = allocation_count() - before;
      }).join();
      INFO(operands.describe());
      CHECK(allocations == 0);
      REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
    }
  }
}

}  // namespace
}  // namespace rowjit::test
