// All that the portable part of the CPU compiler knows of an instruction set.
#pragma once

#include <cstdint>
#include <rowjit/context.hpp>

namespace rowjit::jit::cpu {

struct VectorTarget {
  Isa isa;
  int lanes;  ///< Floats in a vector.
  /// Those that the allocator may use. Without mask registers, a mask is a vector.
  int int_registers, vector_registers, mask_registers = 0;
  bool masks_any_access = false;  ///< If not, only a load of f32 takes a mask.
  bool has_scale = false;         ///< Op::kScale.
  bool has_fix_up = false;        ///< Op::kFixUp.
  /// An instruction can take one float from memory for all lanes, so constants need no register.
  bool broadcasts_operands = false;
  /// Dividing a whole vector costs more than dividing a few lanes and copying the result.
  bool divides_slowly = false;
  /// Op::kFoldLow at distance 4 packs its results, and does not leave them in their lanes.
  bool packs_folds = false;
  int stream_bytes;  ///< The widest store past the cache that is faster than its halves.

  [[nodiscard]] constexpr bool has_masks() const { return mask_registers > 0; }
};

inline constexpr VectorTarget kAvx2 = {
    .isa = Isa::avx2, .lanes = 8, .int_registers = 15, .vector_registers = 16, .stream_bytes = 16};

inline constexpr VectorTarget kAvx512 = {.isa = Isa::avx512,
                                         .lanes = 16,
                                         .int_registers = 15,
                                         .vector_registers = 32,
                                         .mask_registers = 7,
                                         .masks_any_access = true,
                                         .has_scale = true,
                                         .has_fix_up = true,
                                         .broadcasts_operands = true,
                                         .divides_slowly = true,
                                         .packs_folds = true,
                                         .stream_bytes = 64};

inline constexpr int kMostLanes = kAvx512.lanes;

constexpr const VectorTarget& vector_target(Isa isa) {
  switch (isa) {
    case Isa::avx512:
      return kAvx512;
    case Isa::avx2:
    case Isa::portable:  // It has no code, but a descriptor may still need its size class.
      break;
  }
  return kAvx2;
}

constexpr int lanes_of(Isa isa) { return vector_target(isa).lanes; }

/// Rows that fill at most half of AVX-512's vector run faster on AVX2's, and get the same bits.
constexpr Isa isa_for_dense_rows(Isa isa, std::int64_t longest) {
  return longest <= kAvx2.lanes ? Isa::avx2 : isa;
}

}  // namespace rowjit::jit::cpu
