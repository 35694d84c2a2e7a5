// What decides the speed of each op and size class on a GPU, and the targets for it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "machine_code.hpp"
#include "traffic.hpp"

namespace bench {

inline constexpr std::array kArchitectures = {80, 90, 120};
inline constexpr std::array kTableDTypes = {rowjit::DType::f32, rowjit::DType::bf16};

struct SizeClass {
  std::string op;
  bool strided = false;
  std::int64_t min_cols = 1;
  std::optional<std::int64_t> max_cols = {};
  bool fused = false;  ///< It is a softmax with its bias, mask and lengths.

  /// Such as "softmax 129..256 strided".
  [[nodiscard]] std::string name() const;
  /// With every optional tensor, but for a softmax that is not `fused`.
  [[nodiscard]] std::string descriptor(rowjit::DType dtype) const;
  [[nodiscard]] int in_flight_target() const;
  [[nodiscard]] std::optional<double> traffic_target() const;
};

/// All, or one for each op and one that is strided.
std::vector<SizeClass> list_size_classes(bool quick);

struct CodeRow {
  SizeClass source;
  std::array<std::array<MachineCode, kTableDTypes.size()>, kArchitectures.size()> code = {};
  std::vector<Traffic> traffic = {};  ///< For each dtype, if the op is among workload::kOps.

  [[nodiscard]] bool spills() const;
  /// Whether the 128-bit loads and stores are too few to move a thread's whole batch.
  [[nodiscard]] bool lacks_wide_accesses() const;
  [[nodiscard]] bool too_few_in_flight() const;
  [[nodiscard]] bool too_much_traffic() const;
  /// The spills of losses and group norms are known, and only shown as misses.
  [[nodiscard]] bool fails() const;
  /// The targets missed, by name.
  [[nodiscard]] std::vector<std::string> misses() const;
};

CodeRow measure_code(const SizeClass& source);

}  // namespace bench
