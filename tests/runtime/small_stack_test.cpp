// Formulas at the limits of docs/own_ops.md, from their building to their run, on a stack of 64 KB.
#include <pthread.h>

#include <cmath>
#include <fstream>
#include <future>

#include "runtime/kernels/listing.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/own_op.hpp"
#include "tests/support/process_state.hpp"

namespace rowjit::test {
namespace {

/// Gives its result, or throws what it throws. An overflow ends the process.
template <class Work>
auto on_small_stack(Work work) {
  using Packaged = std::packaged_task<decltype(work())()>;
  Packaged task(work);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  // A quarter is left for a host's frames and a signal's. On arm64 no thread has so little.
  pthread_attr_setstacksize(&attributes, std::max<long>(48 << 10, PTHREAD_STACK_MIN));
  pthread_attr_setguardsize(&attributes, 1 << 20);  // So that no frame can step over it.
  const auto body = [](void* erased) -> void* {
    return (*static_cast<Packaged*>(erased))(), nullptr;
  };
  pthread_t thread;
  REQUIRE(pthread_create(&thread, &attributes, body, &task) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  return task.get_future().get();
}

/// A formula that grows with `steps`.
struct Growing {
  const char* name;
  Value (*formula)(Builder& op, const Value& x, int steps);
};

/// A maximum becomes several nodes in the compiler, so its chain is the deepest.
Value chain_from(Value y, int steps) {
  for (int i = 0; i < steps; ++i) y = i % 8 == 7 ? y * 1.01 : maximum(y, -0.5);
  return y;
}

/// Each term is used on the way out and again on the way back, so all are alive at once.
Value crowd_from(const Value& x, int steps) {
  std::vector<Value> chains = {exp(x * 0.25), x * 0.5, x * 0.75, x * -0.5}, terms;
  for (int i = 0; i < steps; ++i) terms.push_back(chains[i % 4] += 0.001);
  Value y = chains[0] + chains[1] + chains[2] + chains[3];
  for (; terms.size() >= 2; terms.resize(terms.size() - 2, 0))
    y = fma(terms.back(), terms[terms.size() - 2], y);
  return y;
}

std::vector<Growing> growing_formulas() {
  using V = const Value&;
  return {
      {"nested powers",
       [](Builder&, V x, int steps) {
         Value y = abs(x);
         for (int i = 0; i < steps; ++i) y = pow(y, 0.9);
         return y;
       }},
      {"elements", [](Builder&, V x, int steps) { return chain_from(x, steps); }},
      {"row values", [](Builder&, V x, int steps) { return x * chain_from(mean(x), steps); }},
      {"column values",
       [](Builder& op, V x, int steps) {
         return x * chain_from(op.input("w", Per::column), steps);
       }},
      {"call values",
       [](Builder& op, V x, int steps) { return x * chain_from(op.input("c", Per::call), steps); }},
      {"options",
       [](Builder& op, V x, int steps) { return x * chain_from(op.option("k", 2), steps); }},
      {"a total",
       [](Builder&, V x, int steps) { return x * chain_from(sum_across_rows(max(x)), steps); }},
      {"column sums",
       [](Builder&, V x, int steps) { return x * chain_from(sum_across_rows(x * x), steps); }},
      {"moments",
       [](Builder&, V x, int steps) {
         Value y = x;
         for (int i = 0; i < steps; ++i) y = chain_from(moments(y, 0.5).normalized, 5);
         return y;
       }},
      {"live elements", [](Builder&, V x, int steps) { return crowd_from(x, steps); }},
      {"live row values", [](Builder&, V x, int steps) { return x * crowd_from(max(x), steps); }},
  };
}

/// The largest that the limits allow, or the largest such gradient.
Program largest(const Growing& growing, bool derived) {
  std::optional<Program> found;
  for (int steps = 0, more = 512; more > 0; more /= 2) {
    try {
      Builder op("f", {.one_axis = true});
      op.output("y", growing.formula(op, op.input("x"), steps + more));
      found = derived ? grad(op.build(), {.wrt = {"x"}}) : op.build();
      steps += more;
    } catch (const Error& error) {
      if (!contains(error.what(), "more than")) throw;
    }
  }
  return Program::parse(found.value().text());
}

/// Gives its output. In a transposed matrix the rows are side by side in memory.
Values output_of(const Program& program, const Matrix& matrix, const Context& context,
                 bool transposed) {
  const Named inputs = with_random_inputs(program, matrix);
  std::map<std::string, Array> arrays;
  ProgramArgs args = {program};
  for (const ir::Operand& operand : operands_of(program)) {
    const Dims strides =
        transposed && operand.axes == ir::kPerElement ? Dims{1, matrix.rows} : Dims();
    const Array& array =
        arrays.try_emplace(operand.name, matrix.dtype, matrix.shape(operand.axes), strides)
            .first->second;
    if (!operand.output) write(array.tensor(), inputs.at(operand.name));
    args.tensors[operand.name] = array.tensor();
  }
  rowjit::run(args, {.context = &context});
  return read(args.tensors[operands_of(program).back().name]);
}

TEST_CASE("the largest formulas compile and run on a small stack", "[stack]") {
  const Executor on_the_caller = [](int count, Task task) {
    for (int index = 0; index < count; ++index) task(index);
  };
  const std::vector<Backend> backends = native_jit_backends();
  const TemporaryFolder folder;
  for (const Growing& growing : growing_formulas()) {
    for (const bool derived : {false, true}) {
      CAPTURE(growing.name, derived);
      const Program program = on_small_stack([&] { return largest(growing, derived); });
      std::ofstream(folder / "f.rjir") << program.text();
      on_small_stack([&] {
        const std::string op = "@" + folder / "f.rjir";
        runtime::compile_listing(op + " cols=3", {Isa::avx2});
        for (const char* const rest : {" cols=3", " cols=100000", " cols=300 layout=strided"})
          runtime::compile_listing(op + rest, {.arch = 90});
      });
      // Verification runs the interpreter there too, and throws if a kernel differs from it.
      for (const Backend& backend : backends) {
        CAPTURE(backend.name());
        const Context context = backend.context({.verify = true});
        const Context splitting = backend.context({.num_threads = 2, .executor = on_the_caller});
        const auto output = [&](std::int64_t rows, std::int64_t cols, const Context& on,
                                bool transposed = false) {
          return on_small_stack(
              [&] { return output_of(program, {rows, cols, DType::f32}, on, transposed); });
        };
        // The narrow, strided, medium and long strategies.
        CHECK(output(70, 24, context) == output(70, 24, context, true));
        CHECK(std::isfinite(output(9, 300, context).back()));
        CHECK(std::isfinite(output(1, 270'000, splitting).back()));
        CHECK(context.stats().interpreted_calls + splitting.stats().interpreted_calls == 0);
      }
    }
  }
}

TEST_CASE("NVRTC compiles for a caller with a small stack", "[stack]") {
  if (!nvrtc_available()) return;
  const runtime::Listing listing = on_small_stack([] {
    return runtime::compile_listing("softmax cols=3", {.arch = 90}, runtime::ListingDepth::kBinary);
  });
  CHECK_FALSE(listing.cubin.empty());
}

}  // namespace
}  // namespace rowjit::test
