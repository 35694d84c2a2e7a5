#include "jit/cpu/order.hpp"

#include <span>

#include "jit/cpu/vector/math.hpp"

namespace rowjit::jit::cpu {
namespace {

class OrderLowering {
 public:
  OrderLowering(const OrderStage& stage, const VectorTarget& target, bool flush)
      : b_(target),
        stage_(stage),
        flush_(flush),
        arguments_(b_.parameter(0)),
        result_(b_.parameter(1)),
        keys_(field(offsetof(Fields, keys))),
        count_(field(offsetof(Fields, count))) {}

  Function lower(int function) {
    b_.hoisting_constants([&] {
      if (function == kFindTops) return find_tops();
      if (function == kSumFrom) return sum_from();
      if (function == kSurvey) return survey();
      if (function >= kWeigh) return weigh(stage_.weights[function - kWeigh]);
      split(function == kSplit);
    });
    return b_.release();
  }

 private:
  using Fields = OrderArguments<double>;
  static_assert(sizeof(Fields) == sizeof(OrderArguments<float>));
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();
  // The first pass prefetches this far ahead, over the end of the row too.
  static constexpr int kAheadBytes = 4096;

  /// A few neighbouring vectors of keys, which start at element `first + offset`.
  struct Run {
    Int first;
    int offset;
    std::span<Reg> keys;
  };

  Int field(std::size_t offset) { return b_.load_int(b_.at(arguments_) + offset); }
  Reg number(std::size_t offset) { return b_.broadcast(b_.at(arguments_) + offset); }
  /// Where an array of lanes has vector `v` of the run.
  Address in_run(Int array, const Run& run, std::size_t v) {
    return b_.at(array, run.first, b_.lane_bytes()) +
           (run.offset + static_cast<int>(v) * width_) * b_.lane_bytes();
  }
  Reg only_if(Reg mask, Vector value) { return b_.apply(Op::kSelect, mask, value, b_.constant(0)); }

  /// `body` replaces the keys of each Run with terms, which `fold` reduces. Beyond the last key it
  /// gets `padding`.
  template <class Body>
  void for_each_chunk(DType dtype, double padding, Op fold, Body body) {
    const int size = static_cast<int>(size_of(dtype)), chunk = kChunkVectors * width_;
    const Int results = field(offsetof(Fields, chunks)), whole = b_.bit_and(count_, -chunk);
    const Lanes one = b_.first_lanes(1);
    const auto end_chunk = [&](Reg value) {
      for (int distance = 1; distance < width_; distance *= 2)
        value = b_.apply(fold, value, b_.apply_immediate(Op::kSwap, distance, value));
      b_.store(b_.at(results), b_.lane(), value, one);
      b_.advance(results, b_.lane_bytes());
    };
    b_.when({whole, Condition::kNotEqual, 0}, [&] {
      b_.count(0, whole, chunk, [&](Int first) {
        Reg value = kNoReg;
        for (int offset = 0; offset < chunk; offset += kMaxBundle * width_) {
          std::array<Reg, kMaxBundle> terms = {};
          for (int v = 0; v < kMaxBundle; ++v) {
            terms[v] = b_.load(b_.at(keys_, first, size) + (offset + v * width_) * size, dtype,
                               b_.all_lanes());
          }
          body(Run{first, offset, terms});
          const Reg low = b_.apply(fold, terms[0], terms[1]);
          const Reg all = b_.apply(fold, low, b_.apply(fold, terms[2], terms[3]));
          value = offset == 0 ? all : b_.apply(fold, value, all);
        }
        end_chunk(value);
      });
    });
    b_.when({whole, Condition::kLess, count_}, [&] {
      const Reg value = b_.variable_vector(b_.constant(fold == Op::kAdd ? 0 : -kInfinity));
      b_.count(whole, count_, width_, [&](Int first) {
        const Lanes lanes = b_.first_lanes(b_.min(b_.sub(count_, first), width_));
        const Reg loaded = b_.load(b_.at(keys_, first, size), dtype, lanes);
        Reg term = b_.apply(Op::kSelect, lanes.mask, loaded, b_.constant(padding));
        body(Run{first, 0, {&term, 1}});
        b_.apply(fold, value, term, {}, value);
      });
      end_chunk(value);
    });
  }

  /// The padding is NaN, which fails every comparison.
  template <class Body>
  void sum_each_chunk(Body body) {
    for_each_chunk(b_.lane(), std::numeric_limits<double>::quiet_NaN(), Op::kAdd, body);
  }

  void find_tops() {
    const DType dtype = stage_.dtype();
    const int size = static_cast<int>(size_of(dtype));
    const Int widened = field(offsetof(Fields, to));
    const Reg zero = b_.constant(0);
    const Reg nans = b_.compare(Predicate::kUnordered, zero, zero);
    const auto body = [&](const Run& run) {
      const int bytes = static_cast<int>(run.keys.size()) * width_ * size;
      for (int line = 0; line + kLineBytes <= bytes; line += kLineBytes)
        b_.prefetch(b_.at(keys_, run.first, size) + (run.offset * size + line + kAheadBytes));
      Reg found = b_.compare(Predicate::kUnordered, run.keys.front(), run.keys.back());
      if (run.keys.size() == kMaxBundle) {
        found = b_.apply(Op::kMaskOr, found,
                         b_.compare(Predicate::kUnordered, run.keys[1], run.keys[2]));
      }
      b_.apply(Op::kMaskOr, nans, found, {}, nans);
      for (std::size_t v = 0; v < run.keys.size() && dtype != b_.lane(); ++v)
        b_.store(in_run(widened, run, v), run.keys[v]);
    };
    for_each_chunk(dtype, -kInfinity, Op::kLarger, body);
    b_.store_int(b_.at(result_), b_.any(nans));
  }

  void sum_from() {
    const Int weights = field(offsetof(Fields, weights));
    const Reg low = number(offsetof(Fields, low));
    sum_each_chunk([&](const Run& run) {
      for (std::size_t v = 0; v < run.keys.size(); ++v) {
        const Reg reaches = b_.compare(Predicate::kLessEqual, low, run.keys[v]);
        run.keys[v] = only_if(reaches, in_run(weights, run, v));
      }
    });
  }

  void split(bool has_weights) {
    const Int weights = field(offsetof(Fields, weights)), end = field(offsetof(Fields, to));
    const Int orders = field(offsetof(Fields, pack_orders));
    const Reg low = number(offsetof(Fields, low)), high = number(offsetof(Fields, high));
    sum_each_chunk([&](const Run& run) {
      for (std::size_t v = 0; v < run.keys.size(); ++v) {
        const Reg key = run.keys[v], is_below = b_.compare(Predicate::kLessEqual, key, low);
        const Reg is_within =
            b_.apply(Op::kMaskAndNot, is_below, b_.compare(Predicate::kLessEqual, key, high));
        b_.append(end, key, is_within, orders);
        run.keys[v] = only_if(
            is_below, has_weights ? Vector(in_run(weights, run, v)) : Vector(b_.constant(1)));
      }
    });
    b_.store_int(b_.at(result_), end);
  }

  // A lane for each pivot, so it takes no branch and no sort.
  void survey() {
    const Int weights = field(offsetof(Fields, weights)), to = field(offsetof(Fields, to));
    const int size = b_.lane_bytes();
    b_.count(0, field(offsetof(Fields, pivots)), 2 * width_, [&](Int first) {
      std::array<Reg, 2> pivots = {}, masses = {};
      for (int v = 0; v < 2; ++v) {
        pivots[v] = b_.load(b_.at(keys_, first, size) + v * b_.vector_bytes());
        masses[v] = b_.variable_vector(b_.constant(0));
      }
      b_.count(0, count_, 4, [&](Int i) {
        std::array<std::array<Reg, 4>, 2> terms = {};
        for (int e = 0; e < 4; ++e) {
          const Reg key = b_.broadcast(b_.at(keys_, i, size) + e * size);
          const Reg weight = b_.broadcast(b_.at(weights, i, size) + e * size);
          for (int v = 0; v < 2; ++v)
            terms[v][e] = only_if(b_.compare(Predicate::kLessEqual, key, pivots[v]), weight);
        }
        for (int v = 0; v < 2; ++v) {
          const Reg low = b_.apply(Op::kAdd, terms[v][0], terms[v][1]);
          const Reg all = b_.apply(Op::kAdd, low, b_.apply(Op::kAdd, terms[v][2], terms[v][3]));
          b_.apply(Op::kAdd, masses[v], all, {}, masses[v]);
        }
      });
      for (int v = 0; v < 2; ++v)
        b_.store(b_.at(to, first, size) + v * b_.vector_bytes(), masses[v]);
    });
  }

  void weigh(const Weight& weight) {
    const ir::Program& program = weight.program;
    const Int to = field(offsetof(Fields, to));
    const Reg low = number(offsetof(Fields, low));
    std::vector<std::array<Reg, kMaxBundle>> values(program.size());
    const auto evaluate = [&](ir::NodeId id, std::size_t vectors) {
      const ir::Node& node = program[id];
      std::array<Arguments3, kMaxBundle> arguments = {};
      for (std::size_t v = 0; v < vectors; ++v) {
        for (std::size_t i = 0; i < node.arguments().size(); ++i)
          arguments[v][i] = values[node.args[i]][v];
      }
      compute(b_, node.opcode, std::span(arguments).first(vectors),
              std::span(values[id]).first(vectors), flush_);
    };
    for (ir::NodeId id = 0; id < program.size(); ++id) {
      const ir::Node& node = program[id];
      if (node.varies == ir::kPerElement) continue;
      if (node.opcode == ir::Opcode::kConstant) {
        values[id][0] = b_.constant(node.number);
      } else if (node.opcode == ir::Opcode::kLoad) {
        values[id][0] =
            number(offsetof(Fields, values) + (node.index - 1) * sizeof(Fields::Number));
      } else {
        evaluate(id, 1);
      }
      values[id].fill(Reg{values[id][0]});
    }
    sum_each_chunk([&](const Run& run) {
      for (ir::NodeId id = 0; id + 1 < program.size(); ++id) {
        if (program[id].varies != ir::kPerElement) continue;
        if (program[id].opcode == ir::Opcode::kLoad) {
          std::ranges::copy(run.keys, values[id].begin());
        } else {
          evaluate(id, run.keys.size());
        }
      }
      for (std::size_t v = 0; v < run.keys.size(); ++v) {
        const Reg reaches = b_.compare(Predicate::kLessEqual, low, run.keys[v]);
        run.keys[v] = only_if(reaches, values[program.nodes.back().args[0]][v]);
        b_.store(in_run(to, run, v), run.keys[v]);
      }
    });
  }

  Builder b_;
  const OrderStage& stage_;
  bool flush_;
  int width_ = b_.width();
  Int arguments_, result_, keys_, count_;
};

}  // namespace

Function lower_order(const OrderStage& stage, const VectorTarget& target, int function,
                     bool flush) {
  return OrderLowering(stage, target, flush).lower(function);
}

}  // namespace rowjit::jit::cpu
