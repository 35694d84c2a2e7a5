// Planted faults: were the emulator to miss them, the tests that run on it would prove nothing.
#if defined(__x86_64__)

#include "tests/support/bochs/emulator.hpp"

#include <sys/mman.h>

#include <cstddef>
#include <string>

#include "tests/support/bochs/shared_emulator.hpp"
#include "tests/support/cases.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/mxcsr.hpp"

// Each is f(const float* x, float* y). All but the last two square five floats, or try to.
asm(R"(
    .pushsection .text
    .intel_syntax noprefix
    .macro square_five name, load_mask, store_mask, offset
\name:
    mov eax, \load_mask
    kmovw k1, eax
    mov eax, \store_mask
    kmovw k2, eax
    vmovups zmm17{k1}{z}, [rdi + \offset]
    vmulps zmm17, zmm17, zmm17
    vmovups [rsi]{k2}, zmm17
    ret
    .endm
    square_five planted_nothing, 0x1f, 0x1f, 0
    square_five planted_over_read, 0x3f, 0x1f, 0
    square_five planted_under_read, 0x1f, 0x1f, -4
    square_five planted_over_write, 0x1f, 0x3f, 0
planted_misaligned_stream:
    vmovntps [rsi], zmm17
    ret
planted_endless_loop:
    jmp planted_endless_loop
    .att_syntax
    .popsection
)");

extern "C" {
[[gnu::visibility("hidden")]] void planted_nothing();
[[gnu::visibility("hidden")]] void planted_over_read();
[[gnu::visibility("hidden")]] void planted_under_read();
[[gnu::visibility("hidden")]] void planted_over_write();
[[gnu::visibility("hidden")]] void planted_misaligned_stream();
[[gnu::visibility("hidden")]] void planted_endless_loop();
}

namespace rowjit::test {
namespace {

void run(void (*function)(), const Array& x, const void* y) {
  emulate(reinterpret_cast<const void*>(function), {x.tensor().data(), y});
}

void check_fault(void (*function)(), const Array& x, const void* y, std::string_view expected) {
  std::string message = "no fault";
  try {
    run(function, x, y);
  } catch (const GuestFault& fault) {
    message = fault.what();
  }
  CAPTURE(message, expected);
  CHECK(contains(message, expected));
}

TEST_CASE("the emulator runs AVX-512 code on host memory", "[emulator]") {
  if (!emulator_available()) return;
  for (const Edge edge : {Edge::start, Edge::end}) {
    const Array x(DType::f32, {5}, {}, edge);
    const Array y(DType::f32, {5}, {}, edge);
    write(x.tensor(), Values{1, 2, 3, 4, 5});
    run(planted_nothing, x, y.tensor().data());
    CHECK(read(y.tensor()) == Values{1, 4, 9, 16, 25});
    CHECK(y.gaps_intact());
  }
}

TEST_CASE("the emulator computes in the caller's floating-point mode", "[emulator]") {
  if (!emulator_available()) return;
  const Array x(DType::f32, {5});
  const Array y(DType::f32, {5});
  write(x.tensor(), Values(5, 0x1p-70));
  run(planted_nothing, x, y.tensor().data());
  CHECK(read(y.tensor()) == Values(5, 0x1p-140));
  {
    const ScopedMxcsr flush_to_zero(0x9fc0);
    run(planted_nothing, x, y.tensor().data());
  }
  CHECK(read(y.tensor()) == Values(5, 0));
}

TEST_CASE("the emulator reports a fault, writes nothing and carries on", "[emulator]") {
  if (!emulator_available()) return;
  static constexpr std::array<float, 5> kReadOnly = {1, 2, 3, 4, 5};
  const Array x(DType::f32, {5});
  const Array x_at_start(DType::f32, {5}, {}, Edge::start);
  const Array y(DType::f32, {5});
  const void* out = y.tensor().data();
  write(x.tensor(), Values(5, 3));

  check_fault(planted_over_read, x, out, "forbidden read");
  check_fault(planted_under_read, x_at_start, out, "forbidden read");
  check_fault(planted_over_write, x, out, "forbidden write");
  check_fault(planted_nothing, x, kReadOnly.data(), "forbidden write");
  check_fault(planted_misaligned_stream, x, out, "misaligned");
  CHECK(same_bits(read(y.tensor()), Values(5, kNan)));

  run(planted_nothing, x, out);
  CHECK(read(y.tensor()) == Values(5, 9));
}

TEST_CASE("the emulator sees what the host has changed between two calls", "[emulator]") {
  if (!emulator_available()) return;
  const Array x(DType::f32, {5});
  const Array y(DType::f32, {5}, {}, Edge::start);
  void* const out = y.tensor().data();
  for (const double value : {2, 2, 3}) {
    write(x.tensor(), Values(5, value));
    write(y.tensor(), Values(5, 0));
    run(planted_nothing, x, out);
    CHECK(read(y.tensor()) == Values(5, value * value));
  }
  for (const int rights : {PROT_READ, PROT_NONE}) {
    REQUIRE(mprotect(out, 1, rights) == 0);
    check_fault(planted_nothing, x, out, "forbidden write");
    REQUIRE(mprotect(out, 1, PROT_READ | PROT_WRITE) == 0);
    run(planted_nothing, x, out);
  }
}

TEST_CASE("the emulator gives up on an endless loop", "[emulator]") {
  if (!emulator_available()) return;
  Emulator emulator(std::chrono::milliseconds(200));
  CHECK_THROWS_AS(emulator.call(reinterpret_cast<const void*>(planted_endless_loop), {}),
                  std::runtime_error);
  CHECK_THROWS_AS(emulator.call(reinterpret_cast<const void*>(planted_nothing), {}),
                  std::runtime_error);
}

}  // namespace
}  // namespace rowjit::test

#endif
