#pragma once

#include <cstdint>
#include <rowjit/context.hpp>
#include <string>
#include <string_view>

namespace rowjit::runtime {

/// What a kernel is compiled for: an instruction set, or a GPU's architecture.
struct Target {
  Isa isa = Isa::portable;
  int arch = 0;  ///< 90 for sm_90.

  [[nodiscard]] bool is_gpu() const { return arch != 0; }
  /// No architecture has the number of an Isa.
  [[nodiscard]] std::uint32_t number() const { return is_gpu() ? arch : static_cast<int>(isa); }
  [[nodiscard]] std::string name() const;
};

/// Takes avx2, avx512 and sm_NN, in any case. Throws for anything else.
Target parse_target(std::string_view text);

}  // namespace rowjit::runtime
