// The host's view of prelude/arguments.cuh.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "jit/plan.hpp"

namespace rowjit::jit::cuda {

// prelude/memory.cuh has the device's meaning of these.
using i64 = std::int64_t;   // NOLINT(readability-identifier-naming)
using u64 = std::uint64_t;  // NOLINT(readability-identifier-naming)
template <class>
using Pointer = unsigned long long;  ///< A CUdeviceptr.
template <class T, int kCount>
using Array = std::array<T, kCount>;

#include "jit/cuda/prelude/arguments.cuh"

static_assert(kTensorAxes == kMaxRank && kDimensions == ir::kMaxDimensions &&
              kAxisSets == 2 * ir::kPerChannel);
static_assert(kProgramOperands == ir::kMaxOperands && kScalars == ir::kMaxScalars &&
              kIntegers == kMaxIntegers && kUniforms == kMaxUniforms);

/// The limit on a kernel's parameters.
inline constexpr std::size_t kParameterBytes = 4096;
static_assert(sizeof(SweepArguments<kMaxStageOperands>) <= kParameterBytes &&
              sizeof(ScalarArguments<kScalarOperands>) <= kParameterBytes);

}  // namespace rowjit::jit::cuda
