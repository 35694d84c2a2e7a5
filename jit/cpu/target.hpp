// All that the portable part of the CPU compiler knows of an instruction set.
#pragma once

#include <cstdint>
#include <rowjit/context.hpp>

#include "rowjit/tensor.hpp"

namespace rowjit::jit::cpu {

inline constexpr int kPageBytes = 4096;

struct VectorTarget {
  Isa isa;
  int lanes;                ///< Floats in a vector.
  DType lane = DType::f32;  ///< Or f64.
  /// Those that the allocator may use. Without mask registers, a mask is a vector.
  int int_registers, vector_registers, mask_registers = 0;
  bool masks_any_access = false;   ///< If not, only a load of whole lanes takes a mask.
  bool has_scale = false;          ///< Op::kScale.
  bool has_wide_integers = false;  ///< It converts and orders lanes of i64.
  bool has_fix_up = false;         ///< Op::kFixUp.
  /// An instruction can take one float from memory for all lanes, so constants need no register.
  bool broadcasts_operands = false;
  /// Dividing a whole vector costs more than dividing a few lanes and copying the result.
  bool divides_slowly = false;
  /// Op::kFoldLow at distance 4 packs its results, and does not leave them in their lanes.
  bool packs_folds = false;

  [[nodiscard]] constexpr bool has_masks() const { return mask_registers > 0; }
  [[nodiscard]] constexpr bool is_wide() const { return lane == DType::f64; }
  [[nodiscard]] constexpr int lane_bytes() const { return is_wide() ? 8 : 4; }
};

inline constexpr VectorTarget kAvx2 = {
    .isa = Isa::avx2, .lanes = 8, .int_registers = 15, .vector_registers = 16};

inline constexpr VectorTarget kAvx512 = {.isa = Isa::avx512,
                                         .lanes = 16,
                                         .int_registers = 15,
                                         .vector_registers = 32,
                                         .mask_registers = 7,
                                         .masks_any_access = true,
                                         .has_scale = true,
                                         .has_wide_integers = true,
                                         .has_fix_up = true,
                                         .broadcasts_operands = true,
                                         .divides_slowly = true,
                                         .packs_folds = true};

inline constexpr int kMostLanes = kAvx512.lanes;

constexpr VectorTarget vector_target(Isa isa, DType lane = DType::f32) {
  VectorTarget target = kAvx2;
  switch (isa) {
    case Isa::avx512:
      target = kAvx512;
      break;
    case Isa::avx2:
    case Isa::portable:  // It has no code, but a descriptor may still need its size class.
      break;
  }
  target.lane = lane;
  if (target.is_wide()) target.lanes /= 2;
  return target;
}

constexpr int lanes_of(Isa isa, DType lane = DType::f32) { return vector_target(isa, lane).lanes; }

/// Rows that fill at most half of AVX-512's vector run faster on AVX2's, and get the same bits.
constexpr Isa isa_for_dense_rows(Isa isa, DType lane, std::int64_t longest) {
  return longest <= lanes_of(Isa::avx2, lane) ? Isa::avx2 : isa;
}

/// The dtype in which vector code with such lanes reads or writes an operand. If that is not its
/// own, the caller converts it on the way to or from a dense buffer.
constexpr DType dtype_in_code(DType dtype, bool output, DType lane) {
  const bool wide = lane == DType::f64;
  const bool both_ways =
      dtype == DType::f32 || dtype == DType::i32 ||
      (!wide && (dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::i8));
  const bool loads = dtype == DType::boolean || dtype == DType::u8 || (wide && dtype == DType::i64);
  return both_ways || (loads && !output) ? dtype : lane;
}

}  // namespace rowjit::jit::cpu
