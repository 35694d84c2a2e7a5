#pragma once

#include <cstdint>
#include <rowjit/context.hpp>
#include <vector>

#include "tests/support/catch.hpp"

namespace rowjit::test {

/// An instruction set, and whether its kernels run on this CPU or on Bochs.
struct Backend {
  Isa isa = Isa::portable;
  bool emulated = false;

  [[nodiscard]] const char* name() const;
  [[nodiscard]] bool compiles() const { return isa != Isa::portable; }
  /// Floats in a vector. The interpreter borrows AVX2's figure, to be tried on the same shapes.
  [[nodiscard]] std::int64_t lanes() const { return isa == Isa::avx512 ? 16 : 8; }

  /// Fails the test unless the context has this instruction set.
  [[nodiscard]] Context context(Config config) const;
  [[nodiscard]] Context context(Specialize specialize = Specialize::never, int threads = 1) const;
};

/// The interpreter, AVX2 and AVX-512, less those that need an emulator which is missing.
std::vector<Backend> all_backends();
/// Those of them that generate code.
std::vector<Backend> jit_backends();
/// Those that need no emulator.
std::vector<Backend> native_backends();
std::vector<Backend> native_jit_backends();

}  // namespace rowjit::test

// Each runs the block after it as a section, so `rowjit_tests -c avx2` runs one back end alone.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_BACKEND_IN(backend, list) \
  for (const ::rowjit::test::Backend& backend : list) DYNAMIC_SECTION(backend.name())
// NOLINTEND(bugprone-macro-parentheses)
#define FOR_EACH_BACKEND(backend) FOR_EACH_BACKEND_IN(backend, ::rowjit::test::all_backends())
#define FOR_EACH_JIT_BACKEND(backend) FOR_EACH_BACKEND_IN(backend, ::rowjit::test::jit_backends())
#define FOR_EACH_NATIVE_BACKEND(backend) \
  FOR_EACH_BACKEND_IN(backend, ::rowjit::test::native_backends())
#define FOR_EACH_NATIVE_JIT_BACKEND(backend) \
  FOR_EACH_BACKEND_IN(backend, ::rowjit::test::native_jit_backends())
