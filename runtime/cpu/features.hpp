#pragma once

#include <cstdint>
#include <rowjit/context.hpp>
#include <string>

namespace rowjit::runtime {

struct Cpu {
  /// The best back end whose every feature both the processor and the operating system support.
  Isa best = Isa::portable;
  std::string features;       ///< Those that matter here, and can be used.
  std::string lacking;        ///< What the next better back end would need.
  std::int64_t l2_bytes = 0;  ///< 0 if it is not known.
};

const Cpu& host_cpu();

}  // namespace rowjit::runtime
