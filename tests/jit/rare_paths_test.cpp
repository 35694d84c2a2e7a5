// Streamed stores and split rows are chosen only for tensors too large to emulate. Here they are
// forced on small ones, and must give the bits of the ordinary path.
#include "base/float_mode.hpp"
#include "runtime/call/by_name.hpp"
#include "runtime/cpu/backend.hpp"
#include "runtime/cpu/sweeps/direct_call.hpp"
#include "runtime/kernels/run.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/cases.hpp"

namespace rowjit::test {
namespace {

/// A norm whose output is `shift` bytes past a page.
class Norm {
  static runtime::Call call_on(const Tensor& x, const Tensor& y) {
    runtime::Call call = runtime::usual_call(ir::kLayerNorm);
    set_tensor(call, "x", x);
    set_tensor(call, "y", y);
    return call;
  }

 public:
  Norm(const Context& context, DType dtype, std::int64_t rows, std::int64_t cols,
       std::int64_t shift = 0)
      : context_(context),
        x_(dtype, {rows, cols}),
        y_(dtype, {rows, cols}, {}, Edge::start, shift / size_of(dtype)),
        call_(call_on(x_.tensor(), y_.tensor())),
        checked_(check(call_)) {
    Random random(cols);
    Values values(rows * cols);
    // The first row starts far from its mean, and so is measured twice.
    for (std::int64_t i = 0; i < rows * cols; ++i)
      values[i] = random.uniform(-1, 1) + (i < 64 ? 9 : 0);
    write(x_.tensor(), values);
  }

  Values ordinary() {
    runtime::run(call_, {.context = &context_});
    return read(y_.tensor());
  }

  Values streamed(bool exact, jit::cpu::Stream stream) {
    const auto executable = kernel(jit::Layout::contiguous, exact);
    const FloatMode mode(false);
    jit::cpu::Arguments arguments = {};
    fill_direct_arguments(*executable, call_, checked_, arguments);
    arguments.stream = stream;
    call_directly(dispatcher(), *executable, arguments, {});
    return read(y_.tensor());
  }

  Values split(bool exact) {
    runtime::Geometry geometry;
    find_geometry(call_, checked_, geometry);
    const auto executable = kernel(jit::Layout::split, exact);
    const runtime::SweepLaunch launch(dispatcher(), *executable, call_, checked_, geometry);
    launch.run(runtime::Workspace(*call_.op, {}, launch.workspace_bytes()).start());
    return read(y_.tensor());
  }

 private:
  detail::Dispatcher& dispatcher() { return *detail::ContextAccess::dispatcher(context_); }
  std::shared_ptr<const runtime::Executable> kernel(jit::Layout layout, bool exact) {
    return runtime::from_cache<runtime::Executable>(
        dispatcher().find({call_, checked_, runtime::kCpuSweepKernels, {context_.isa()}, layout},
                          exact ? runtime::KernelChoice::kExact : runtime::KernelChoice::kClass));
  }

  const Context& context_;
  Array x_, y_;
  runtime::Call call_;
  runtime::Checked checked_;
};

}  // namespace

TEST_CASE("Streamed stores give the ordinary bits, wherever the output lies in a line and a page") {
  FOR_EACH_CPU_JIT_BACKEND(backend) {
    const Context context = backend.context();
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      for (const auto& [rows, cols] : {std::pair(50, 32), std::pair(35, 96), std::pair(4, 416),
                                       std::pair(9, 1024), std::pair(9, 1031)}) {
        const Values expected = Norm(context, dtype, rows, cols).ordinary();
        for (const int shift : {0, 4, 48, 2048}) {
          const bool whole = shift % jit::kLineBytes == 0 && cols % 32 == 0;
          const auto stream = whole ? jit::cpu::kStreamWholeRows : jit::cpu::kStreamInnerLines;
          for (const bool exact : {false, true}) {
            CAPTURE(name_of(dtype), cols, shift, exact);
            CHECK(compare_bits(Norm(context, dtype, rows, cols, shift).streamed(exact, stream),
                               expected) == "");
          }
        }
      }
    }
  }
}

TEST_CASE("A split row gives the ordinary bits, also when it is redone") {
  FOR_EACH_CPU_JIT_BACKEND(backend) {
    const Context context = backend.context();
    for (const std::int64_t cols : {8193, 9216, 9300}) {
      const Values expected = Norm(context, DType::f32, 2, cols).ordinary();
      for (const bool exact : {false, true}) {
        CAPTURE(cols, exact);
        CHECK(compare_bits(Norm(context, DType::f32, 2, cols).split(exact), expected) == "");
      }
    }
  }
}

}  // namespace rowjit::test
