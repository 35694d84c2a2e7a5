#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ir/ops/op.hpp"
#include "jit/schedule/size_class.hpp"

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

/// The lengths that the class kernel for `cols` serves. Only a GPU has one for 0.
jit::SizeClass class_of(const ir::Op& op, Target target, jit::Layout layout, std::int64_t cols);

/// Whether a length can have a kernel of its own.
inline bool has_exact_kernels(const ir::Op& op, Target target) {
  return !target.is_gpu() || op.reduces != ir::Reduces::kToRanks;
}

}  // namespace rowjit::runtime
