// One kernel at each stage of compilation, for `rowjit dump` and the benchmark.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/kernels/target.hpp"

namespace rowjit::runtime {

struct Listing {
  /// Of a CPU.
  struct Function {
    std::string name;
    std::vector<std::uint8_t> bytes;  ///< Constants, then code.
    std::size_t entry = 0;            ///< Where the code starts.
  };

  std::string ir;
  std::string plan;  ///< Empty for Isa::portable, like all that follows.
  std::vector<Function> functions;
  std::vector<std::string> kernels;  ///< The names of a GPU's.
  std::string source;                ///< CUDA C++.
  // Only for a GPU, with ListingDepth::kBinary.
  std::string ptx;
  std::string log;  ///< With the registers and spills of each kernel.
  std::vector<char> cubin;
};

/// How far a GPU's kernel is compiled. Only kBinary needs NVRTC.
enum class ListingDepth : std::uint8_t { kSource, kBinary };

/// Compiles for any target, whether or not this machine can run it. It needs no driver.
Listing compile_listing(std::string_view descriptor, Target target,
                        ListingDepth depth = ListingDepth::kSource);

/// The longest row of each of a GPU's size classes, for a layout as a descriptor names it. The last
/// class has no end, and is left out.
std::vector<std::int64_t> gpu_size_classes(std::string_view layout);

}  // namespace rowjit::runtime
