#include "tests/support/backend.hpp"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <map>

#include "runtime/cpu/emulation.hpp"
#include "tests/support/bochs/shared_emulator.hpp"
#include "tests/support/sanitizer.hpp"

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
  return isa == Isa::avx2 ? avx2 : avx512 && std::getenv("TEST_BOCHS") == nullptr;
#else
  return false;
#endif
}

void call_on_emulator(const void* entry, const void* arguments, void* scratch) {
  emulate(entry, {arguments, scratch});
}

}  // namespace

const char* Backend::name() const {
  if (on_gpu()) return "cuda";
  if (isa == Isa::portable) return "interpreter";
  return isa == Isa::avx2 ? "avx2" : "avx512";
}

Context Backend::context(Config config) const {
  if (on_gpu()) return Context(config);
  config.max_isa = isa;
  Context result =
      emulated ? runtime::make_emulated_context(config, isa, call_on_emulator) : Context(config);
  REQUIRE(result.isa() == isa);
  return result;
}

Context Backend::context(Specialize specialize, int threads) const {
  if (!on_gpu()) return context({.specialize = specialize, .num_threads = threads});
  static std::map<Specialize, Context> shared;
  Config config = {.specialize = specialize, .cache_bytes = std::size_t{1} << 30};
  if (const char* store = std::getenv("TEST_GPU_STORE")) config.cache_dir = store;
  return shared.try_emplace(specialize, config).first->second;
}

std::uint64_t kernels_made(const Context& context) {
  const Stats stats = context.stats();
  return stats.compiles + stats.disk_hits;
}

std::vector<Backend> all_backends() { return with_gpu(cpu_backends()); }
std::vector<Backend> jit_backends() { return with_gpu(cpu_jit_backends()); }

std::vector<Backend> gpu_backends() {
  if (!gpu_available()) return {};
  return {{.device = gpu(), .simulated = stand_in_control() != nullptr}};
}

std::vector<Backend> simulated_backends() {
  std::vector<Backend> backends = gpu_backends();
  std::erase_if(backends, [](const Backend& backend) { return !backend.simulated; });
  return backends;
}

std::vector<Backend> with_gpu(std::vector<Backend> backends) {
  // No sanitizer sees into generated code, so under one the tests of ops keep to this CPU.
  if (!is_sanitized()) std::ranges::copy(gpu_backends(), std::back_inserter(backends));
  return backends;
}

std::vector<Backend> cpu_backends() {
  std::vector<Backend> backends = cpu_jit_backends();
  backends.insert(backends.begin(), Backend{});
  return backends;
}

std::vector<Backend> cpu_jit_backends() {
  std::vector<Backend> backends;
  for (const Isa isa : {Isa::avx2, Isa::avx512}) {
    if (cpu_runs(isa) || (!is_sanitized() && emulator_available()))
      backends.push_back({isa, !cpu_runs(isa)});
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
