// Where the values lie that one stage of a Plan stores for later ones, on any device.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "jit/plan.hpp"
#include "runtime/call/geometry.hpp"

namespace rowjit::runtime {

class IntermediateMemory {
 public:
  /// Throws if the rows are too long for a position among them.
  IntermediateMemory(const jit::Plan& plan, const Call& call, const Checked& checked);

  /// The positions along some axes that have room. An empty row axis counts as one, because a value
  /// that lacks it still needs a place.
  [[nodiscard]] std::int64_t places(ir::AxisSet axes) const { return places_[axes]; }
  /// Whether the rows of each slice are neighbours, in the order in which they are run.
  [[nodiscard]] bool can_slice(const ir::Binding& whole, const Geometry& geometry) const;
  /// Leaves room for only so many positions along ir::kPerRow.
  void shrink(std::int64_t count);

  /// From a cache line.
  [[nodiscard]] std::int64_t offset(std::size_t value) const;
  [[nodiscard]] std::int64_t bytes() const { return offset(values_.size()); }
  /// What a scalar stage runs on, if the values are at `start`.
  [[nodiscard]] ir::Binding bind(const jit::ScalarStage& stage, const ir::Binding& whole,
                                 const Geometry& geometry, std::byte* start) const;
  /// The strides of a value over these axes, with the rows in the order in which they are run.
  [[nodiscard]] ir::Binding::PerDimension strides(ir::AxisSet axes, const ir::Binding& whole,
                                                  const Geometry& geometry) const;

 private:
  std::span<const jit::Intermediate> values_;
  std::array<std::int64_t, 2 * ir::kPerChannel> places_;  // All 1 unless there is a scalar stage.
  int data_rank_;
};

}  // namespace rowjit::runtime
