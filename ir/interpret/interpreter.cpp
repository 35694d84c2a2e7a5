// A pass computes its steps a block of elements at a time, each in a loop of its own.
#include "ir/interpret/interpreter.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory_resource>
#include <span>
#include <utility>

#include "base/elements.hpp"
#include "base/vectorized.hpp"
#include "ir/arithmetic.hpp"
#include "ir/interpret/order_interpreter.hpp"
#include "ir/interpret/passes.hpp"
#include "ir/interpret/rank_interpreter.hpp"
#include "ir/interpret/walk.hpp"
#include "ir/ordering.hpp"

namespace rowjit::ir {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
using Offsets = Walk::Offsets;

using Block = std::array<double, Walk::kBlock>;

// A division, a root or a logarithm that repeats this often is computed once.
constexpr std::int64_t kRepeatsToShare = 8;

template <class Function>
void apply_to(Function function, const double* __restrict a, const double* __restrict b,
              const double* __restrict c, double* __restrict out, std::int64_t count) {
#pragma GCC unroll 2
  for (std::int64_t i = 0; i < count; ++i) out[i] = function(a[i], b[i], c[i]);
}

bool is_dear(Opcode opcode) {
  return opcode == Opcode::kDiv || opcode == Opcode::kSqrt || opcode == Opcode::kLog ||
         opcode == Opcode::kExp || is_composite(opcode);
}

/// One position of a reduction's result.
struct Reduced {
  Sum sum;           // The one in hand.
  double value = 0;  // A sum, a maximum, a top, or the reciprocal deviation of x * scale.
  double total = 0;  // Of exp_sum.
  double scale = 1, pivot = 0, remainder = 0;  // The mean of x * scale is pivot + remainder.
};

/// What the interpreter has for each node.
struct alignas(64) Slot {
  Block block;
  Reduced* results;
};

class Interpreter {
 public:
  Interpreter(const Program& program, const Binding& binding, std::pmr::memory_resource& memory)
      : program_(program),
        binding_(binding),
        memory_(&memory),
        slots_(make<Slot>(program.size())),
        flush_(program.flush_subnormals &&
               std::ranges::count(program.operands, DType::f64, &Operand::dtype) == 0) {}

  std::optional<DataFault> run(std::span<const Pass> passes) {
    for (const Pass& pass : passes) {
      pass_ = &pass;
      const Opcode opcode = pass.roots.empty() ? Opcode::kConstant : program_[pass.roots[0]].opcode;
      if (info(opcode).form == Form::kReduction) {
        reduce(pass.roots[0]);
      } else if (opcode == Opcode::kExpect) {
        if (const std::optional<DataFault> fault = find_fault(pass.roots[0])) return fault;
      } else {
        sweep([&](const Walk& walk) {
          for (const NodeId id : pass.roots) store(program_[id], walk);
        });
      }
    }
    return std::nullopt;
  }

 private:
  template <class T>
  T* make(std::int64_t count) {
    T* const items = std::pmr::polymorphic_allocator<T>(memory_).allocate(count);
    std::uninitialized_default_construct_n(items, count);
    return items;
  }

  Block& block(NodeId id) { return slots_[id].block; }
  std::span<Reduced> results(NodeId id) {
    return {slots_[id].results, static_cast<std::size_t>(binding_.count(program_[id].varies))};
  }
  [[nodiscard]] bool is_limited() const { return pass_->limit != kNoNode; }
  /// Whether element `i` of the block lies before the limit.
  bool exists(int i) { return !is_limited() || block(pass_->limit)[i] != 0; }

  template <class Visit>
  void sweep(Visit visit) {
    for (Walk walk(binding_, pass_->axes); walk.next();) {
      // What is fixed stays from the first block, which is the largest.
      compute(std::span(pass_->steps).subspan(walk.first() == 0 ? 0 : pass_->fixed), walk);
      visit(walk);
    }
  }

  std::optional<DataFault> find_fault(NodeId id) {
    const Node& node = program_[id];
    std::optional<DataFault> fault;
    sweep([&](const Walk& walk) {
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

  /// Calls visit(result, xs) for all the elements that the pass's reductions take in.
  template <class Visit>
  void for_each_element(Visit visit) {
    sweep([&](const Walk& walk) {
      for (const NodeId id : pass_->roots) {
        const double* const x = block(program_[id].args[0]).data();
        walk.for_each_run(binding_.dense_strides(program_[id].varies), [&](const Walk::Run& run) {
          Reduced* const first = slots_[id].results + run.offset;
          if (run.step == 0 && !is_limited())
            return visit(*first, std::span(x + run.first, run.count));
          for (int i = 0; i < run.count; ++i) {
            if (exists(run.first + i)) visit(first[i * run.step], std::span(x + run.first + i, 1));
          }
        });
      }
    });
  }

  /// Sets `field` of each result to factor * the sum of term(result, x).
  template <class Term>
  void sum_into(double Reduced::* field, double factor, Term term) {
    for_each_element([&](Reduced& result, std::span<const double> xs) {
      Sum sum = result.sum;
      for (const double x : xs) sum.add(term(result, x));
      result.sum = sum;
    });
    for (const NodeId id : pass_->roots) {
      for (Reduced& r : results(id)) r.*field = std::exchange(r.sum, {}).value() * factor;
    }
  }

  void reduce(NodeId id) {
    for (const NodeId root : pass_->roots)
      slots_[root].results = make<Reduced>(binding_.count(program_[root].varies));
    const Node& node = program_[id];
    if (node.opcode == Opcode::kSum)
      return sum_into(&Reduced::value, 1, [](const Reduced&, double x) { return x; });
    const bool is_moments = node.type() == Type::kMoments;
    for (Reduced& result : results(id)) result.value = -kInfinity;
    for_each_element([&](Reduced& result, std::span<const double> xs) {
      double& top = result.value;
      for (const double x : xs)
        top = evaluate(Opcode::kMaximum, top, is_moments ? std::abs(x) : x, 0);
    });
    if (is_moments) return finish_moments(id);
    if (node.opcode == Opcode::kExpSum) {
      for (Reduced& result : results(id))
        result.value = result.value == -kInfinity ? 0 : result.value;
      sum_into(&Reduced::total, 1,
               [](const Reduced& r, double x) { return std::exp(x - r.value); });
    }
  }

  // On entry each `value` is the largest magnitude. Scaling it to about 1 keeps the squares of f64
  // data in range.
  void finish_moments(NodeId id) {
    const Node& node = program_[id];
    const double eps = block(node.args[1])[0];
    for (Reduced& r : results(id)) {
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
      sum_into(&Reduced::pivot, share, centered);
      sum_into(&Reduced::remainder, share, centered);
      // Folding the remainder in once makes the pivot of a constant row exact.
      for (Reduced& r : results(id)) r.pivot += std::exchange(r.remainder, 0);
      sum_into(&Reduced::remainder, share, centered);
    }
    sum_into(&Reduced::value, share,
             [&](const Reduced& r, double x) { return centered(r, x) * centered(r, x); });
    for (Reduced& r : results(id)) {
      if (r.value == 0) r.pivot /= std::exchange(r.scale, 1);  // Or eps * scale^2 may underflow.
      r.value = 1 / std::sqrt(r.value + eps * r.scale * r.scale);
    }
  }

  void flush(Block& values, const Walk& walk) const {
    if (!flush_) return;
    vectorized([&] {
      for (double& value : std::span(values).first(walk.size()))
        value =
            std::abs(value) < std::numeric_limits<float>::min() ? std::copysign(0.0, value) : value;
    });
  }

  void compute(std::span<const NodeId> steps, const Walk& walk) {
    vectorized([&] {
      for (const NodeId id : steps) compute(id, walk);
    });
  }

  void compute(NodeId id, const Walk& walk) {
    const Node& node = program_[id];
    Block& out = block(id);
    if (node.form() == Form::kElementwise) {
      if (is_dear(node.opcode) && walk.repeats(binding_, node.varies) >= kRepeatsToShare)
        return compute_for_runs(node, walk, out);
      return with_function(node.opcode, [&](auto function) {
        apply_to(function, argument(node, 0), argument(node, 1), argument(node, 2), out.data(),
                 walk.size());
      });
    }
    if (node.opcode <= Opcode::kCount) {
      std::fill_n(out.begin(), walk.size(),
                  node.opcode == Opcode::kConstant ? node.number
                  : node.opcode == Opcode::kScalar
                      ? binding_.scalars[node.index]
                      : static_cast<double>(binding_.count(node.axes)));
    } else if (node.opcode == Opcode::kLoad || node.opcode == Opcode::kPick) {
      load(node, walk, out);
    } else if (node.opcode >= Opcode::kIndex && node.opcode <= Opcode::kLimit) {
      place(node, walk, out);
    } else {
      read_result(node, node.form() == Form::kPart ? node.args[0] : id, walk, out);
    }
  }

  const double* argument(const Node& node, int i) {
    return block(std::max(node.args[i], 0)).data();
  }

  [[gnu::noinline]] void compute_for_runs(const Node& node, const Walk& walk, Block& out) {
    const double* const a = argument(node, 0);
    const double* const b = argument(node, info(node.opcode).arity() - 1);
    walk.for_each_run(binding_.dense_strides(node.varies), [&](const Walk::Run& run) {
      std::fill_n(&out[run.first], run.count, evaluate(node.opcode, a[run.first], b[run.first], 0));
    });
  }

  /// An index, or how the column compares with a position.
  [[gnu::noinline]] void place(const Node& node, const Walk& walk, Block& out) {
    const bool is_index = node.opcode == Opcode::kIndex;
    const Offsets indices =
        walk.offsets(binding_.dense_strides(is_index ? node.axes : program_.column_axes()));
    if (is_index) return void(std::copy_n(indices.begin(), walk.size(), out.begin()));
    for (int i = 0; i < walk.size(); ++i) {
      const std::int64_t position = to_integer(block(node.args[0])[i]);
      const bool holds =
          node.opcode == Opcode::kAt ? indices[i] == position : indices[i] < position;
      out[i] = holds ? 1 : 0;
    }
  }

  [[gnu::noinline]] void read_result(const Node& node, NodeId reduction, const Walk& walk,
                                     Block& out) {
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

  [[gnu::noinline]] void load(const Node& node, const Walk& walk, Block& out) {
    const Binding::View& view = binding_.operands[node.index];
    const DType dtype = program_.operands[node.index].dtype;
    if (node.opcode == Opcode::kLoad && !(is_limited() && node.varies == pass_->axes)) {
      walk.for_each_run(view.strides, [&](const Walk::Run& run) {
        load_run(dtype, view.data + run.offset * size_of(dtype), run.step,
                 std::span(out).subspan(run.first, run.count));
      });
    } else {
      const Offsets offsets =
          node.opcode == Opcode::kPick ? picked(node, walk) : before_limit(view, walk);
      load_elements(dtype, view.data, std::span(offsets).first(walk.size()), out.data());
    }
    if (is_float(dtype)) flush(out, walk);
  }

  Offsets before_limit(const Binding::View& view, const Walk& walk) {
    Offsets offsets = walk.offsets(view.strides);
    for (int i = 0; i < walk.size(); ++i) offsets[i] = exists(i) ? offsets[i] : kNoElement;
    return offsets;
  }

  Offsets picked(const Node& node, const Walk& walk) {
    const Binding::PerDimension strides = binding_.operands[node.index].strides;
    const AxisSet columns = program_.column_axes();
    Binding::PerDimension of_rows = strides;
    for (int d = 0; d < binding_.rank; ++d) of_rows[d] *= binding_.has(columns, d) ? 0 : 1;
    Offsets offsets = walk.offsets(of_rows);
    const Walk row(binding_, columns);
    const auto end = static_cast<double>(row.total());
    const double before = end > 0 ? -1 : 0;
    for (int i = 0, size = walk.size(); i < size; ++i) {
      const double given = block(node.args[0])[i], column = std::isnan(given) ? 0 : given;
      offsets[i] = column > before && column < end
                       ? offsets[i] + row.offset_of(static_cast<std::int64_t>(column), strides)
                       : kNoElement;
    }
    return offsets;
  }

  void store(const Node& node, const Walk& walk) {
    Block changed;
    const bool changes = flush_ || is_limited();
    Block& values = changes ? changed : block(node.args[0]);
    if (changes) std::copy_n(block(node.args[0]).begin(), walk.size(), values.begin());
    if (is_limited()) {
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
  Slot* slots_;
  bool flush_;
  const Pass* pass_ = nullptr;  // The one in hand.
};

}  // namespace

std::optional<DataFault> interpret(const Program& program, const Binding& binding) {
  if (orders(program)) return interpret_in_order(program, binding);
  if (const std::optional<Ranking> ranking = find_ranking(program)) {
    interpret(*ranking, RankBinding(*ranking, binding));
    return std::nullopt;
  }
  std::pmr::monotonic_buffer_resource arena(std::pmr::new_delete_resource());
  return Interpreter(program, binding, arena).run(plan_passes(program));
}

}  // namespace rowjit::ir
