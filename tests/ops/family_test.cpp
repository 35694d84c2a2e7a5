// What the fused norms, masked softmax and the loss have in common: each strategy, layout and dtype
// gives the same right result, and they keep the runtime's promises.
#include <sys/mman.h>

#include <thread>
#include <utility>

#include "runtime/cuda/tooling.hpp"
#include "tests/support/allocations.hpp"
#include "tests/support/family_check.hpp"
#include "tests/support/process_state.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

using enum DType;
using enum Order;

/// One kernel of a GPU.
struct GpuCase {
  std::int64_t cols;
  DType dtype;
  Order order = dense;
};

/// An op with some options. A GPU's kernels are dear, so the forms share out its strategies.
struct Form {
  const char* name;
  std::string_view op;
  FamilyOptions options;
  std::vector<GpuCase> gpu_cases;
  std::vector<std::string_view> dropped = {};

  [[nodiscard]] FamilyProblem make(const Dims& shape, DType dtype = f32, int axis = -1) const {
    FamilyOptions given = options;
    given.axis = axis;
    FamilyProblem problem(op, shape, dtype, given);
    for (const std::string_view operand : dropped) problem.drop({operand});
    if (!problem.is("_norm")) problem.spoil();
    return problem;
  }
};

// clang-format off
const std::vector<Form> kForms = {
    {"llama", "rms_norm", {.round_before_weight = true}, {{100, bf16}}},
    {"gemma", "rms_norm", {.weight_offset = 1}, {}},
    {"add layer", "add_layer_norm", {}, {{7, f32}, {2500, bf16}}},
    {"add layer back", "add_layer_norm_backward", {}, {{7, f32}, {601, f16}}},
    {"add rms", "add_rms_norm", {.weight_offset = 1, .round_before_weight = true}, {{12000, f16}}},
    {"add rms back", "add_rms_norm_backward", {.weight_offset = 1}, {{100, bf16}}},
    {"group", "group_norm", {.groups = 1}, {}},
    {"group back", "group_norm_backward", {.groups = 1}, {}},
    {"l2", "l2_normalize", {}, {{7, f32}, {50, f16, transposed}}},
    {"l2 back", "l2_normalize_backward", {}, {{7, f32}}},
    {"softmax", "softmax", {.scale = 0.3}, {{7, f32}, {200, f16}, {30, bf16, scattered}}},
    {"lengths", "softmax", {}, {{16000, f32}, {131080, bf16}, {1100, f16, transposed}},
     {"bias", "mask"}},
    {"log softmax", "log_softmax", {.scale = -1.5}, {{7, f32}, {40, f32, transposed}}},
    {"softmax back", "softmax_backward", {.scale = 0.3}, {{7, f32}, {9001, bf16}}},
    {"log softmax back", "log_softmax_backward", {.scale = 2}, {{7, f32}}},
    {"loss", "cross_entropy", {.label_smoothing = 0.1, .k = 3, .grad_scale = 1024},
     {{7, f32}, {1000, f16}, {21, f32, transposed}}},
    {"plain loss", "cross_entropy", {.k = 5}, {{7, f32}, {40001, bf16}, {131080, f32}}, {"weight"}},
    {"row losses", "cross_entropy", {.reduction = Reduction::none}, {{12000, bf16}}, {"grad"}},
    {"loss back", "cross_entropy_backward", {.label_smoothing = 0.2}, {{7, f32}}},
    {"row losses back", "cross_entropy_backward", {.reduction = Reduction::none},
     {{30, f16, scattered}}, {"weight"}},
    {"in top k", "in_top_k", {.k = 3}, {{7, f32}, {3000, bf16}}},
};
// clang-format on

/// On a GPU, the forms that have a kernel for short rows of f32 anyway.
std::vector<Form> forms_for(const Backend& backend) {
  std::vector<Form> forms = kForms;
  std::erase_if(forms, [&](const Form& form) {
    return backend.on_gpu() && (form.gpu_cases.empty() || form.gpu_cases[0].cols != 7);
  });
  return forms;
}

/// For an element of `kForms`.
std::int64_t place_of(const Form& form) { return &form - kForms.data(); }

#define FOR_EACH_FORM_IN(list) \
  for (const Form& form : (list)) DYNAMIC_SECTION(form.name)

TEST_CASE("fused ops are right in each strategy and layout of the CPU", "[family]") {
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_FORM_IN(kForms) {
    const std::int64_t lanes = backend.lanes();
    std::size_t turn = form.op.size();
    // Narrow up to 16 vectors; then a group is 4 of them, a block 64, and 8 blocks a plain sum.
    for (const std::int64_t vectors : {0, 1, 2, 4, 7, 16, 20, 64, 512}) {
      if (vectors > 2 && vectors != 20 && (backend.emulated || !backend.compiles())) continue;
      for (std::int64_t cols = (vectors * lanes) - 1; cols <= (vectors * lanes) + 1; ++cols) {
        const std::int64_t rows = vectors <= 16 ? 67 : (vectors < 512 ? lanes + 3 : 5);
        const DType dtype = kNarrowDTypes[(turn++ + vectors) % kNarrowDTypes.size()];
        const std::int64_t place = cols + place_of(form);
        if ((backend.emulated && !in_sample(place, 3)) || sanitizer_skips(place, 3)) continue;
        solve_every_way(form.make({rows, vectors == 0 ? cols + 2 : cols}, dtype), backend);
      }
    }
    if (!backend.compiles()) solve_every_way(form.make({9, 45}, f64), backend);
  }
}

TEST_CASE("fused ops are right in each strategy and layout of a GPU", "[family]") {
  ON_THE_GPU(backend) FOR_EACH_FORM_IN(kForms) {
    const Context context = backend.context();
    for (const auto& [cols, dtype, order] : form.gpu_cases) {
      const std::int64_t few = cols > 20000 ? 4 : 9;
      const std::int64_t rows = cols <= 200 ? 264 : (cols <= 1100 ? 40 : few);
      const FamilyProblem problem = form.make({rows, cols}, dtype);
      const FamilyResults results = solve_and_check(problem, context, {.order = order});
      check_same_bits(problem, results, context,
                      {.order = order, .in_place = 1, .edge = Edge::start, .shift = 1});
      // The same class of lengths, with the other alignment.
      if (cols > 20000) continue;
      solve_and_check(form.make({rows - 1, cols % 8 == 0 ? cols - 1 : (cols + 7) / 8 * 8}, dtype),
                      context, {.order = order, .in_place = 2});
    }
  }
}

TEST_CASE("a GPU reads the rows of a fused norm or a loss once", "[family]") {
  ON_THE_STAND_IN(backend) FOR_EACH_FORM_IN(kForms) {
    const Context context = backend.context();
    for (const auto& [cols, dtype, order] : form.gpu_cases) {
      if (order != dense || cols < 1000 || cols > 65536 || form.op.ends_with("softmax")) continue;
      const FamilyProblem problem = form.make({4, (cols + 7) / 8 * 8}, dtype);
      INFO(problem.describe());
      const FamilyOperands operands(problem);
      const std::uint64_t bytes = problem.data().values.size() * size_of(dtype);
      const void* const data = operands.call.tensors.at(problem.data().name).data();
      stand_in_control()->watch_traffic(reinterpret_cast<std::uint64_t>(data), bytes);
      run(operands.call, {.context = &context});
      check();
      stand_in::Traffic traffic;
      stand_in_control()->get_traffic(&traffic);
      CHECK(traffic.load_bytes > 0);
      CHECK(traffic.load_bytes <= bytes + bytes / 100);
    }
  }
}

TEST_CASE("fused ops stay inside their buffers at every short length", "[family]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_FORM_IN(kForms) {
    const Context context = backend.context();
    for (std::int64_t cols = 1; cols <= 67; ++cols) {
      if (sanitizer_skips(cols + place_of(form), 4)) continue;
      const std::int64_t length = cols <= 65 ? cols : (cols == 66 ? 320 : 769);
      const FamilyProblem problem =
          form.make({backend.lanes() + 1, length}, kNarrowDTypes[cols % kNarrowDTypes.size()]);
      check_same_bits(problem, solve_and_check(problem, context), context,
                      {.order = gapped, .edge = Edge::start});
    }
  }
}

TEST_CASE("a row of a fused op gets the same bits whatever its neighbours", "[family]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_FORM_IN(forms_for(backend)) {
    const Context context = backend.context();
    for (const std::int64_t cols : {7, 50, 700}) {
      if (cols > 7 && (backend.on_gpu() || backend.emulated)) continue;
      FamilyProblem problem = form.make({cols < 700 ? 133 : 20, cols});
      // A mean is over the whole batch.
      if (problem.options.reduction == Reduction::mean && !backend.on_gpu())
        problem.options.reduction = Reduction::sum;
      if (problem.is("entropy") && problem.options.reduction == Reduction::mean) continue;
      const FamilyResults whole = solve_and_check(problem, context);
      for (const std::int64_t count : {1, 2, 3, 16}) {
        for (const auto& [name, part] : solve(problem.slice(3, count), context)) {
          if (problem.at(name).span > Span::row) continue;
          INFO(problem.describe() << '\n' << count << " rows of " << name);
          const auto start = whole.at(name).begin() + (3 * std::ssize(part) / count);
          REQUIRE_NO_DIFFERENCE(compare_bits(part, Values(start, start + std::ssize(part))));
        }
      }
    }
  }
}

TEST_CASE("threads do not change the bits of a fused op", "[family]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_FORM_IN(kForms) {
    if (sanitizer_skips(place_of(form), 2)) continue;
    // The instruction sets take turns.
    const bool narrow = (backend.isa == Isa::avx2) == (std::string_view(form.name).size() % 2 == 0);
    const FamilyProblem shared = narrow ? form.make({20201, 13}) : form.make({347, 769}, bf16);
    const FamilyResults results = solve_and_check(shared, backend.context());
    check_same_bits(shared, results, backend.context(Specialize::always, 3),
                    {.order = narrow ? transposed : dense, .in_place = 1});
    if (!narrow || shared.is("group")) continue;

    const FamilyProblem split = form.make({1, 262144 + 4099}, f16);
    const Context logging =
        backend.context({.specialize = Specialize::never, .num_threads = 4, .verbose = 1});
    FamilyResults pieces;
    const std::string log =
        standard_error_of([&] { pieces = solve_and_check(split, logging, {.in_place = 1}); });
    CHECK(contains(log, "split"));
    check_same_bits(split, pieces, backend.context());
  }
}

TEST_CASE("fused ops take any axis of any rank", "[family]") {
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_FORM_IN(kForms) {
    if (form.options.groups) continue;
    solve_every_way(form.make({37}), backend);
    solve_every_way(form.make({3, 5, 19}, bf16, 0), backend);
    solve_every_way(form.make({3, 21, 2, 17}, f32, -3), backend);
    solve_every_way(form.make({2, 1, 2, 3, 2, 1, 3, 2}, f16, 3), backend);
  }
}

TEST_CASE("each operand of a fused op has a dtype, strides and alignment of its own", "[family]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_FORM_IN(kForms) {
    const Context context = backend.context();
    for (const auto& [rows, cols] : {std::pair{19, 21}, {5, 300}}) {
      const FamilyProblem problem = form.make({rows, cols}, bf16);
      const FamilyResults results = solve_and_check(problem, context);
      for (const FamilyOperand& operand : problem.operands) {
        INFO("the odd one is " << operand.name);
        const bool is_full = operand.span == Span::element;
        if (operand.span != Span::call) {
          const Dims across = cols == 21 ? Dims{1, rows} : Dims{-cols - 1, 1};
          const Dims strides = is_full ? across : operand.shape.size() == 2 ? Dims{-3, 1} : -3;
          check_same_bits(problem, results, context, {.strides = {{operand.name, strides}}});
        }
        FamilyProblem other = problem;
        if (operand.dtype == bf16 && (is_full || !operand.is_output)) {
          const bool follows = operand.name == problem.data().name && problem.has("weight");
          other.retype(operand.name, cols == 21 || !is_full || follows ? f32 : f16);
          for (const char* name : {"weight", "bias"}) {
            if (follows && other.has(name)) other.retype(name, f32);
          }
        } else if (!operand.is_output && (operand.dtype == i32 || operand.dtype == i64)) {
          other.retype(operand.name, operand.dtype == i32 ? i64 : i32);
        } else {
          continue;
        }
        solve_and_check(other, context, {.in_place = 1});
      }
    }
  }
}

TEST_CASE("each output of a fused op may be asked for alone", "[family]") {
  FOR_EACH_NATIVE_BACKEND(backend) FOR_EACH_FORM_IN(kForms) {
    for (const auto& [rows, cols] : {std::pair{67, 21}, {5, 300}}) {
      const FamilyProblem problem = form.make({rows, cols}, f16);
      const FamilyResults results = solve_and_check(problem, backend.context());
      for (const auto& wanted : results) {
        FamilyProblem alone = problem;
        std::erase_if(alone.operands, [&](const FamilyOperand& operand) {
          return operand.is_output && operand.name != wanted.first;
        });
        check_same_bits(alone, results, backend.context());
      }
    }
  }
}

TEST_CASE("fused ops take tensors without elements, and null pointers for them", "[family]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_FORM_IN(forms_for(backend)) {
    const Context context = backend.context();
    for (const Dims& shape : {Dims{0, 7}, Dims{2, 0}, Dims{0, 0}}) {
      const FamilyProblem problem = form.make(shape);
      INFO(problem.describe());
      FamilyOperands operands(problem);
      for (auto& [name, tensor] : operands.call.tensors) {
        if (element_count(tensor.shape()) == 0)
          tensor = Tensor(nullptr, tensor.dtype(), tensor.shape(), {}, tensor.device());
      }
      REQUIRE_NOTHROW(run(operands.call, {.context = &context}));
      REQUIRE_NO_DIFFERENCE(operands.damage(problem));
      REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
    }
  }
}

/// Memory that costs nothing until it is touched.
std::shared_ptr<void> reserve(std::size_t bytes) {
  if (is_gpu(current_device())) return runtime::gpu_allocate(current_device().index, bytes);
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(base != MAP_FAILED);
  return {base, [bytes](void* address) { munmap(address, bytes); }};
}

TEST_CASE("fused ops reach rows that lie beyond 32 bits", "[family]") {
  constexpr std::int64_t kFar = std::int64_t{1} << 31;
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_backends())) FOR_EACH_FORM_IN(forms_for(backend)) {
    constexpr std::int64_t kBytes = (8 * kFar) + 65536;
    if (backend.on_gpu() && !gpu_has_room(kBytes)) continue;
    const Context context = backend.context();
    const std::shared_ptr<void> memory = reserve(kBytes);
    for (const std::int64_t cols : {7, backend.on_gpu() ? 8 : 300}) {
      const FamilyProblem problem = form.make({3, cols});
      INFO(problem.describe());
      const FamilyOperands near(problem);
      // One row at a time, since a copy from a GPU would bring the gaps along.
      const auto copy = [&](const Tensor& from, const Tensor& to) {
        for (std::int64_t row = 0; row < 3; ++row) {
          const auto start = [&](const Tensor& tensor) {
            const std::int64_t offset = row * tensor.strides()[0] * size_of(tensor.dtype());
            return Tensor(static_cast<std::byte*>(tensor.data()) + offset, tensor.dtype(), {cols},
                          {}, tensor.device());
          };
          write_integers(start(to), read_integers(start(from)));
        }
      };
      FamilyCall far = near.call;
      auto* next = static_cast<std::byte*>(memory.get());
      for (auto& [name, tensor] : far.tensors) {
        if (problem.at(name).span != Span::element) continue;
        tensor = Tensor(next += 2048, tensor.dtype(), {3, cols}, {kFar, 1}, tensor.device());
        copy(near.call.tensors.at(name), tensor);
      }
      run(far, {.context = &context});
      for (const auto& [name, tensor] : far.tensors) {
        if (problem.at(name).span == Span::element) copy(tensor, near.call.tensors.at(name));
      }
      REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, near.results()));
    }
  }
}

TEST_CASE("a prepared fused op with a workspace neither allocates nor compiles", "[family]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) FOR_EACH_FORM_IN(kForms) {
    const Context context = backend.context();
    const FamilyProblem problem = form.make({70, 300});
    for (const Order order : {dense, transposed, scattered}) {
      INFO(problem.describe() << "\norder " << static_cast<int>(order));
      const FamilyOperands first(problem, {.order = order});
      const GuardedBuffer workspace(workspace_bytes_of(first.call, {.context = &context}),
                                    Edge::end, 1);
      const PreparedFamilyOp prepared =
          prepare_op(first.call, {.context = &context, .workspace = workspace.bytes()});
      CHECK(first.unwritten());
      const FamilyProblem fewer = problem.slice(5, 9);
      const FamilyOperands second(fewer, {.order = order, .in_place = 1});
      const std::uint64_t compiles = kernels_made(context);
      std::uint64_t allocations = 0;
      std::string failure;
      // A new thread has no scratch memory left from earlier calls.
      std::thread([&] {
        const std::uint64_t before = allocation_count();
        try {
          prepared(nullptr, {});
          prepared(&second.call, {});
        } catch (const Error& error) {
          failure = error.what();
        }
        allocations = allocation_count() - before;
      }).join();
      REQUIRE_NO_DIFFERENCE(failure);
      CHECK(allocations == 0);
      CHECK(kernels_made(context) == compiles);
      CHECK(workspace.surroundings_intact());
      REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, first.results()));
      REQUIRE_NO_DIFFERENCE(compare_with_formula(fewer, second.results()));
    }
  }
}

TEST_CASE("a prepared call follows an option to and from its default", "[family]") {
  const FamilyOptions unusual = {.weight_offset = 1, .scale = 0.25, .label_smoothing = 0.1};
  const FamilyOptions other = {.weight_offset = -2, .scale = 3, .label_smoothing = 0.5};
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Context context = backend.context();
    for (const char* op : {"rms_norm", "add_rms_norm_backward", "softmax", "log_softmax_backward",
                           "cross_entropy", "cross_entropy_backward"}) {
      for (const FamilyOptions& at_first : {FamilyOptions(), unusual}) {
        FamilyProblem problem(op, {19, 45}, f32, at_first);
        const PreparedFamilyOp prepared =
            prepare_op(FamilyOperands(problem).call, {.context = &context});
        std::vector<std::uint64_t> compiles;
        for (const FamilyOptions& options : {unusual, FamilyOptions(), other, FamilyOptions()}) {
          // The reference goes by the options, whichever op they are for.
          problem.options = options;
          if (!problem.is("rms")) problem.options.weight_offset = 0;
          INFO(problem.describe());
          const FamilyOperands operands(problem);
          prepared(&operands.call, {});
          REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
          compiles.push_back(kernels_made(context));
        }
        CHECK(compiles[3] == compiles[1]);
      }
    }
  }
}

TEST_CASE("a fused op refuses a wrong shape, dtype or overlap by name", "[family]") {
  FOR_EACH_FORM_IN(kForms) {
    const FamilyProblem problem = form.make({3, 5}, f16);
    const Backend backend;
    for (const FamilyOperand& operand : problem.operands) {
      const std::string name(operand.name);
      INFO("the bad one is " << name);
      const bool is_float = operand.dtype <= f64;
      FamilyProblem spoiled = problem;
      if (!operand.is_output) spoiled.set(name, {1});
      const DType wrong = name == "grad_scale" ? boolean : is_float ? i32 : f32;
      check_refused(FamilyProblem(spoiled).retype(name, wrong), backend,
                    {name, std::string(name_of(wrong))});
      if (name == problem.data().name) continue;
      Dims shape = operand.shape.size() == 0 ? Dims{2} : operand.shape;
      ++shape[0];
      check_refused(spoiled.reshape(name, shape), backend, {name, to_string(shape)});
    }

    const FamilyOperands operands(problem);
    for (const auto& [name, tensor] : operands.call.tensors) {
      if (!problem.at(name).is_output) continue;
      INFO("the output is " << name);
      // The output starts within the data, one element along.
      std::vector<std::int64_t> memory(16);
      FamilyCall call = operands.call;
      call.tensors[problem.data().name] = Tensor(memory.data(), f16, {3, 5});
      call.tensors[name] =
          Tensor(reinterpret_cast<std::byte*>(memory.data()) + size_of(tensor.dtype()),
                 tensor.dtype(), tensor.shape());
      const std::string message = error_of([&] { run(call, {}); });
      CAPTURE(message);
      CHECK(contains(message, name));
      CHECK(operands.unwritten());
    }
    FamilyProblem idle = problem;
    std::erase_if(idle.operands, [](const FamilyOperand& operand) { return operand.is_output; });
    check_refused(idle, backend, {});
  }
}

}  // namespace
}  // namespace rowjit::test
