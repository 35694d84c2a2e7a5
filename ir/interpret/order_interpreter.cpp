#include "ir/interpret/order_interpreter.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "base/elements.hpp"
#include "ir/arithmetic.hpp"
#include "ir/builder.hpp"
#include "ir/ordering.hpp"

namespace rowjit::ir {
namespace {

/// As a Program reads an element of a dtype.
double as_read(const Program& program, DType dtype, double value) {
  const bool flushes = program.flush_subnormals && dtype != DType::f64;
  return flushes && std::abs(value) < std::numeric_limits<float>::min() ? 0 : value;
}

class SortingReducer final : public RowReducer {
 public:
  SortingReducer(const Program& program, std::int64_t cols) : program_(program), keys_(cols) {}

  void open(const std::byte* keys, std::int64_t step) override {
    const DType dtype = program_.operands[key_operand(program_)].dtype;
    load_run(dtype, keys, step / size_of(dtype), keys_);
    for (double& key : keys_) key = as_read(program_, dtype, key);
    descending_.clear();
  }

  double reduce(NodeId id, std::span<const double> values) override {
    const Node& node = program_[id];
    const double last = values[node.arguments().back()];
    switch (node.opcode) {
      case Opcode::kMax:
        return std::accumulate(keys_.begin(), keys_.end(), -kInfinity, [](double a, double b) {
          return evaluate(Opcode::kMaximum, a, b, 0);
        });
      case Opcode::kKthLargest:
        return last > static_cast<double>(keys_.size())
                   ? -kInfinity
                   : keys_[descending()[to_integer(std::max(last, 1.0)) - 1]];
      case Opcode::kSum:
        return weigh(node, values);
      case Opcode::kMassThreshold:
        return last >= 1 ? -kInfinity : mass_threshold(last * weigh(node, values));
      default:
        return first_beyond(last * weigh(node, values));
    }
  }

 private:
  /// The columns, by their keys. A NaN is the least.
  const std::vector<std::int64_t>& descending() {
    if (!descending_.empty()) return descending_;
    descending_.resize(keys_.size());
    std::iota(descending_.begin(), descending_.end(), 0);
    std::ranges::sort(descending_, std::greater(),
                      [&](std::int64_t column) { return std::fmax(keys_[column], -kInfinity); });
    return descending_;
  }

  /// Sets the weights, and gives their sum.
  double weigh(const Node& reduction, std::span<const double> of_row) {
    const NodeId weight = weight_of(reduction);
    std::vector<bool> is_needed(weight + 1);
    std::vector<NodeId> steps;
    is_needed[weight] = true;
    for (NodeId id = weight; id >= 0; --id) {
      if (!is_needed[id] || program_[id].varies != kPerElement) continue;
      steps.insert(steps.begin(), id);
      for (const NodeId argument : program_[id].arguments()) is_needed[argument] = true;
    }
    std::vector<double> values(of_row.begin(), of_row.end());
    Sum total;
    weights_.clear();
    for (const double key : keys_) {
      for (const NodeId id : steps) {
        const Node& node = program_[id];
        const auto argument = [&](int i) { return values[std::max(node.args[i], 0)]; };
        values[id] = node.opcode == Opcode::kLoad
                         ? key
                         : evaluate(node.opcode, argument(0), argument(1), argument(2));
      }
      total.add(weights_.emplace_back(values[weight]));
    }
    return total.value();
  }

  double mass_threshold(double mass) {
    Sum above;
    double threshold = -kInfinity;
    for (const std::int64_t column : descending()) {
      threshold = keys_[column];
      above.add(weights_[column]);
      if (above.value() >= mass) break;
    }
    return threshold;
  }

  [[nodiscard]] double first_beyond(double mass) const {
    Sum so_far;
    std::int64_t found = -1;
    for (std::int64_t column = 0; column < std::ssize(weights_); ++column) {
      if (weights_[column] == 0) continue;
      found = column;
      so_far.add(weights_[column]);
      if (so_far.value() > mass) break;
    }
    return static_cast<double>(found);
  }

  const Program& program_;
  std::vector<double> keys_, weights_;
  std::vector<std::int64_t> descending_;
};

}  // namespace

OrderedRows::OrderedRows(const Program& program, const Binding& binding)
    : program_(program),
      binding_(binding),
      key_(key_operand(program)),
      outputs_(static_cast<int>(std::ranges::count(program.operands, true, &Operand::output))) {
  for (int d = 0; d < binding.rank; ++d) {
    if (binding.has(kPerColumn, d))
      step_ = binding.operands[key_].strides[d] * size_of(program.operands[key_].dtype);
  }
}

std::byte* OrderedRows::place(int operand, std::int64_t row) const {
  const Binding::View& view = binding_.operands[operand];
  std::int64_t offset = 0;
  for (int d = binding_.rank - 1; row > 0; --d) {
    if (!binding_.has(kPerRow, d)) continue;
    offset += row % binding_.extents[d] * view.strides[d];
    row /= binding_.extents[d];
  }
  return view.data + offset * size_of(program_.operands[operand].dtype);
}

double OrderedRows::load(int operand, const std::byte* from) const {
  const DType dtype = program_.operands[operand].dtype;
  return as_read(program_, dtype, load_element(dtype, from));
}

std::optional<DataFault> OrderedRows::evaluate(std::int64_t row, RowReducer& reducer,
                                               std::span<double> values, double* results) const {
  const std::byte* const keys = place(key_, row);
  reducer.open(keys, step_);
  for (NodeId id = 0; id < program_.size(); ++id) {
    const Node& node = program_[id];
    const auto argument = [&](int i) { return values[std::max(node.args[i], 0)]; };
    double& value = values[id] = 0;
    if (node.varies == kPerElement) continue;
    if (node.form() == Form::kElementwise) {
      value = ir::evaluate(node.opcode, argument(0), argument(1), argument(2));
    } else if (node.opcode == Opcode::kConstant) {
      value = node.number;
    } else if (node.opcode == Opcode::kScalar) {
      value = binding_.scalars[node.index];
    } else if (node.opcode == Opcode::kLoad) {
      value = load(node.index, place(node.index, row));
    } else if (node.opcode == Opcode::kPick) {
      const std::int64_t column = to_integer(argument(0));
      if (column >= 0 && column < cols()) value = load(key_, keys + column * step_);
    } else if (node.opcode == Opcode::kStore) {
      *results++ = argument(0);
    } else if (node.opcode != Opcode::kCheck) {
      value = reducer.reduce(id, values);
    } else if (argument(0) == 0) {
      return DataFault{node.index, row, 0, std::bit_cast<std::int64_t>(argument(1))};
    }
  }
  return std::nullopt;
}

void OrderedRows::store(const double* results) const {
  for (const Node& node : program_.nodes) {
    if (node.opcode != Opcode::kStore) continue;
    for (std::int64_t row = 0, end = rows(); row < end; ++row) {
      store_element(program_.operands[node.index].dtype, place(node.index, row),
                    results[row * outputs_]);
    }
    ++results;
  }
}

std::optional<DataFault> interpret_in_order(const Program& program, const Binding& binding) {
  const OrderedRows rows(program, binding);
  if (rows.rows() == 0) return std::nullopt;
  SortingReducer reducer(program, rows.cols());
  std::vector<double> values(program.size()), results(rows.rows() * rows.outputs());
  for (std::int64_t row = 0; row < rows.rows(); ++row) {
    if (auto fault = rows.evaluate(row, reducer, values, results.data() + row * rows.outputs()))
      return fault;
  }
  rows.store(results.data());
  return std::nullopt;
}

}  // namespace rowjit::ir
