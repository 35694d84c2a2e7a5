// A value is computed for one row at a time: a position, a bag or a group, as its axes say.
#include "ir/interpret/keyed_interpreter.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <unordered_map>
#include <vector>

#include "base/elements.hpp"
#include "ir/arithmetic.hpp"
#include "ir/interpret/key_hash.hpp"
#include "ir/interpret/offsets.hpp"

namespace rowjit::ir {
namespace {

struct Group {
  std::int64_t key;
  std::vector<std::int64_t> members;
};

template <class Term>
double sum_of(const std::vector<double>& row, Term term) {
  Sum sum;
  for (const double x : row) sum.add(term(x));
  return sum.value();
}

template <class Term>
double max_of(const std::vector<double>& row, Term term) {
  double top = -std::numeric_limits<double>::infinity();
  for (const double x : row) top = evaluate(Opcode::kMaximum, top, term(x), 0);
  return top;
}

std::vector<double> exp_sum_of(const std::vector<double>& row) {
  const double peak = max_of(row, std::identity());
  const double top = peak == -std::numeric_limits<double>::infinity() ? 0 : peak;
  return {top, sum_of(row, [&](double x) { return std::exp(x - top); })};
}

// The row is scaled to about 1, which keeps the squares of f64 data in range.
std::vector<double> moments_of(std::vector<double> row, double eps, bool centered) {
  const double size = std::max(max_of(row, [](double x) { return std::abs(x); }), std::sqrt(eps));
  const bool scales = std::isfinite(size) && size > 0;
  double scale = scales ? std::ldexp(1.0, std::clamp(-std::ilogb(size), -1000, 1000)) : 1;
  const double count = std::max(static_cast<double>(row.size()), 1.0);
  for (double& x : row) x *= scale;
  double mean = 0;
  // Each turn takes out what rounding left in the one before.
  for (int turn = 0; centered && turn < 3; ++turn) {
    const double rest = sum_of(row, std::identity()) / count;
    for (double& x : row) x -= rest;
    mean += rest / scale;
  }
  const double variance = sum_of(row, [](double x) { return x * x; }) / count;
  if (variance == 0) scale = 1;  // Or eps * scale^2 may underflow.
  const double inverse = 1 / std::sqrt(variance + eps * scale * scale);
  for (double& x : row) x *= inverse;
  row.insert(row.begin(), {mean, inverse * scale});
  return row;
}

class KeyedInterpreter {
 public:
  KeyedInterpreter(const Program& program, const KeyedBinding& binding)
      : program_(program), binding_(binding), values_(program.nodes.size()) {}

  std::optional<DataFault> run() {
    for (const Node& node : program_.nodes) {
      if (node.opcode == Opcode::kBags) {
        const BagOffsets offsets(binding_, node.index);
        if (const std::optional<DataFault> fault = offsets.find_fault()) return fault;
        find_bags(offsets);
      }
      if (node.opcode != Opcode::kRequire) continue;
      for (std::int64_t row = 0; row < rows_along(node.varies); ++row) {
        if (floats(node.args[0], row)[0] != 0) continue;
        const KeyedBinding::View& view = binding_.operands[node.index];
        const std::byte* const at = address(view, row, 0);
        const std::int64_t value = node.varies == 0 || !is_integer(view.dtype)
                                       ? std::bit_cast<std::int64_t>(load_element(view.dtype, at))
                                       : load_integer(view.dtype, at);
        return DataFault{node.index, row, integer(node.args[1], 0), value};
      }
    }
    find_groups(program_[program_.grouping()]);
    for (const Node& node : program_.nodes) {
      if (node.opcode == Opcode::kClear) clear(binding_.operands[node.index]);
    }
    for (const AxisSet axis : {AxisSet{0}, kPerRow, kPerKey}) store_rows(axis);
    return std::nullopt;
  }

 private:
  /// One number for each column, or a single one. A bool is 0 or 1. Moments are their mean, their
  /// rstd and then the normalized row, and an exp_sum is its top and its total.
  using Row = std::vector<double>;
  struct Remembered {
    std::int64_t row = -1;
    Row numbers;
  };

  [[nodiscard]] std::int64_t rows_along(AxisSet axes) const {
    return binding_.extent(axes & ~kPerColumn);
  }
  [[nodiscard]] std::int64_t columns_along(AxisSet axes) const {
    return binding_.extent(axes & kPerColumn);
  }
  [[nodiscard]] std::byte* address(const KeyedBinding::View& view, std::int64_t row,
                                   std::int64_t column) const {
    return view.data + binding_.offset(view, row) + column * view.column_stride;
  }
  [[nodiscard]] bool is_entry(std::int64_t index) const {
    return index >= 0 && index < binding_.entries;
  }

  void find_bags(const BagOffsets& offsets) {
    bag_of_.resize(binding_.positions);
    offsets.for_each_bag([&](std::int64_t bag, std::int64_t first, std::int64_t end) {
      std::fill(bag_of_.begin() + first, bag_of_.begin() + end, bag);
    });
  }

  /// All bags are counted at once, since the groups visit them in any order.
  double count_in_bag(NodeId holds, std::int64_t bag) {
    Row& counts = counts_in_bags_[holds];
    if (counts.empty()) {
      counts.resize(binding_.bags);
      for (std::int64_t position = 0; position < binding_.positions; ++position)
        counts[bag_of_[position]] += floats(holds, position)[0];
    }
    return counts[bag];
  }

  void find_groups(const Node& node) {
    std::unordered_map<std::int64_t, std::size_t, KeyHash> numbers;
    for (std::int64_t position = 0; position < binding_.positions; ++position) {
      if (floats(node.args[1], position)[0] == 0) continue;
      const std::int64_t key = integer(node.args[0], position);
      const auto [found, is_new] = numbers.emplace(key, groups_.size());
      if (is_new) groups_.push_back({key, {}});
      groups_[found->second].members.push_back(position);
    }
    if (node.opcode == Opcode::kSortedGroup) sort_groups(program_[node.args[0]]);
    inverse_.assign(binding_.positions, -1);
    for (std::int64_t number = 0; number < std::ssize(groups_); ++number) {
      for (const std::int64_t position : groups_[number].members) inverse_[position] = number;
    }
  }

  void sort_groups(const Node& keys) {
    const bool is_u64 =
        keys.opcode == Opcode::kLoadInt && program_.operands[keys.index].dtype == DType::u64;
    std::ranges::sort(groups_, [&](const Group& a, const Group& b) {
      return is_u64 ? static_cast<std::uint64_t>(a.key) < static_cast<std::uint64_t>(b.key)
                    : a.key < b.key;
    });
  }

  [[nodiscard]] std::int64_t integer(NodeId id, std::int64_t row) const {
    const Node& node = program_[id];
    switch (node.opcode) {
      case Opcode::kInteger:
        return static_cast<std::int64_t>(node.number);
      case Opcode::kExtent:
        return binding_.extent(node.axes);
      case Opcode::kIntScalar:
        return binding_.integers[node.index];
      case Opcode::kLoadInt: {
        const KeyedBinding::View& view = binding_.operands[node.index];
        return load_integer(view.dtype, address(view, row, 0));
      }
      case Opcode::kKey:
        return groups_[row].key;
      case Opcode::kMembers:
        return std::ssize(groups_[row].members);
      case Opcode::kFirst:
        return groups_[row].members[0];
      case Opcode::kInverse:
        return inverse_[row];
      default:
        return std::ssize(groups_);
    }
  }

  const Row& floats(NodeId id, std::int64_t row) {
    const Node& node = program_[id];
    Remembered& value = values_[id];
    if ((node.varies & ~kPerColumn) == 0) row = 0;
    if (value.row == row) return value.numbers;
    value.numbers.assign(columns_along(node.varies), 0);
    if (!value.numbers.empty()) compute(node, row, value.numbers);
    value.row = row;
    return value.numbers;
  }

  static double at(const Row& row, std::size_t column) { return row[row.size() == 1 ? 0 : column]; }

  void compute(const Node& node, std::int64_t row, Row& out) {
    switch (node.opcode) {
      case Opcode::kConstant:
        return void(out[0] = node.number);
      case Opcode::kScalar:
        return void(out[0] = binding_.scalars[node.index]);
      case Opcode::kCount:
        return void(out[0] = static_cast<double>(binding_.extent(node.axes)));
      case Opcode::kIntLess:
        return void(out[0] = integer(node.args[0], row) < integer(node.args[1], row) ? 1 : 0);
      case Opcode::kIntEqual:
        return void(out[0] = integer(node.args[0], row) == integer(node.args[1], row) ? 1 : 0);
      case Opcode::kLoad:
        return load(binding_.operands[node.index], row, out);
      case Opcode::kGather:
        if (const std::int64_t index = integer(node.args[0], row); is_entry(index)) {
          load(binding_.operands[node.index], index, out);
        }
        return;
      case Opcode::kSegmentSum:
        return sum_members(node.args[1], groups_[row], out);
      case Opcode::kOfBag:
        return void(out = floats(node.args[1], bag_of_[row]));
      case Opcode::kCountInBag:
        return void(out[0] = count_in_bag(node.args[1], row));
      case Opcode::kSum:
        return void(out[0] = sum_of(floats(node.args[0], row), std::identity()));
      case Opcode::kMax:
        return void(out[0] = max_of(floats(node.args[0], row), std::identity()));
      case Opcode::kMoments:
      case Opcode::kRawMoments:
        return void(out = moments_of(floats(node.args[0], row), floats(node.args[1], row)[0],
                                     node.opcode == Opcode::kMoments));
      case Opcode::kExpSum:
        return void(out = exp_sum_of(floats(node.args[0], row)));
      case Opcode::kMean:
      case Opcode::kTop:
        return void(out[0] = floats(node.args[0], row)[0]);
      case Opcode::kRstd:
      case Opcode::kTotal:
        return void(out[0] = floats(node.args[0], row)[1]);
      case Opcode::kNormalized:
        return void(std::copy_n(floats(node.args[0], row).begin() + 2, out.size(), out.begin()));
      default:
        std::array<const Row*, 3> rows = {};
        for (int i = 0; i < 3; ++i) rows[i] = &floats(node.args[node.args[i] < 0 ? 0 : i], row);
        with_function(node.opcode, [&](auto function) {
          for (std::size_t column = 0; column < out.size(); ++column) {
            out[column] =
                function(at(*rows[0], column), at(*rows[1], column), at(*rows[2], column));
          }
        });
    }
  }

  void load(const KeyedBinding::View& view, std::int64_t row, Row& out) const {
    const std::byte* const start = address(view, row, 0);
    for (std::int64_t column = 0; column < std::ssize(out); ++column) {
      out[column] = load_element(view.dtype, start + column * view.column_stride);
    }
  }

  void sum_members(NodeId term, const Group& group, Row& out) {
    std::vector<Sum> sums(out.size());
    for (const std::int64_t position : group.members) {
      const Row& terms = floats(term, position);
      for (std::size_t column = 0; column < out.size(); ++column) sums[column].add(terms[column]);
    }
    std::ranges::transform(sums, out.begin(), &Sum::value);
  }

  void clear(const KeyedBinding::View& view) const {
    for (std::int64_t row = 0; row < rows_along(view.axes); ++row) store(view, row, {0});
  }

  void store(const KeyedBinding::View& view, std::int64_t row, const Row& values) const {
    std::byte* const start = address(view, row, 0);
    for (std::int64_t column = 0; column < columns_along(view.axes); ++column) {
      store_element(view.dtype, start + column * view.column_stride, at(values, column));
    }
  }

  /// All values of a row are computed before any is stored.
  void store_rows(AxisSet axis) {
    std::vector<const Node*> stores;
    for (const Node& node : program_.nodes) {
      const bool is_store =
          info(node.opcode).attribute == Attribute::kOutput && node.opcode != Opcode::kClear;
      if (is_store && (node.varies & ~kPerColumn) == axis) stores.push_back(&node);
    }
    for (std::int64_t row = 0; !stores.empty() && row < rows_along(axis); ++row) {
      const bool exists = axis != kPerKey || row < std::ssize(groups_);
      for (const Node* node : stores) {
        if (exists && node->opcode != Opcode::kStoreInt) floats(node->arguments().back(), row);
      }
      for (const Node* node : stores) {
        const KeyedBinding::View& view = binding_.operands[node->index];
        if (node->opcode == Opcode::kStoreInt) {
          store_integer(view.dtype, address(view, row, 0),
                        integer(node->args[exists ? 0 : 1], row));
        } else if (exists && node->opcode == Opcode::kStore) {
          store(view, row, floats(node->args[0], row));
        } else if (exists && is_entry(groups_[row].key)) {
          store(view, groups_[row].key, floats(node->args[1], row));
        }
      }
    }
  }

  const Program& program_;
  const KeyedBinding& binding_;
  std::vector<Remembered> values_;
  std::vector<Group> groups_;
  std::vector<std::int64_t> inverse_, bag_of_;      // For each position.
  std::unordered_map<NodeId, Row> counts_in_bags_;  // By condition.
};

}  // namespace

std::optional<DataFault> interpret(const Program& program, const KeyedBinding& binding) {
  return KeyedInterpreter(program, binding).run();
}

}  // namespace rowjit::ir
