// Runs one loop of a scalar stage: brings each block of its operands to its functions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ir/interpret/binding.hpp"
#include "jit/cpu/scalar.hpp"
#include "runtime/cpu/sweeps/scalar.hpp"

namespace rowjit::runtime {

inline constexpr std::int64_t kBlockBytes = jit::cpu::kScalarBlock * sizeof(double);

/// For each reduction, its totals and then, in f64, what they lost to rounding.
struct Totals {
  Totals(const ScalarLaunch& launch, std::byte* start, std::int64_t positions)
      : values(reinterpret_cast<double*>(start)),
        count(positions),
        compensated(launch.executable.plan.precision == DType::f64) {}

  [[nodiscard]] double* of(std::int64_t reduction, bool lost = false) const {
    return values + ((compensated ? 2 : 1) * reduction + (lost ? 1 : 0)) * count;
  }

  double* values;
  std::int64_t count;
  bool compensated;
};

/// What a stage works in, on one slice.
struct ScalarMemory {
  double* numbers;  ///< See Feed::Kind::kNumbers.
  std::byte* scratch;
  std::byte* buffers;  ///< Of kBlockBytes, one for each feed.
  Range kept;
  std::int64_t first_total;  ///< Its position.
  Totals totals;
};

/// The positions along some axes that lie in a slice.
Range positions(const ir::Binding& binding, ir::AxisSet axes, const Slice& slice);

void run_blocks(const ScalarLaunch& launch, const jit::cpu::ScalarLoop& loop,
                const ir::Binding& binding, const Slice& slice, const ScalarMemory& memory);

}  // namespace rowjit::runtime
