#pragma once

#include <cstdint>
#include <rowjit/context.hpp>
#include <vector>

#include "tests/support/catch.hpp"
#include "tests/support/gpu.hpp"
#include "tests/support/sample.hpp"

namespace rowjit::test {

/// An instruction set, and whether its kernels run on this CPU or on Bochs; or a GPU.
struct Backend {
  Isa isa = Isa::portable;
  bool emulated = false;
  Device device = {};
  bool simulated = false;  ///< The GPU is the stand-in.

  [[nodiscard]] const char* name() const;
  /// There a kernel takes a large part of a second to compile, so tests ask for fewer of them.
  [[nodiscard]] bool is_slow() const { return emulated || simulated; }
  [[nodiscard]] bool on_gpu() const { return is_gpu(device); }
  [[nodiscard]] bool compiles() const { return isa != Isa::portable || on_gpu(); }
  /// Floats in a vector. The interpreter and the GPU borrow AVX2's figure, for the same shapes.
  [[nodiscard]] std::int64_t lanes() const { return isa == Isa::avx512 ? 16 : 8; }

  /// A new context. Fails the test unless it has this instruction set.
  [[nodiscard]] Context context(Config config) const;
  /// On a GPU, all tests share one context for each `specialize`, and so its kernels.
  [[nodiscard]] Context context(Specialize specialize = Specialize::never, int threads = 1) const;
};

/// Compiled or loaded. A GPU's shared contexts may have a store.
std::uint64_t kernels_made(const Context& context);

/// The interpreter, AVX2, AVX-512 and CUDA, less those that need a tool which is missing.
std::vector<Backend> all_backends();
/// Those of them that generate code.
std::vector<Backend> jit_backends();
std::vector<Backend> cpu_backends();
std::vector<Backend> cpu_jit_backends();
/// Those on the CPU that need no emulator.
std::vector<Backend> native_backends();
std::vector<Backend> native_jit_backends();
/// CUDA, or none.
std::vector<Backend> gpu_backends();
/// CUDA, unless the GPU is real.
std::vector<Backend> simulated_backends();
std::vector<Backend> with_gpu(std::vector<Backend> backends);

}  // namespace rowjit::test

// Each runs the block after it as a section, so `rowjit_tests -c avx2` runs one back end alone.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_BACKEND_IN(backend, list)                                            \
  for (const ::rowjit::test::Backend& backend : list) DYNAMIC_SECTION(backend.name()) \
  if (const ::rowjit::test::ScopedDevice scoped_device(backend.device); true)
// NOLINTEND(bugprone-macro-parentheses)
#define FOR_EACH_BACKEND(backend) FOR_EACH_BACKEND_IN(backend, ::rowjit::test::all_backends())
#define FOR_EACH_JIT_BACKEND(backend) FOR_EACH_BACKEND_IN(backend, ::rowjit::test::jit_backends())
#define FOR_EACH_CPU_BACKEND(backend) FOR_EACH_BACKEND_IN(backend, ::rowjit::test::cpu_backends())
#define FOR_EACH_CPU_JIT_BACKEND(backend) \
  FOR_EACH_BACKEND_IN(backend, ::rowjit::test::cpu_jit_backends())
#define ON_THE_GPU(backend) FOR_EACH_BACKEND_IN(backend, ::rowjit::test::gpu_backends())
#define ON_THE_STAND_IN(backend) FOR_EACH_BACKEND_IN(backend, ::rowjit::test::simulated_backends())
#define FOR_EACH_NATIVE_BACKEND(backend) \
  FOR_EACH_BACKEND_IN(backend, ::rowjit::test::native_backends())
#define FOR_EACH_NATIVE_JIT_BACKEND(backend) \
  FOR_EACH_BACKEND_IN(backend, ::rowjit::test::native_jit_backends())
