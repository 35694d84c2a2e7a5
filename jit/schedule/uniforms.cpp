#include "jit/schedule/uniforms.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "ir/arithmetic.hpp"
#include "ir/depth_first.hpp"
#include "ir/text.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit {
namespace {

constexpr int kMaxUniformNodes = 128;

}  // namespace

int UniformCode::add(const ir::Program& program, ir::NodeId id) {
  row_axes_ = program.row_axes();
  results_.push_back(append(program, id));
  if (results_.size() > kMaxUniforms || nodes_.size() > kMaxUniformNodes) {
    unsupported(formatted("more than {} values, or {} nodes, that depend on no tensor",
                          kMaxUniforms, kMaxUniformNodes));
  }
  return static_cast<int>(results_.size()) - 1;
}

ir::NodeId UniformCode::append(const ir::Program& program, ir::NodeId id) {
  const auto place_of = [&](ir::NodeId origin) { return ir::index_of(origins_, origin); };
  const auto add_node = [&](ir::NodeId origin) {
    ir::Node node = program[origin];
    if (node.opcode == ir::Opcode::kCount && node.axes != row_axes_ &&
        node.axes != program.column_axes()) {
      unsupported("a count of anything but the rows or the columns");
    }
    std::ranges::transform(node.arguments(), node.args.begin(), place_of);
    nodes_.push_back(node);
    origins_.push_back(origin);
  };
  depth_first(program, id, [&](ir::NodeId origin) { return place_of(origin) < 0; }, add_node);
  return place_of(id);
}

template <class Float>
void UniformCode::evaluate_as(std::span<const double> scalars, std::int64_t rows, std::int64_t cols,
                              Float* results, std::span<const double> loads) const {
  std::array<double, kMaxUniformNodes> values;
  double* next = values.data();
  for (const ir::Node& node : nodes_) {
    if (node.args[0] != ir::kNoNode) {
      const auto argument = [&](int i) { return values[std::max(node.args[i], 0)]; };
      *next++ = ir::evaluate(node.opcode, argument(0), argument(1), argument(2));
    } else if (node.opcode == ir::Opcode::kCount) {
      *next++ = static_cast<double>(node.axes == row_axes_ ? rows : cols);
    } else if (node.opcode == ir::Opcode::kLoad) {
      *next++ = loads[node.index];
    } else {
      *next++ = node.opcode == ir::Opcode::kScalar ? scalars[node.index] : node.number;
    }
  }
  for (std::size_t slot = 0; slot < results_.size(); ++slot) {
    results[slot] = static_cast<Float>(values[results_[slot]]);
  }
}

void UniformCode::evaluate(std::span<const double> scalars, std::int64_t rows, std::int64_t cols,
                           Uniforms& results, std::span<const double> loads) const {
  evaluate_as(scalars, rows, cols, results.data(), loads);
}

void UniformCode::evaluate(std::span<const double> scalars, std::int64_t rows, std::int64_t cols,
                           DType precision, LaneUniforms& results,
                           std::span<const double> loads) const {
  precision == DType::f64 ? evaluate_as(scalars, rows, cols, results.f64.data(), loads)
                          : evaluate_as(scalars, rows, cols, results.f32.data(), loads);
}

std::string print(const UniformCode& code, const ir::Interface& interface) {
  if (code.nodes_.empty()) return {};
  const ir::Program program = {interface, code.nodes_};
  std::string text = "once for each call, in f64:\n";
  for (ir::NodeId id = 0; id < program.size(); ++id) {
    text += "    " + ir::print(program, id);
    if (const int slot = ir::index_of(code.results_, id); slot >= 0)
      text += formatted("  -> uniform {}", slot);
    text += '\n';
  }
  return text;
}

}  // namespace rowjit::jit
