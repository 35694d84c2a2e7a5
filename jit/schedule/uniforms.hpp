// Values that depend on no tensor, or only on those of one element. They are computed once for each
// call, in f64.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/program.hpp"

namespace rowjit::jit {

inline constexpr int kMaxUniforms = 16;
using Uniforms = std::array<float, kMaxUniforms>;
/// The same for code that may compute in either precision.
union LaneUniforms {
  Uniforms f32;
  std::array<double, kMaxUniforms> f64;
};

class UniformCode {
 public:
  /// The nodes added from now on are those of another Program.
  void start_program() { std::ranges::fill(origins_, ir::kNoNode); }
  /// Takes on node `id` and all that it depends on. Gives its slot among the Uniforms.
  int add(const ir::Program& program, ir::NodeId id);

  [[nodiscard]] bool empty() const { return results_.empty(); }
  /// `loads` has, by operand, the tensors of one element.
  void evaluate(std::span<const double> scalars, std::int64_t rows, std::int64_t cols,
                Uniforms& results, std::span<const double> loads = {}) const;
  void evaluate(std::span<const double> scalars, std::int64_t rows, std::int64_t cols,
                DType precision, LaneUniforms& results, std::span<const double> loads = {}) const;

  [[nodiscard]] bool loads() const {
    return std::ranges::count(nodes_, ir::Opcode::kLoad, &ir::Node::opcode) > 0;
  }
  /// For a device to evaluate: a Program's nodes, and the one for each slot.
  [[nodiscard]] std::span<const ir::Node> nodes() const { return nodes_; }
  [[nodiscard]] std::span<const ir::NodeId> results() const { return results_; }

  friend std::string print(const UniformCode& code, const ir::Interface& interface);

 private:
  template <class Float>
  void evaluate_as(std::span<const double> scalars, std::int64_t rows, std::int64_t cols,
                   Float* results, std::span<const double> loads) const;
  ir::NodeId append(const ir::Program& program, ir::NodeId id);

  std::vector<ir::Node> nodes_;
  std::vector<ir::NodeId> origins_;  // Of each node, in the program that it came from.
  std::vector<ir::NodeId> results_;
  ir::AxisSet row_axes_ = 0;
};

}  // namespace rowjit::jit
