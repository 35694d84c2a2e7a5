// Kernels, workspaces, prepared calls and the floating-point mode, for the ops that group keys.
#include <algorithm>

#include "tests/support/allocations.hpp"
#include "tests/support/mxcsr.hpp"
#include "tests/support/threads.hpp"
#include "tests/support/workspace.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("neither the number of keys nor any other number causes a compile", "[keyed]") {
  FOR_EACH_JIT_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    for (const Specialize specialize : {Specialize::never, Specialize::always}) {
      if (backend.on_gpu() && specialize == Specialize::always) continue;
      const Context context = backend.context(specialize);
      std::uint64_t compiles = 0;
      for (const std::int64_t size : {10, 1, 333, 9000}) {
        Problem problem = with_keys(op, skewed_keys(size, size), size + 1, 2);
        problem.options["step"] = problem.options["lr"] = static_cast<double>(size);
        if (!backend.on_gpu()) problem.set_bound().options["padding_idx"] = size;
        solve_and_check(problem, context);
        if (size == 10) compiles = kernels_made(context);
        CHECK(kernels_made(context) == compiles);
      }
    }
  }
}

/// Asks about tensors that do not exist, at addresses far from each other.
std::int64_t workspace_for(std::string_view op, std::int64_t size, std::int64_t entries,
                           std::int64_t width, const Context& context) {
  Case form = {.op = std::string(op), .shape = {size, width}, .entries = entries};
  Call call = {op, cases_of(op).options};
  if (op == "unique") {
    form.shape = {size};
    form.dtypes["keys"] = DType::i32;
    call.options = {{"key_bound", entries}, {"sorted", true}};
  }
  std::uintptr_t address = 0;
  for (const Operand& operand : operands_of(form)) {
    address += std::uintptr_t{1} << 52;
    call.tensors[operand.name] = Tensor(reinterpret_cast<void*>(address), operand.dtype,
                                        operand.shape, {}, current_device());
  }
  return static_cast<std::int64_t>(workspace_bytes_of(call, {.context = &context}));
}

TEST_CASE("the workspace follows the number of keys, at 64 bytes each at most", "[keyed]") {
  constexpr std::int64_t kFixedBytes = 4100000;
  FOR_EACH_JIT_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    for (const int threads : {1, 64}) {
      const Context context = backend.context(Specialize::never, threads);
      for (const std::int64_t width : {1, 128, 257, 5000}) {
        std::int64_t for_fewer = 0;
        for (const std::int64_t size : {1, 129, 1000, 8193, 131073, 262144, 530000, 1500000}) {
          CAPTURE(threads, width, size);
          for (const std::int64_t entries : Integers{10, 3 * size, 524288}) {
            CAPTURE(entries);
            CHECK(workspace_for(op, size, entries, width, context) <= (64 * size) + kFixedBytes);
          }
          const std::int64_t bytes = workspace_for(op, size, 100000000, width, context);
          CHECK(bytes <= (64 * size) + kFixedBytes);
          CHECK(bytes == workspace_for(op, size, 10000000000, width, context));
          CHECK(bytes >= for_fewer);
          for_fewer = bytes;
        }
      }
    }
  }
}

TEST_CASE("a workspace of the size asked for serves fewer keys, whatever it holds", "[keyed]") {
  FOR_EACH_JIT_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    for (const std::int64_t width : {1, 70}) {
      const auto problem_of = [&](std::int64_t size) {
        Problem problem = with_keys(op, skewed_keys(size, 900), 900, width);
        problem.options["sorted"] = width == 1;
        return problem;
      };
      const Operands largest(problem_of(600));
      const Workspace workspace(workspace_bytes_of(largest.call(), {.context = &context}),
                                Edge::end, true);
      for (const std::int64_t size : {600, 299, 1, 0}) {
        const Operands operands(problem_of(size));
        run_and_wait(operands.call(), {.context = &context, .workspace = workspace.bytes()});
        check_results(problem_of(size), operands);
      }
      CHECK(workspace.surroundings_intact());
      const Results before = largest.results();
      const Exec cramped = {.context = &context, .workspace = workspace.bytes().subspan(1)};
      CHECK(contains(error_of([&] { run(largest.call(), cramped); }), "workspace: expected"));
      REQUIRE_NO_DIFFERENCE(compare_bits(largest.results(), before));
    }
  }
}

TEST_CASE("threads that share keys and rows keep within the workspace", "[keyed]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) for (const bool bounded : {false, true}) {
    const Context context = backend.context(Specialize::never, 3);
    Problem problem = with_keys("dedup_sum", skewed_keys(400000, 1100000), 1100000);
    if (bounded) problem.set_bound();
    const Operands operands(problem, Placement{Order::scattered});
    const Workspace workspace(workspace_bytes_of(operands.call(), {.context = &context}), Edge::end,
                              true);
    run(operands.call(), {.context = &context, .workspace = workspace.bytes()});
    CHECK(workspace.surroundings_intact());
    REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), solve(problem, backend.context())));
  }
}

/// With every integer option that the op has.
Problem problem_to_prepare(std::string_view op, std::int64_t size, std::int64_t entries,
                           std::int64_t width = 12) {
  Problem problem = with_keys(op, skewed_keys(size, entries), entries, width);
  problem.set_bound().options["padding_idx"] = entries / 3;
  problem.options["step"] = static_cast<double>(entries);
  return problem;
}

TEST_CASE("a prepared call takes other keys, tables, strides and options", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    const Problem problem = problem_to_prepare(op, 200, 30);
    const Operands operands(problem);
    const Results before = operands.results();
    const PreparedOp prepared(operands.call(), {.context = &context});
    REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), before));
    const Stats stats = context.stats();
    prepared();
    check_results(problem, operands);
    for (const std::int64_t size : {0, 1, 500}) {
      const Problem other = problem_to_prepare(op, size, 7 + size);
      for (const Order order : {Order::dense, Order::scattered}) {
        const Operands others(other, {order});
        prepared(others.call());
        check_results(other, others);
      }
    }
    CHECK(context.stats().hits + context.stats().misses == stats.hits + stats.misses);
    if (backend.compiles()) CHECK(context.stats().interpreted_calls == 0);

    const auto refusal_of = [&](const Problem& other) {
      const Operands others(other);
      const Results untouched = others.results();
      const std::string message = error_of([&] { prepared(others.call()); });
      REQUIRE_NO_DIFFERENCE(compare_bits(others.results(), untouched));
      return message;
    };
    Problem changed = problem;
    changed.set_options({});
    CHECK(contains(refusal_of(changed), "expected it set, as prepared, got it left out"));
    changed = problem;
    CHECK(contains(refusal_of(changed.retype(changed.keys_name(), DType::i32)),
                   "expected dtype i64, as prep"));
    changed = problem;
    changed.options["sorted"] = true;
    if (op == "unique") {
      CHECK(contains(refusal_of(changed), "sorted: expected it left out, as prepared"));
    } else {
      CHECK(contains(refusal_of(problem_to_prepare(op, 9, 9, 13)), "expected rows of 12 elements"));
    }
    if (is_optimizer(op)) {
      CHECK(contains(refusal_of(changed.retype("lr", DType::f32)), "lr: expected no tensor"));
    }
  }
}

TEST_CASE("a prepared call with keys and a workspace allocates nothing", "[keyed]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_jit_backends())) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    Problem problem = problem_to_prepare(op, 400, 30);
    problem.options["sorted"] = !backend.on_gpu();
    const Operands operands(problem);
    const Workspace workspace(workspace_bytes_of(operands.call(), {.context = &context}), Edge::end,
                              true);
    const Exec exec = {.context = &context, .workspace = workspace.bytes()};
    const PreparedOp prepared(operands.call(), exec);
    prepared();
    CHECK(allocations_outside_driver([&] { prepared(); }) == 0);
    operands.load(problem);
    CHECK(allocations_outside_driver([&] { prepared(operands.call()); }) == 0);
    check_results(problem, operands);
  }
}

TEST_CASE("threads may share a prepared call with keys", "[keyed]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Context context = backend.context();
    const Operands example(problem_to_prepare("sparse_adam", 1, 1));
    const PreparedOp prepared(example.call(), {.context = &context});
    CHECK(failures_among_threads([&](int index) {
            const Problem problem = problem_to_prepare("sparse_adam", 2000 + index, 100);
            const Operands operands(problem);
            prepared(operands.call());
            return compare_with_formula(problem, operands.results()).empty();
          }) == 0);
  }
}

#if defined(__x86_64__)
TEST_CASE("a call with keys gives the same bits in any mode and restores it", "[keyed]") {
  // Flushing to zero, rounding towards zero, and trapping.
  constexpr std::array kModes = {0x9fc0U, 0x7f80U, 0x1900U};
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_OP_IN(op, kSummingOps) {
    // Enough for threads to share. One column is subnormal, and the square of another overflows.
    const bool is_slow = backend.emulated || !backend.compiles();
    Problem problem = with_keys(op, skewed_keys(is_slow ? 300 : 2100, 200), 200, is_slow ? 3 : 129);
    problem.set(rows_name(op), {0.1, 1e-42, 1e30}).options["step"] = 3;
    const Results expected = solve(problem, backend.context());
    const Context context = backend.context({.cache_capacity = 0, .num_threads = 3});
    for (const unsigned mode : kModes) {
      const Operands operands(problem);
      Call refused = operands.call();
      refused.options["key_bound"] = 1;
      unsigned after = 0;
      {
        const ScopedMxcsr scope(mode);
        if (op == "dedup_sum") {
          error_of([&] { run(refused, {.context = &context}); }, ErrorCode::invalid_data);
        }
        run(operands.call(), {.context = &context});
        after = read_mxcsr() & kMxcsrControlBits;
      }
      CHECK(after == mode);
      REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), expected));
    }
  }
}
#endif

}  // namespace
}  // namespace rowjit::test
