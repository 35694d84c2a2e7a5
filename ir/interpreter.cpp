// Each reduction, in program order, becomes an array over the axes that it keeps. Everything else
// is computed afresh, a block of elements at a time, in each walk over the space that needs it.
#include "ir/interpreter.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <memory_resource>
#include <utility>
#include <vector>

#include "ir/arithmetic.hpp"
#include "ir/select_interpreter.hpp"
#include "ir/storage.hpp"
#include "ir/walk.hpp"

namespace rowjit::ir {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
using Offsets = Walk::Offsets;

[[gnu::flatten]] void apply_to(Opcode opcode, const double* a, const double* b, const double* c,
                               std::span<double> out) {
  with_function(opcode, [&](auto function) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = function(a[i], b[i], c[i]);
  });
}

#ifdef __x86_64__
// The same bits, twice as fast.
[[gnu::flatten, gnu::target("avx2,fma")]] void apply_with_avx2(Opcode opcode, const double* a,
                                                               const double* b, const double* c,
                                                               std::span<double> out) {
  apply_to(opcode, a, b, c, out);
}

auto fastest_apply() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? apply_with_avx2
                                                                         : apply_to;
}
#else
auto fastest_apply() { return apply_to; }
#endif

/// One position of a reduction's result.
struct Reduced {
  double value = 0;  // A sum, a maximum, a top, or the reciprocal deviation of x * scale.
  double total = 0;  // Of exp_sum.
  double scale = 1, pivot = 0, remainder = 0;  // The mean of x * scale is pivot + remainder.
};

/// What the interpreter has for each node.
struct Slot {
  Slot() {}  // NOLINT(modernize-use-equals-default): that would clear the block

  std::array<double, Walk::kBlock> block;
  std::span<Reduced> results;
  bool marked = false, behind_limit = false, live = false;
};

class Interpreter {
 public:
  Interpreter(const Program& program, const Binding& binding, std::pmr::memory_resource& memory)
      : program_(program),
        binding_(binding),
        memory_(&memory),
        slots_(make<Slot>(program.size())),
        columns_(program.column_axes()),
        limit_(program.find(Opcode::kLimit)),
        flush_(program.flush_subnormals &&
               std::ranges::count(program.operands, DType::f64, &Operand::dtype) == 0) {}

  std::optional<DataFault> run() {
    mark(&Slot::behind_limit, [&](NodeId id) { return id == limit_; });
    mark(&Slot::live, [&](NodeId id) { return program_[id].form() == Form::kEffect; });
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (slots_[id].live && program_[id].form() == Form::kReduction) reduce(id);
      if (program_[id].opcode != Opcode::kExpect) continue;
      if (const std::optional<DataFault> fault = find_fault(id)) return fault;
    }
    // Outputs over fewer axes go first, as they may pick from an input that a later one replaces.
    for (unsigned axes = 0; axes <= program_.all_axes(); ++axes) {
      const auto is_store = [&](const Node& node) {
        return node.opcode == Opcode::kStore && node.varies == axes;
      };
      if (std::ranges::none_of(program_.nodes, is_store)) continue;
      const auto is_root = [&](NodeId id) {
        return is_store(program_[id]) || (is_limited(axes) && program_[id].opcode == Opcode::kPad);
      };
      sweep(axes, is_root, [&](const Walk& walk) {
        for (const Node& node : program_.nodes) {
          if (is_store(node)) store(node, walk);
        }
      });
    }
    return std::nullopt;
  }

 private:
  using Block = std::array<double, Walk::kBlock>;

  template <class T>
  std::span<T> make(std::int64_t count) {
    T* const items = std::pmr::polymorphic_allocator<T>(memory_).allocate(count);
    std::uninitialized_default_construct_n(items, count);
    return {items, static_cast<std::size_t>(count)};
  }

  Block& block(NodeId id) { return slots_[id].block; }
  [[nodiscard]] bool is_limited(AxisSet axes) const {
    return limit_ != kNoNode && axes == program_.all_axes();
  }

  /// Flags the roots and what they need. Only the live nodes include those behind a reduction.
  template <class IsRoot>
  void mark(bool Slot::* flag, IsRoot is_root) {
    for (NodeId id = 0; id < program_.size(); ++id) slots_[id].*flag = is_root(id);
    for (NodeId id = program_.size() - 1; id >= 0; --id) {
      const Node& node = program_[id];
      if (!(slots_[id].*flag) || (node.form() == Form::kReduction && flag != &Slot::live)) continue;
      for (const NodeId argument : node.arguments()) slots_[argument].*flag = true;
      if (node.opcode == Opcode::kNormalized) slots_[program_[node.args[0]].args[0]].*flag = true;
    }
  }

  template <class IsRoot, class Visit>
  void sweep(AxisSet axes, IsRoot is_root, Visit visit, bool limited = true) {
    mark(&Slot::marked, is_root);
    limited_ = limited && is_limited(axes);
    for (Walk walk(binding_, axes); walk.next();) {
      const auto compute_all = [&](bool Slot::* flag) {
        for (NodeId id = 0; id < program_.size(); ++id) {
          // What is the same everywhere stays from the first block, which is the largest.
          const bool stays = walk.first() > 0 && program_[id].varies == 0 && id != limit_;
          if (!stays && slots_[id].*flag) compute(id, walk);
        }
      };
      if (limited_) compute_all(&Slot::behind_limit);
      compute_all(&Slot::marked);
      visit(walk);
    }
  }

  static auto only(NodeId root) {
    return [root](NodeId id) { return id == root; };
  }
  /// Whether element `i` of the block lies before the limit.
  bool exists(int i) { return !limited_ || block(limit_)[i] != 0; }

  std::optional<DataFault> find_fault(NodeId id) {
    const Node& node = program_[id];
    std::optional<DataFault> fault;
    sweep(node.varies, only(id), [&](const Walk& walk) {
      const double* const holds = block(node.args[0]).data();
      const std::int64_t i = std::find(holds, holds + walk.size(), 0) - holds;
      if (fault || i == walk.size()) return;
      const Binding::View& view = binding_.operands[node.index];
      const DType dtype = program_.operands[node.index].dtype;
      const std::byte* const element = view.data + walk.offsets(view.strides)[i] * size_of(dtype);
      fault = {node.index, walk.first() + i, to_integer(block(node.args[1])[i]),
               is_integer(dtype) ? load_integer(dtype, element)
                                 : to_integer(load_element(dtype, element))};
    });
    return fault;
  }

  /// Calls visit(position in the result, xs) for all the elements that a reduction takes in.
  template <class Visit>
  void for_each_element(const Node& node, Visit visit) {
    const Binding::PerDimension strides = binding_.dense_strides(node.varies);
    const double* const x = block(node.args[0]).data();
    const auto visit_run = [&](const Walk::Run& run) {
      if (run.step == 0 && !limited_) return visit(run.offset, std::span(x + run.first, run.count));
      for (int i = 0; i < run.count; ++i) {
        if (exists(run.first + i))
          visit(run.offset + i * run.step, std::span(x + run.first + i, 1));
      }
    };
    sweep(
        node.varies | node.axes, only(node.args[0]),
        [&](const Walk& walk) { walk.for_each_run(strides, visit_run); },
        is_limited(program_[node.args[0]].varies));
  }

  /// Sets `field` of each result to factor * the sum of term(result, x).
  template <class Term>
  void sum_into(NodeId id, double Reduced::* field, double factor, Term term) {
    const std::span<Reduced> results = slots_[id].results;
    if (sums_.size() < results.size()) sums_ = make<Sum>(std::ssize(results));
    const std::span<Sum> sums = sums_.first(results.size());
    std::ranges::fill(sums, Sum());
    for_each_element(program_[id], [&](std::int64_t at, std::span<const double> xs) {
      Sum sum = sums[at];
      for (const double x : xs) sum.add(term(results[at], x));
      sums[at] = sum;
    });
    for (std::size_t at = 0; at < sums.size(); ++at) results[at].*field = sums[at].value() * factor;
  }

  void reduce(NodeId id) {
    const Node& node = program_[id];
    const std::span<Reduced> results = slots_[id].results =
        make<Reduced>(binding_.count(node.varies));
    if (node.opcode == Opcode::kSum) {
      return sum_into(id, &Reduced::value, 1, [](const Reduced&, double x) { return x; });
    }
    const bool is_moments = node.type() == Type::kMoments;
    for (Reduced& result : results) result.value = -kInfinity;
    for_each_element(node, [&](std::int64_t at, std::span<const double> xs) {
      double& top = results[at].value;
      for (const double x : xs)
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
    sweep(0, only(node.args[1]), [&](const Walk&) { eps = block(node.args[1])[0]; });
    for (Reduced& r : slots_[id].results) {
      const double size = std::max(r.value, std::sqrt(eps));
      if (std::isfinite(size) && size > 0) {
        r.scale = std::ldexp(1.0, std::clamp(-std::ilogb(size), -1000, 1000));
      }
    }
    const double share = 1 / std::max(static_cast<double>(binding_.count(node.axes)), 1.0);
    const auto centered = [](const Reduced& r, double x) {
      return (x * r.scale - r.pivot) - r.remainder;
    };
    if (node.opcode == Opcode::kMoments) {
      sum_into(id, &Reduced::pivot, share, centered);
      sum_into(id, &Reduced::remainder, share, centered);
      // Folding the remainder in once makes the pivot of a constant row exact.
      for (Reduced& r : slots_[id].results) r.pivot += std::exchange(r.remainder, 0);
      sum_into(id, &Reduced::remainder, share, centered);
    }
    sum_into(id, &Reduced::value, share,
             [&](const Reduced& r, double x) { return centered(r, x) * centered(r, x); });
    for (Reduced& r : slots_[id].results) {
      if (r.value == 0) r.pivot /= std::exchange(r.scale, 1);  // Or eps * scale^2 may underflow.
      r.value = 1 / std::sqrt(r.value + eps * r.scale * r.scale);
    }
  }

  void flush(Block& values, const Walk& walk) const {
    if (!flush_) return;
    for (double& value : std::span(values).first(walk.size()))
      value =
          std::abs(value) < std::numeric_limits<float>::min() ? std::copysign(0.0, value) : value;
  }

  void compute(NodeId id, const Walk& walk) {
    const Node& node = program_[id];
    Block& out = block(id);
    const auto fill = [&](double value) { std::fill_n(out.begin(), walk.size(), value); };
    if (node.opcode == Opcode::kConstant) return fill(node.number);
    if (node.opcode == Opcode::kScalar) return fill(binding_.scalars[node.index]);
    if (node.opcode == Opcode::kCount) return fill(static_cast<double>(binding_.count(node.axes)));
    if (node.opcode == Opcode::kLoad || node.opcode == Opcode::kPick) return load(node, walk, out);
    if (node.opcode >= Opcode::kIndex && node.opcode <= Opcode::kLimit) {
      return place(node, walk, out);
    }
    if (node.form() == Form::kPart) return read_result(node, node.args[0], walk, out);
    if (node.form() == Form::kReduction && node.type() == Type::kFloat) {
      return read_result(node, id, walk, out);
    }
    if (node.form() != Form::kElementwise) return;
    const auto argument = [&](int i) { return block(std::max(node.args[i], 0)).data(); };
    fastest_apply()(node.opcode, argument(0), argument(1), argument(2),
                    std::span(out).first(walk.size()));
  }

  /// An index, or how the column compares with a position.
  void place(const Node& node, const Walk& walk, Block& out) {
    const bool is_index = node.opcode == Opcode::kIndex;
    const Offsets indices = walk.offsets(binding_.dense_strides(is_index ? node.axes : columns_));
    if (is_index) return void(std::copy_n(indices.begin(), walk.size(), out.begin()));
    for (int i = 0; i < walk.size(); ++i) {
      const std::int64_t position = to_integer(block(node.args[0])[i]);
      const bool holds =
          node.opcode == Opcode::kAt ? indices[i] == position : indices[i] < position;
      out[i] = holds ? 1 : 0;
    }
  }

  void read_result(const Node& node, NodeId reduction, const Walk& walk, Block& out) {
    const Node& source = program_[reduction];
    if (node.form() == Form::kReduction) {
      return walk.for_each_run(binding_.dense_strides(source.varies), [&](const Walk::Run& run) {
        const Reduced* const first = &slots_[reduction].results[run.offset];
        for (int i = 0; i < run.count; ++i) out[run.first + i] = first[i * run.step].value;
      });
    }
    const Offsets offsets = walk.offsets(binding_.dense_strides(source.varies));
    for (int i = 0; i < walk.size(); ++i) {
      const Reduced& r = slots_[reduction].results[offsets[i]];
      switch (node.opcode) {
        case Opcode::kNormalized:
          out[i] = ((block(source.args[0])[i] * r.scale - r.pivot) - r.remainder) * r.value;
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

  [[nodiscard]] std::int64_t column_offset(const Binding::View& view, std::int64_t column) const {
    std::int64_t offset = 0;
    for (int d = binding_.rank - 1; column > 0; --d) {
      if (!binding_.has(columns_, d)) continue;
      const std::int64_t outer = column < binding_.extents[d] ? 0 : column / binding_.extents[d];
      offset += (column - outer * binding_.extents[d]) * view.strides[d];
      column = outer;
    }
    return offset;
  }

  void load(const Node& node, const Walk& walk, Block& out) {
    const Binding::View& view = binding_.operands[node.index];
    const DType dtype = program_.operands[node.index].dtype;
    const bool picks = node.opcode == Opcode::kPick;
    Binding::PerDimension strides = view.strides;
    for (int d = 0; picks && d < binding_.rank; ++d)
      strides[d] *= binding_.has(columns_, d) ? 0 : 1;
    if (!picks && !(limited_ && is_limited(node.varies))) {
      walk.for_each_run(strides, [&](const Walk::Run& run) {
        load_run(dtype, view.data + run.offset * size_of(dtype), run.step,
                 std::span(out).subspan(run.first, run.count));
      });
      if (is_float(dtype)) flush(out, walk);
      return;
    }
    Offsets offsets = walk.offsets(strides);
    // Those that exist are loaded together, and then spread out.
    const std::int64_t cols = binding_.count(columns_);
    std::array<int, Walk::kBlock> places;
    int count = 0;
    for (int i = 0; i < walk.size(); ++i) {
      const double column = picks ? block(node.args[0])[i] : 0;
      if (picks ? column <= -1 || column >= static_cast<double>(cols) || cols == 0 : !exists(i))
        continue;
      offsets[count] =
          offsets[i] + (column >= 1 ? column_offset(view, static_cast<std::int64_t>(column)) : 0);
      places[count++] = i;
    }
    Block values;
    load_elements(dtype, view.data, std::span(offsets).first(count), values.data());
    std::fill_n(out.begin(), walk.size(), 0);
    for (int i = 0; i < count; ++i) out[places[i]] = values[i];
    flush(out, walk);
  }

  void store(const Node& node, const Walk& walk) {
    Block values;
    std::copy_n(block(node.args[0]).begin(), walk.size(), values.begin());
    if (limited_) {
      const auto pad = std::ranges::find_if(program_.nodes, [&](const Node& other) {
        return other.opcode == Opcode::kPad && other.index == node.index;
      });
      for (int i = 0; i < walk.size(); ++i) {
        if (!exists(i)) values[i] = pad == program_.nodes.end() ? 0 : block(pad->args[0])[i];
      }
    }
    flush(values, walk);
    const Binding::View& view = binding_.operands[node.index];
    const DType dtype = program_.operands[node.index].dtype;
    walk.for_each_run(view.strides, [&](const Walk::Run& run) {
      store_run(dtype, view.data + run.offset * size_of(dtype), run.step,
                std::span(values).subspan(run.first, run.count));
    });
  }

  const Program& program_;
  const Binding& binding_;
  std::pmr::memory_resource* memory_;
  std::span<Slot> slots_;
  std::span<Sum> sums_;
  AxisSet columns_;
  NodeId limit_;
  bool flush_;
  bool limited_ = false;  // The sweep in hand is.
};

}  // namespace

std::optional<DataFault> interpret(const Program& program, const Binding& binding,
                                   std::span<std::byte> memory) {
  if (const std::optional<Selection> selection = find_selection(program)) {
    interpret(*selection, SelectionBinding(*selection, binding));
    return std::nullopt;
  }
  std::pmr::monotonic_buffer_resource arena(memory.data(), memory.size(),
                                            std::pmr::new_delete_resource());
  return Interpreter(program, binding, arena).run();
}

std::int64_t interpreter_bytes(const Program& program, std::int64_t results) {
  const std::int64_t reductions = std::ranges::count(program.nodes, Form::kReduction, &Node::form);
  return program.size() * std::int64_t{sizeof(Slot)} +
         reductions * (results + 1) * std::int64_t{sizeof(Reduced) + sizeof(Sum)};
}

}  // namespace rowjit::ir
