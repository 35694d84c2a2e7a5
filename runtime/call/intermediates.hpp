// Where the values lie that one stage of a Plan stores for later ones, on any device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "jit/plan.hpp"
#include "runtime/call/geometry.hpp"

namespace rowjit::runtime {

class IntermediateMemory {
 public:
  /// Throws if the rows are too long for a position among them.
  IntermediateMemory(std::span<const jit::Intermediate> values, const Call& call,
                     const Checked& checked);

  /// From a cache line.
  [[nodiscard]] std::int64_t offset(std::size_t value) const;
  [[nodiscard]] std::int64_t bytes() const { return offset(values_.size()); }

  /// What a scalar stage runs on, if the values are at `start`.
  [[nodiscard]] ir::Binding bind(const jit::ScalarStage& stage, const ir::Binding& whole,
                                 const Geometry& geometry, std::byte* start) const;

 private:
  std::span<const jit::Intermediate> values_;
  std::int64_t places_, cols_;
  int data_rank_;
};

}  // namespace rowjit::runtime
