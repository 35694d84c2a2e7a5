// What every op has in common: in each variant that cases/ops/ lists for it, each strategy, layout
// and dtype gives the same right result, and it keeps the runtime's promises.
#include <algorithm>
#include <thread>
#include <utility>

#include "tests/support/allocations.hpp"
#include "tests/support/far_apart.hpp"
#include "tests/support/process_state.hpp"
#include "tests/support/sanitizer.hpp"
#include "tests/support/workspace.hpp"

namespace rowjit::test {
namespace {

using enum DType;
using enum Order;
using ir::Reduces;

struct Form {
  std::string name;
  Case usual;
  std::vector<GpuRows> on_gpu;
  std::int64_t turn;

  [[nodiscard]] Reduces reduces() const { return table_of(usual.op).reduces; }

  [[nodiscard]] Problem make(const Dims& shape, DType dtype = f32, int axis = -1) const {
    Case form = usual;
    form.shape = shape;
    form.dtype = dtype;
    form.data = Data::varied;
    form.options["axis"] = axis;
    Problem problem(form);
    problem.spoil();
    return problem;
  }
};

std::vector<Form> all_forms() {
  std::vector<Form> forms;
  for (const OpCases& op : all_op_cases()) {
    for (const auto& [words, on_gpu] : op.variants) {
      const std::string name =
          std::string(op.name) + (words.empty() ? "" : " ") + std::string(words);
      forms.push_back({name, parse_case(name), on_gpu, std::ssize(forms)});
    }
  }
  return forms;
}

/// Without the ops that rank, order or group keys, and the plain ops without options. Other files
/// have longer sweeps for those. On a GPU, the forms that have a kernel for short rows of f32.
std::vector<Form> fused_forms(const Backend& backend = {}) {
  std::vector<Form> forms = all_forms();
  std::erase_if(forms, [&](const Form& form) {
    return form.reduces() == Reduces::kToRanks || form.reduces() == Reduces::kInOrder ||
           form.reduces() == Reduces::kByKey || std::ranges::count(kPlainOps, form.name) > 0 ||
           (backend.on_gpu() && (form.on_gpu.empty() || form.on_gpu[0].cols != 7));
  });
  return forms;
}

#define FOR_EACH_FORM_IN(list) \
  for (const Form& form : (list)) DYNAMIC_SECTION(form.name)

TEST_CASE("every op is right in each strategy and layout of the CPU", "[ops][variants]") {
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_FORM_IN(backend.emulated ? fused_forms() : all_forms()) {
    const std::int64_t lanes = backend.lanes();
    std::size_t turn = form.turn;
    // Narrow up to 16 vectors; then a group is 4 of them, a block 64, and 8 blocks a plain sum.
    for (const std::int64_t vectors : {0, 1, 2, 4, 7, 16, 20, 64, 512}) {
      if (vectors > 2 && vectors != 20 && (backend.emulated || !backend.compiles())) continue;
      for (std::int64_t cols = (vectors * lanes) - 1; cols <= (vectors * lanes) + 1; ++cols) {
        const std::int64_t rows = vectors <= 16 ? 67 : (vectors < 512 ? lanes + 3 : 5);
        const DType dtype = kNarrowDTypes[(turn++ + vectors) % kNarrowDTypes.size()];
        const std::int64_t place = cols + form.turn;
        if ((backend.emulated && !in_sample(place, 3)) || short_run_skips(place, 3)) continue;
        solve_every_way(form.make({rows, vectors == 0 ? cols + 2 : cols}, dtype), backend);
      }
    }
    solve_every_way(form.make({19, 45}, f64), backend);
    if (backend.emulated || !backend.compiles()) continue;
    for (const std::int64_t cols : {3, 7, 129, 600, 9001})
      solve_every_way(form.make({cols < 1000 ? 67 : 5, cols}, f64), backend);
  }
}

TEST_CASE("each variant is right in its share of every strategy of a GPU", "[ops][variants]") {
  ON_THE_GPU(backend) FOR_EACH_FORM_IN(all_forms()) {
    const Context context = backend.context();
    for (const auto& [cols, dtype, order] : form.on_gpu) {
      const std::int64_t few = cols > 20000 ? 4 : 9;
      const std::int64_t rows = cols <= 200 ? 264 : (cols <= 1100 ? 40 : few);
      const Problem problem = form.make({rows, cols}, dtype);
      const Results results = solve_and_check(problem, context, {order});
      check_same_bits(problem, results, context, Placement{order}.misaligned().overwriting());
      // The same class of lengths, with the other alignment.
      if (cols > 20000) continue;
      solve_and_check(form.make({rows - 1, cols % 8 == 0 ? cols - 1 : (cols + 7) / 8 * 8}, dtype),
                      context, {.order = order, .in_place = 2});
    }
  }
}

TEST_CASE("a GPU reads the rows of a fused norm or a loss once", "[ops][variants]") {
  ON_THE_STAND_IN(backend) FOR_EACH_FORM_IN(fused_forms()) {
    const Context context = backend.context();
    for (const auto& [cols, dtype, order] : form.on_gpu) {
      if (order != dense || cols < 1000 || cols > 65536 || form.usual.op == "softmax") continue;
      const Problem problem = form.make({4, (cols + 7) / 8 * 8}, dtype);
      INFO(problem.describe());
      const Operands operands(problem);
      const std::uint64_t bytes = problem.data().values.size() * size_of(dtype);
      const void* const data = operands[problem.data().name].data();
      stand_in_control()->watch_traffic(reinterpret_cast<std::uint64_t>(data), bytes);
      run_and_wait(operands.call(), {.context = &context});
      stand_in::Traffic traffic;
      stand_in_control()->get_traffic(&traffic);
      CHECK(traffic.load_bytes > 0);
      CHECK(traffic.load_bytes <= bytes + bytes / 100);
    }
  }
}

TEST_CASE("fused ops stay inside their buffers at every short length", "[ops][variants]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_FORM_IN(fused_forms()) {
    const Context context = backend.context();
    for (std::int64_t cols = 1; cols <= 67; ++cols) {
      if (short_run_skips(cols + form.turn, 4)) continue;
      const std::int64_t length = cols <= 65 ? cols : (cols == 66 ? 320 : 769);
      const Problem problem =
          form.make({backend.lanes() + 1, length}, kNarrowDTypes[cols % kNarrowDTypes.size()]);
      check_same_bits(problem, solve_and_check(problem, context), context,
                      {.order = gapped, .edge = Edge::start});
    }
  }
}

TEST_CASE("a row of a fused op gets the same bits whatever its neighbours", "[ops][variants]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_FORM_IN(fused_forms(backend)) {
    const Context context = backend.context();
    for (const std::int64_t cols : {7, 50, 700}) {
      if (cols > 7 && (backend.on_gpu() || backend.emulated)) continue;
      Problem problem = form.make({cols < 700 ? 133 : 20, cols});
      // A mean is over the whole batch.
      if (has_option(problem.table(), "reduction") && !problem.options.contains("reduction")) {
        if (backend.on_gpu()) continue;
        problem.set_option("reduction", "sum");
      }
      const Results whole = solve_and_check(problem, context);
      for (const std::int64_t count : {1, 2, 3, 16}) check_slice(problem, whole, context, 3, count);
    }
  }
}

TEST_CASE("threads do not change the bits of a fused op", "[ops][variants]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_FORM_IN(fused_forms()) {
    if (short_run_skips(form.turn / 2, 2)) continue;
    // The instruction sets take turns.
    const bool narrow = (backend.isa == Isa::avx2) == (form.turn % 2 == 0);
    const Problem shared = narrow ? form.make({20201, 13}) : form.make({347, 769}, bf16);
    const Results results = solve_and_check(shared, backend.context());
    check_same_bits(shared, results, backend.context(Specialize::always, 3),
                    {.order = narrow ? transposed : dense, .in_place = 1});
    if (!narrow || form.reduces() == Reduces::kByGroup) continue;

    const Problem split = form.make({1, 262144 + 4099}, f16);
    const Context logging =
        backend.context({.specialize = Specialize::never, .num_threads = 4, .verbose = 1});
    Results pieces;
    const std::string log =
        standard_error_of([&] { pieces = solve_and_check(split, logging, {.in_place = 1}); });
    CHECK(contains(log, "split"));
    check_same_bits(split, pieces, backend.context());
  }
}

TEST_CASE("every op with an axis takes any axis of any rank", "[ops][variants]") {
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_FORM_IN(backend.emulated ? fused_forms() : all_forms()) {
    if (!has_option(table_of(form.usual.op), "axis")) continue;
    solve_every_way(form.make({37}), backend);
    solve_every_way(form.make({3, 5, 19}, bf16, 0), backend);
    solve_every_way(form.make({3, 21, 2, 17}, f32, -3), backend);
    solve_every_way(form.make({2, 1, 2, 3, 2, 1, 3, 2}, f16, 3), backend);
  }
}

TEST_CASE("each operand of a fused op has a dtype and strides of its own", "[ops][variants]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_FORM_IN(fused_forms()) {
    const Context context = backend.context();
    for (const auto& [rows, cols] : {std::pair{19, 21}, {5, 300}}) {
      const Problem problem = form.make({rows, cols}, bf16);
      const Results results = solve_and_check(problem, context);
      for (const Operand& operand : problem.operands) {
        INFO("the odd one is " << operand.name);
        const bool is_full = operand.span == Span::element;
        if (operand.span != Span::call) {
          const Dims across = cols == 21 ? Dims{1, rows} : Dims{-cols - 1, 1};
          Placement placement;
          placement.strides[operand.name] =
              is_full ? across : (operand.shape.size() == 2 ? Dims{-3, 1} : -3);
          check_same_bits(problem, results, context, placement);
        }
        Problem other = problem;
        if (operand.dtype == bf16 && (is_full || !operand.is_output)) {
          const bool follows = &operand == &problem.data() && problem.has("weight");
          other.retype(operand.name, cols == 21 || !is_full || follows ? f32 : f16);
          for (const char* name : {"weight", "bias"}) {
            if (follows && other.has(name)) other.retype(name, f32);
          }
        } else if (!operand.is_output && is_integer(operand.dtype)) {
          other.retype(operand.name, operand.dtype == i32 ? i64 : i32);
        } else {
          continue;
        }
        solve_and_check(other, context, {.in_place = 1});
      }
    }
  }
}

TEST_CASE("each output of every op may be asked for alone", "[ops][variants]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_FORM_IN(all_forms()) {
    for (const auto& [rows, cols] : {std::pair{67, 21}, {5, 300}}) {
      const Problem problem = form.make({rows, cols}, f16);
      const Results results = solve_and_check(problem, backend.context());
      for (const auto& wanted : results)
        check_same_bits(Problem(problem).drop_outputs_but(wanted.first), results,
                        backend.context());
    }
  }
}

TEST_CASE("fused ops take tensors without elements, and null pointers for them",
          "[ops][variants]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_FORM_IN(fused_forms(backend)) {
    for (const Dims& shape : {Dims{0, 7}, Dims{2, 0}, Dims{0, 0}})
      check_with_null_pointers(form.make(shape), backend.context());
  }
}

TEST_CASE("fused ops reach rows that lie beyond 32 bits", "[ops][variants]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_backends())) FOR_EACH_FORM_IN(fused_forms(backend)) {
    for (const std::int64_t cols : {7, backend.on_gpu() ? 8 : 300})
      check_far_apart(form.make({3, cols}), backend.context(), Dims{kFar, 1});
  }
}

TEST_CASE("a prepared call of any op with a workspace neither allocates nor compiles",
          "[ops][variants]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_FORM_IN(all_forms()) {
    const Context context = backend.context();
    const Problem problem = form.make({70, 300});
    const Problem fewer = form.make({9, 300});
    for (const Order order : {dense, transposed, scattered}) {
      const Operands first(problem, {order});
      const Workspace workspace(workspace_bytes_of(first.call(), {.context = &context}));
      const PreparedOp prepared(first.call(),
                                {.context = &context, .workspace = workspace.bytes()});
      CHECK(first.unwritten());
      const Operands second(fewer, {.order = order, .in_place = 1});
      const std::uint64_t compiles = kernels_made(context);
      std::uint64_t allocations = 0;
      std::string failure;
      // A new thread has no scratch memory left from earlier calls.
      std::thread([&] {
        const std::uint64_t before = allocation_count();
        try {
          prepared();
          prepared(second.call());
        } catch (const Error& error) {
          failure = error.what();
        }
        allocations = allocation_count() - before;
      }).join();
      INFO(name_of(order));
      REQUIRE_NO_DIFFERENCE(failure);
      CHECK(allocations == 0);
      CHECK(kernels_made(context) == compiles);
      CHECK(workspace.surroundings_intact());
      check_results(problem, first);
      check_results(fewer, second);
    }
  }
}

TEST_CASE("a prepared call follows an option to and from its default", "[ops][variants]") {
  const Options unusual = {{"weight_offset", 1}, {"scale", 0.25}, {"label_smoothing", 0.1}};
  const Options other = {{"weight_offset", -2}, {"scale", 3}, {"label_smoothing", 0.5}};
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Context context = backend.context();
    for (const char* op : {"rms_norm", "add_rms_norm_backward", "softmax", "log_softmax_backward",
                           "cross_entropy", "cross_entropy_backward"}) {
      for (const Options& at_first : {Options(), unusual}) {
        Problem problem = with_all_inputs(op, {19, 45}, f32, at_first);
        const PreparedOp prepared(Operands(problem).call(), {.context = &context});
        std::vector<std::uint64_t> compiles;
        for (const Options& options : {unusual, Options(), other, Options()}) {
          const Operands operands(problem.set_options(options));
          prepared(operands.call());
          check_results(problem, operands);
          compiles.push_back(kernels_made(context));
        }
        CHECK(compiles[3] == compiles[1]);
      }
    }
  }
}

TEST_CASE("every op refuses a wrong shape, dtype or overlap by name", "[ops][variants]") {
  FOR_EACH_FORM_IN(all_forms()) {
    if (form.reduces() == Reduces::kByKey) continue;  // keyed/errors_test.cpp has those.
    const Problem problem = form.make({3, 5}, f16);
    for (const Operand& operand : problem.operands) {
      const std::string name(operand.name);
      INFO("the bad one is " << name);
      Problem spoiled = problem;
      if (!operand.is_output) spoiled.set(name, {1});
      const DType wrong =
          has_option(problem.table(), name) ? boolean : (is_float(operand.dtype) ? i32 : f32);
      Problem retyped = spoiled;
      retyped.at(name).dtype = wrong;
      check_refused(retyped.reshape(name, operand.shape), {name, std::string(name_of(wrong))});
      if (&operand == &problem.data()) continue;
      Dims shape = operand.shape.size() == 0 ? Dims{2} : operand.shape;
      ++shape[0];
      check_refused(spoiled.reshape(name, shape), {name, to_string(shape)});
    }

    const Operands operands(problem);
    for (const auto& [name, tensor] : operands.call().tensors) {
      if (!problem.at(name).is_output) continue;
      INFO("the output is " << name);
      // The output starts within the data, one element along.
      std::vector<std::int64_t> memory(16);
      Call call = operands.call();
      call.tensors[problem.data().name] = Tensor(memory.data(), f16, {3, 5});
      call.tensors[name] =
          Tensor(reinterpret_cast<std::byte*>(memory.data()) + size_of(tensor.dtype()),
                 tensor.dtype(), tensor.shape());
      const std::string message = error_of([&] { run(call, {}); });
      CAPTURE(message);
      CHECK(contains(message, name));
      CHECK(operands.unwritten());
    }
    check_refused(Problem(problem).drop_outputs_but(""), {});
  }
}

}  // namespace
}  // namespace rowjit::test
