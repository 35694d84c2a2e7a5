#include "runtime/cpu/features.hpp"

#if defined(__x86_64__)
#include <xbyak/xbyak_util.h>
#endif

namespace rowjit::runtime {
namespace {

Cpu detect() {
  Cpu cpu;
#if defined(__x86_64__)
  using Features = Xbyak::util::Cpu;
  struct Need {
    Isa isa;
    const char* name;
    Features::Type feature;
  };
  // Xbyak reports AVX and AVX-512 only if XCR0 shows that the system saves their registers.
  const Features features;
  if (features.getDataCacheLevels() > 1) cpu.l2_bytes = features.getDataCacheSize(1);
  cpu.best = Isa::avx512;
  for (const Need& need :
       {Need{Isa::avx2, "avx", Features::tAVX}, Need{Isa::avx2, "avx2", Features::tAVX2},
        Need{Isa::avx2, "fma", Features::tFMA}, Need{Isa::avx2, "f16c", Features::tF16C},
        Need{Isa::avx512, "bmi2", Features::tBMI2},
        Need{Isa::avx512, "avx512f", Features::tAVX512F},
        Need{Isa::avx512, "avx512dq", Features::tAVX512DQ},
        Need{Isa::avx512, "avx512bw", Features::tAVX512BW},
        Need{Isa::avx512, "avx512vl", Features::tAVX512VL}}) {
    const auto list = [&](std::string& names) {
      names += (names.empty() ? "" : " ") + std::string(need.name);
    };
    if (features.has(need.feature)) {
      list(cpu.features);
    } else if (cpu.best != Isa::portable || need.isa == Isa::avx2) {
      cpu.best = need.isa == Isa::avx2 ? Isa::portable : Isa::avx2;
      list(cpu.lacking);
    }
  }
#else
  cpu.lacking = "x86-64";
#endif
  return cpu;
}

}  // namespace

const Cpu& host_cpu() {
  static const Cpu* const cpu = new Cpu(detect());  // Never destroyed: calls may outlast exit().
  return *cpu;
}

}  // namespace rowjit::runtime
