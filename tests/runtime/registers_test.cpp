// Kernels keep the calling convention, and leave nothing to slow the SSE code that follows them.
#if defined(__x86_64__)

#include <atomic>
#include <utility>

#include "runtime/cpu/emulation.hpp"
#include "tests/support/bochs/shared_emulator.hpp"
#include "tests/support/check.hpp"

// call_and_inspect(arguments, scratch, entry, &damage) fills the callee-saved registers and the
// upper vector halves, calls entry(arguments, scratch), and sets the bits of Damage. Filling the
// halves shows a missing vzeroupper even on an exit that used no vector.
asm(R"(
    .pushsection .text
    .intel_syntax noprefix
call_and_inspect:
    .irp r, rbx, rbp, r12, r13, r14, r15, rcx
    push \r
    .endr
    .set .Lmark, 0x5a5a5a5a00000000
    .irp r, rbx, rbp, r12, r13, r14, r15
    .set .Lmark, .Lmark + 0x1111
    movabs \r, .Lmark
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vpcmpeqd ymm\n, ymm\n, ymm\n
    .endr
    call rdx

    xor edx, edx
    .set .Lmark, 0x5a5a5a5a00000000
    .irp r, rbx, rbp, r12, r13, r14, r15
    .set .Lmark, .Lmark + 0x1111
    movabs rax, .Lmark
    cmp \r, rax
    setne al
    or dl, al
    .endr
    .irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vpor ymm0, ymm0, ymm\n
    .endr
    vextracti128 xmm0, ymm0, 1
    vptest xmm0, xmm0
    setnz al
    add al, al
    or dl, al
    vzeroupper
    pop rcx
    mov [rcx], edx
    .irp r, r15, r14, r13, r12, rbp, rbx
    pop \r
    .endr
    ret

planted_clobber:
    xor r13d, r13d
    vzeroupper
planted_dirty_exit:
    ret
    .att_syntax
    .popsection
)");

extern "C" {
[[gnu::visibility("hidden")]] void call_and_inspect(const void* arguments, void* scratch,
                                                    const void* entry, unsigned* damage);
[[gnu::visibility("hidden")]] void planted_clobber();
[[gnu::visibility("hidden")]] void planted_dirty_exit();
}

namespace rowjit::test {
namespace {

enum Damage : unsigned { kCalleeSaved = 1, kUpperHalves = 2 };

unsigned inspect(bool emulated, const void* entry, const void* arguments = nullptr,
                 void* scratch = nullptr) {
  unsigned damage = 0;
  if (emulated) {
    emulate(reinterpret_cast<const void*>(call_and_inspect), {arguments, scratch, entry, &damage});
  } else {
    call_and_inspect(arguments, scratch, entry, &damage);
  }
  return damage;
}

// A KernelCaller carries no state of its own.
std::atomic<unsigned> damage_seen;
std::atomic<int> kernel_calls;

template <bool kEmulated>
void inspecting_caller(const void* entry, const void* arguments, void* scratch) {
  damage_seen |= inspect(kEmulated, entry, arguments, scratch);
  ++kernel_calls;
}

void check_registers(const Backend& backend, const Config& config, const Problem& problem,
                     const Placement& placement = {}) {
  const Context context = runtime::make_emulated_context(
      config, backend.isa, backend.emulated ? inspecting_caller<true> : inspecting_caller<false>);
  damage_seen = 0;
  kernel_calls = 0;
  solve(problem, context, placement);
  INFO(problem.describe());
  if (element_count(problem.shape()) > 0) REQUIRE(kernel_calls > 0);
  REQUIRE((damage_seen & kCalleeSaved) == 0);
  REQUIRE((damage_seen & kUpperHalves) == 0);
}

TEST_CASE("the register check notices planted faults", "[runtime]") {
  FOR_EACH_CPU_JIT_BACKEND(backend) {
    CHECK(inspect(backend.emulated, reinterpret_cast<const void*>(planted_clobber)) ==
          kCalleeSaved);
    CHECK(inspect(backend.emulated, reinterpret_cast<const void*>(planted_dirty_exit)) ==
          kUpperHalves);
  }
}

TEST_CASE("kernels restore callee-saved registers and clear the upper vector halves", "[runtime]") {
  FOR_EACH_CPU_JIT_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    for (const Specialize specialize : {Specialize::never, Specialize::always}) {
      const Config config = {.specialize = specialize, .num_threads = 1};
      for (const auto& [rows, cols] :
           {std::pair{0, 5}, {3, 0}, {1, 1}, {64, 8}, {67, 21}, {1, 300}, {4, 1100}}) {
        Problem problem(op, {rows, cols});
        check_registers(backend, config, problem);
        if (rows < 4 || cols == 0) continue;
        // A norm redoes this row.
        problem.set_row("x", 1, {1e30});
        check_registers(backend, config, problem);
        check_registers(backend, config, problem, Placement{Order::transposed});
      }
    }
    if (!backend.emulated) check_registers(backend, {.num_threads = 4}, Problem(op, {1, 300000}));
  }
}

TEST_CASE("so do the kernels of keys and of their rows, also when a key is refused", "[runtime]") {
  FOR_EACH_CPU_JIT_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    for (const Specialize specialize : {Specialize::never, Specialize::always}) {
      const Context context = runtime::make_emulated_context(
          {.specialize = specialize, .num_threads = 1}, backend.isa,
          backend.emulated ? inspecting_caller<true> : inspecting_caller<false>);
      damage_seen = 0;
      kernel_calls = 0;
      for (const std::int64_t width : {1, 21, 300}) {
        Problem problem = with_keys(op, skewed_keys(300, 20), 20, width);
        solve(problem, context);
        solve(problem.set_bound(), context, {Order::transposed});
        problem.keys()[200] = 20;
        data_error_of(problem, context);
      }
      if (!backend.emulated) solve(with_keys(op, random_keys(20000, 9999), 9999, 1), context);
      CHECK(kernel_calls >= 9);
      CHECK(damage_seen == 0);
    }
  }
}

}  // namespace
}  // namespace rowjit::test

#endif
