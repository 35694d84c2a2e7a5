// Each reduction, in program order, becomes an array over the axes that it keeps. Everything else
// is computed afresh, a block of elements at a time, in each walk over the space that needs it.
#include "ir/interpreter.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "ir/arithmetic.hpp"
#include "ir/storage.hpp"

namespace rowjit::ir {
namespace {

constexpr int kBlock = 128;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
using Strides = Binding::PerDimension;
using Offsets = std::array<std::int64_t, kBlock>;

/// The positions along some axes, in row-major order, a block at a time.
class Walk {
 public:
  Walk(const Binding& binding, AxisSet axes) {
    for (int d = 0; d < binding.rank; ++d) {
      if ((axes >> binding.axes[d] & 1) == 0) continue;
      dimensions_[rank_] = d;
      extents_[rank_++] = binding.extents[d];
      if (binding.extents[d] == 0) empty_ = true;
    }
    if (rank_ == 0) extents_[rank_++] = 1;
    for (int i = 0; i < rank_; ++i) total_ = empty_ ? 0 : total_ * extents_[i];
  }

  [[nodiscard]] std::int64_t total() const { return total_; }
  [[nodiscard]] int size() const { return size_; }

  bool next() {
    first_ += size_;
    size_ = static_cast<int>(std::min<std::int64_t>(kBlock, total_ - first_));
    return size_ > 0;
  }

  /// The strides of a dense array over these axes.
  [[nodiscard]] Strides dense_strides() const {
    Strides strides = {};
    std::int64_t stride = 1;
    for (int i = rank_ - 1; i >= 0 && total_ > 1; stride *= extents_[i--]) {
      strides[dimensions_[i]] = stride;
    }
    return strides;
  }

  [[nodiscard]] Offsets offsets(const Strides& strides) const {
    Offsets offsets;
    const std::int64_t step = strides[dimensions_[rank_ - 1]], length = extents_[rank_ - 1];
    for (int filled = 0; filled < size_;) {
      std::int64_t offset = 0, position = first_ + filled;
      const std::int64_t run = std::min<std::int64_t>(size_ - filled, length - position % length);
      for (int i = rank_ - 1; i >= 0; position /= extents_[i--]) {
        offset += position % extents_[i] * strides[dimensions_[i]];
      }
      for (std::int64_t i = 0; i < run; ++i) offsets[filled++] = offset + i * step;
    }
    return offsets;
  }

 private:
  std::array<int, kMaxRank> dimensions_ = {};
  Binding::PerDimension extents_ = {};
  int rank_ = 0;
  int size_ = 0;
  bool empty_ = false;
  std::int64_t total_ = 1;
  std::int64_t first_ = 0;
};

/// One position of a reduction's result.
struct Reduced {
  double value = 0;  // A sum, a maximum, a top, or the reciprocal deviation of x * scale.
  double total = 0;  // Of exp_sum.
  double scale = 1, pivot = 0, remainder = 0;  // The mean of x * scale is pivot + remainder.
};

class Interpreter {
 public:
  Interpreter(const Program& program, const Binding& binding)
      : program_(program),
        binding_(binding),
        blocks_(program.nodes.size()),
        reduced_(program.nodes.size()),
        flush_(program.flush_subnormals &&
               std::ranges::count(program.operands, DType::f64, &Operand::dtype) == 0) {}

  void run() {
    std::vector<NodeId> stores;
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (program_[id].opcode == Opcode::kStore) stores.push_back(id);
    }
    const std::vector<bool> live = needed(stores, true);
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (live[id] && program_[id].form() == Form::kReduction) reduce(id);
    }
    // Outputs over more axes go first: they can read inputs over fewer, but not the reverse.
    while (!stores.empty()) {
      const auto width = [&](NodeId id) { return std::popcount(program_[id].varies); };
      const AxisSet axes = program_[std::ranges::max(stores, {}, width)].varies;
      std::vector<NodeId> group;
      const auto over_axes = [&](NodeId id) { return program_[id].varies == axes; };
      std::ranges::copy_if(stores, std::back_inserter(group), over_axes);
      std::erase_if(stores, over_axes);
      sweep(axes, group, [&](const Walk& walk) {
        for (const NodeId id : group) store(program_[id], walk);
      });
    }
  }

 private:
  using Block = std::array<double, kBlock>;

  [[nodiscard]] std::vector<bool> needed(const std::vector<NodeId>& roots, bool deep) const {
    std::vector<bool> marks(program_.nodes.size());
    for (const NodeId id : roots) marks[id] = true;
    for (NodeId id = program_.size() - 1; id >= 0; --id) {
      const Node& node = program_[id];
      if (!marks[id] || (node.form() == Form::kReduction && !deep)) continue;
      for (const NodeId argument : node.arguments()) marks[argument] = true;
      if (node.opcode == Opcode::kNormalized) marks[program_[node.args[0]].args[0]] = true;
    }
    return marks;
  }

  template <class Visit>
  void sweep(AxisSet axes, const std::vector<NodeId>& roots, Visit visit) {
    const std::vector<bool> marks = needed(roots, false);
    for (Walk walk(binding_, axes); walk.next();) {
      for (NodeId id = 0; id < program_.size(); ++id) {
        if (marks[id]) compute(id, walk);
      }
      visit(walk);
    }
  }

  /// Calls visit(position in the result, x) for every element that a reduction takes in.
  template <class Visit>
  void for_each_element(const Node& node, Visit visit) {
    const Strides strides = Walk(binding_, node.varies).dense_strides();
    sweep(node.varies | node.axes, {node.args[0]}, [&](const Walk& walk) {
      const Offsets offsets = walk.offsets(strides);
      for (int i = 0; i < walk.size(); ++i) visit(offsets[i], blocks_[node.args[0]][i]);
    });
  }

  /// Sets `field` of each result to factor * the sum of term(result, x).
  template <class Term>
  void sum_into(NodeId id, double Reduced::* field, double factor, Term term) {
    std::vector<Reduced>& results = reduced_[id];
    std::vector<Sum> sums(results.size());
    for_each_element(program_[id],
                     [&](std::int64_t at, double x) { sums[at].add(term(results[at], x)); });
    for (std::size_t at = 0; at < sums.size(); ++at) results[at].*field = sums[at].value() * factor;
  }

  void reduce(NodeId id) {
    const Node& node = program_[id];
    std::vector<Reduced>& results = reduced_[id];
    results.resize(Walk(binding_, node.varies).total());
    if (node.opcode == Opcode::kSum) {
      return sum_into(id, &Reduced::value, 1, [](const Reduced&, double x) { return x; });
    }
    const bool is_moments = node.type() == Type::kMoments;
    for (Reduced& result : results) result.value = -kInfinity;
    for_each_element(node, [&](std::int64_t at, double x) {
      double& top = results[at].value;
      top = evaluate(Opcode::kMaximum, top, is_moments ? std::abs(x) : x, 0);
    });
    if (is_moments) return finish_moments(id);
    if (node.opcode == Opcode::kExpSum) {
      for (Reduced& result : results) result.value = result.value == -kInfinity ? 0 : result.value;
      sum_into(id, &Reduced::total, 1,
               [](const Reduced& r, double x) { return std::exp(x - r.value); });
    }
  }

  // On entry each `value` is the largest magnitude. Scaling it to about 1 keeps the squares of f64
  // data in range.
  void finish_moments(NodeId id) {
    const Node& node = program_[id];
    double eps = 0;
    sweep(0, {node.args[1]}, [&](const Walk&) { eps = blocks_[node.args[1]][0]; });
    for (Reduced& r : reduced_[id]) {
      const double size = std::max(r.value, std::sqrt(eps));
      if (std::isfinite(size) && size > 0) {
        r.scale = std::ldexp(1.0, std::clamp(-std::ilogb(size), -1000, 1000));
      }
    }
    const double share = 1 / std::max<double>(Walk(binding_, node.axes).total(), 1);
    const auto centered = [](const Reduced& r, double x) {
      return (x * r.scale - r.pivot) - r.remainder;
    };
    if (node.opcode == Opcode::kMoments) {
      sum_into(id, &Reduced::pivot, share, centered);
      sum_into(id, &Reduced::remainder, share, centered);
      // Folding the remainder in once makes the pivot of a constant row exact.
      for (Reduced& r : reduced_[id]) r.pivot += std::exchange(r.remainder, 0);
      sum_into(id, &Reduced::remainder, share, centered);
    }
    sum_into(id, &Reduced::value, share,
             [&](const Reduced& r, double x) { return centered(r, x) * centered(r, x); });
    for (Reduced& r : reduced_[id]) {
      if (r.value == 0) r.pivot /= std::exchange(r.scale, 1);  // Or eps * scale^2 may underflow.
      r.value = 1 / std::sqrt(r.value + eps * r.scale * r.scale);
    }
  }

  [[nodiscard]] double flushed(double value) const {
    const bool tiny = flush_ && std::abs(value) < std::numeric_limits<float>::min();
    return tiny ? std::copysign(0.0, value) : value;
  }

  void compute(NodeId id, const Walk& walk) {
    const Node& node = program_[id];
    Block& out = blocks_[id];
    if (node.opcode == Opcode::kConstant) return out.fill(node.number);
    if (node.opcode == Opcode::kScalar) return out.fill(binding_.scalars[node.index]);
    if (node.opcode == Opcode::kCount) return out.fill(Walk(binding_, node.axes).total());
    if (node.opcode == Opcode::kLoad) return load(node, walk, out);
    if (node.form() == Form::kPart) return read_result(node, node.args[0], walk, out);
    if (node.form() == Form::kReduction && node.type() == Type::kFloat) {
      return read_result(node, id, walk, out);
    }
    if (node.form() != Form::kElementwise) return;
    const auto argument = [&](int i) { return blocks_[std::max(node.args[i], 0)].data(); };
    const double *a = argument(0), *b = argument(1), *c = argument(2);
    with_function(node.opcode, [&](auto function) {
      for (int i = 0; i < walk.size(); ++i) out[i] = function(a[i], b[i], c[i]);
    });
  }

  void read_result(const Node& node, NodeId reduction, const Walk& walk, Block& out) const {
    const Node& source = program_[reduction];
    const Offsets offsets = walk.offsets(Walk(binding_, source.varies).dense_strides());
    for (int i = 0; i < walk.size(); ++i) {
      const Reduced& r = reduced_[reduction][offsets[i]];
      switch (node.opcode) {
        case Opcode::kNormalized:
          out[i] = ((blocks_[source.args[0]][i] * r.scale - r.pivot) - r.remainder) * r.value;
          break;
        case Opcode::kMean:
          out[i] = (r.pivot + r.remainder) / r.scale;
          break;
        case Opcode::kRstd:
          out[i] = r.value * r.scale;
          break;
        default:
          out[i] = node.opcode == Opcode::kTotal ? r.total : r.value;
      }
    }
  }

  void load(const Node& node, const Walk& walk, Block& out) const {
    const Binding::View& view = binding_.operands[node.index];
    const DType dtype = program_.operands[node.index].dtype;
    const Offsets offsets = walk.offsets(view.strides);
    for (int i = 0; i < walk.size(); ++i) {
      out[i] = flushed(load_element(dtype, view.data + offsets[i] * size_of(dtype)));
    }
  }

  void store(const Node& node, const Walk& walk) const {
    const Binding::View& view = binding_.operands[node.index];
    const DType dtype = program_.operands[node.index].dtype;
    const Offsets offsets = walk.offsets(view.strides);
    for (int i = 0; i < walk.size(); ++i) {
      const double value = flushed(blocks_[node.args[0]][i]);
      store_element(dtype, view.data + offsets[i] * size_of(dtype), value);
    }
  }

  const Program& program_;
  const Binding& binding_;
  std::vector<Block> blocks_;
  std::vector<std::vector<Reduced>> reduced_;
  bool flush_;
};

}  // namespace

void interpret(const Program& program, const Binding& binding) {
  Interpreter(program, binding).run();
}

}  // namespace rowjit::ir
