#include "tests/support/backend.hpp"

#include "runtime/emulation.hpp"
#include "tests/support/bochs/shared_emulator.hpp"

namespace rowjit::test {
namespace {

/// Asks the compiler's runtime, so that a fault in the library's own detection fails a test.
bool cpu_runs([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  return isa == Isa::avx2 ? avx2 : avx512;
#else
  return false;
#endif
}

void call_on_emulator(const void* entry, const void* arguments, void* scratch) {
  emulate(entry, {arguments, scratch});
}

}  // namespace

const char* Backend::name() const {
  if (isa == Isa::portable) return "interpreter";
  return isa == Isa::avx2 ? "avx2" : "avx512";
}

Context Backend::context(Config config) const {
  config.max_isa = isa;
  Context result =
      emulated ? runtime::make_emulated_context(config, isa, call_on_emulator) : Context(config);
  REQUIRE(result.isa() == isa);
  return result;
}

Context Backend::context(Specialize specialize, int threads) const {
  return context({.specialize = specialize, .num_threads = threads});
}

std::vector<Backend> all_backends() {
  std::vector<Backend> backends = jit_backends();
  backends.insert(backends.begin(), Backend{});
  return backends;
}

std::vector<Backend> jit_backends() {
  std::vector<Backend> backends;
  for (const Isa isa : {Isa::avx2, Isa::avx512}) {
    if (cpu_runs(isa) || emulator_available()) backends.push_back({isa, !cpu_runs(isa)});
  }
  return backends;
}

std::vector<Backend> native_backends() {
  std::vector<Backend> backends = native_jit_backends();
  backends.insert(backends.begin(), Backend{});
  return backends;
}

std::vector<Backend> native_jit_backends() {
  std::vector<Backend> backends;
  for (const Isa isa : {Isa::avx2, Isa::avx512}) {
    if (cpu_runs(isa)) backends.push_back({isa, false});
  }
  return backends;
}

}  // namespace rowjit::test
