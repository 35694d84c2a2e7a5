#include "jit/cpu/sweep/bundle.hpp"

#include <algorithm>

#include "base/dtypes.hpp"
#include "jit/cpu/sweep/reduction.hpp"
#include "jit/cpu/vector/math.hpp"

namespace rowjit::jit::cpu {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

class Bundle {
 public:
  Bundle(Lowering& lowering, const Sweep& sweep, std::span<const Chunk> chunks,
         const BundleOptions& options)
      : lowering_(lowering),
        b_(lowering.b),
        program_(lowering.program),
        sweep_(sweep),
        chunks_(chunks),
        options_(options),
        slots_(sweep.nodes.size()) {
    const auto count_uses = [&](NodeId user, int weight) {
      for (const NodeId argument : program_[user].arguments()) {
        if (Slot* const slot = slot_of(argument)) slot->uses += weight;
      }
    };
    for (const NodeId id : sweep.nodes) {
      if (!contains(sweep.recalls, id)) count_uses(id, 1);
    }
    // What is stored must be read before any store, so it counts as used more than once.
    for (const NodeId id : sweep.stores) count_uses(id, 2);
  }

  // A shallow sweep goes chunk by chunk, which takes the fewest registers.
  void emit() {
    const std::size_t together = sweep_.deep ? chunks_.size() : 1;
    std::vector<Store> stores;
    stores.reserve(sweep_.stores.size() * chunks_.size());
    for (std::size_t first = 0; first < chunks_.size(); first += together) {
      for (std::size_t at = 0; at < slots_.size(); ++at) evaluate(at, first, together);
      round(first, together, stores);
      if (!options_.stream.known()) continue;
      store(stores, false);
      stores.clear();
    }
    if (stores.empty()) return;
    // Each output's lines are finished before the next one's are begun.
    std::ranges::stable_sort(stores, {}, &Store::operand);
    b_.either(
        {options_.stream, Condition::kEqual, 0}, [&] { store(stores, false); },
        [&] { store(stores, true); });
  }

 private:
  struct Slot {
    std::array<Vector, kMaxBundle> values;
    int uses = 0;
  };

  struct Store {
    int operand;
    std::size_t chunk;
    DType dtype;
    Reg value;
  };

  /// How far the columns of a row's first vector lie beyond a position.
  struct Beyond {
    const RowValues* row;
    NodeId position;
    Reg lanes;
  };

  Slot* slot_of(NodeId id) {
    if ((program_[id].varies & ir::kPerColumn) == 0) return nullptr;
    if (options_.steady && contains(sweep_.steady, id)) return nullptr;
    return &slots_[ir::index_of(sweep_.nodes, id)];
  }

  Vector value(NodeId id, std::size_t chunk) {
    const Slot* const slot = slot_of(id);
    if (slot == nullptr) return chunks_[chunk].row->get(id);
    return loads_bytes(id) ? b_.apply(Op::kToFloat, slot->values[chunk]) : slot->values[chunk];
  }

  /// Its slot then has integers.
  [[nodiscard]] bool loads_bytes(NodeId id) const {
    const Node& node = program_[id];
    return node.opcode == Opcode::kLoad && lowering_.dtype(node.index) == DType::boolean;
  }

  /// Whether it makes a mask of such a load.
  bool tests_bytes(const Node& node) {
    if (node.opcode != Opcode::kLess || !loads_bytes(node.args[1])) return false;
    const Node& bound = program_[node.args[0]];
    return bound.opcode == Opcode::kConstant && bound.number == 0 &&
           slot_of(node.args[1]) != nullptr;
  }

  [[nodiscard]] bool shares_column(std::size_t chunk) const {
    return chunk > 0 && chunk < chunks_.size() &&
           (options_.across_rows || chunks_[chunk].offset == chunks_[chunk - 1].offset);
  }

  [[nodiscard]] DType dtype_at(int operand, std::size_t chunk) const {
    return cpu::dtype_at(lowering_, *chunks_[chunk].pointers, operand);
  }

  Address address(Address pointer, std::int64_t size, std::size_t chunk) {
    return b_.at(pointer, options_.across_rows ? 0 : options_.column, size) +
           chunks_[chunk].offset * size;
  }
  Address operand_address(int operand, std::size_t chunk) {
    return address(chunks_[chunk].pointers->operands[operand], size_of(dtype_at(operand, chunk)),
                   chunk);
  }
  Address kept_address(NodeId id, std::size_t chunk) {
    return address(chunks_[chunk].pointers->kept[lowering_.kept_number(id)], b_.lane_bytes(),
                   chunk);
  }

  [[nodiscard]] Lanes scratch_lanes(std::size_t chunk) const {
    return chunks_[chunk].pointers->scratch_is_padded ? b_.all_lanes() : chunks_[chunk].lanes;
  }

  void evaluate(std::size_t at, std::size_t first, std::size_t count) {
    const NodeId id = sweep_.nodes[at];
    const Node& node = program_[id];
    Slot& slot = slots_[at];
    const bool recalled = contains(sweep_.recalls, id), kept = contains(sweep_.keeps, id);
    if (options_.steady && contains(sweep_.steady, id)) return;
    const bool passes = options_.steady && lowering_.is_limit_mask(id);
    if (node.form() == ir::Form::kElementwise && !recalled && !passes && !tests_bytes(node)) {
      elementwise(node, slot, first, count);
    } else {
      for (std::size_t chunk = first; chunk < first + count; ++chunk) {
        Vector& result = slot.values[chunk];
        if (recalled) {
          result = load(kept_address(id, chunk), b_.lane(), scratch_lanes(chunk));
        } else if (passes) {
          result = value(node.args[1], chunk);
        } else if (tests_bytes(node)) {
          result = b_.compare(Predicate::kGreaterLanes, slot_of(node.args[1])->values[chunk],
                              b_.constant(0));
        } else if (node.form() == ir::Form::kPositional) {
          result = compare_column(node, chunk);
        } else if (node.opcode == Opcode::kLoad) {
          result = node.varies == ir::kPerColumn && shares_column(chunk) ? slot.values[chunk - 1]
                                                                         : load(node, chunk);
        } else if (node.opcode == Opcode::kAccumulate) {
          accumulate(node, slot, chunk);
        } else {
          reduce(id, chunk);
        }
        // With one use, a load can be part of that instruction.
        const bool shared = node.varies == ir::kPerColumn && shares_column(chunk + 1);
        if (result.in_memory() && (slot.uses > 1 || shared || kept))
          result = b_.in_register(result);
      }
    }
    for (std::size_t chunk = first; kept && chunk < first + count; ++chunk) {
      b_.store(kept_address(id, chunk), b_.lane(), slot.values[chunk].reg, scratch_lanes(chunk));
    }
  }

  void elementwise(const Node& node, Slot& slot, std::size_t first, std::size_t count) {
    std::array<Arguments3, kMaxBundle> arguments;
    std::array<Reg, kMaxBundle> results = {};
    const auto is_repeat = [&](std::size_t chunk) {
      return node.varies == ir::kPerColumn && shares_column(chunk);
    };
    std::size_t distinct = 0;
    for (std::size_t chunk = first; chunk < first + count; ++chunk) {
      if (is_repeat(chunk)) continue;
      for (std::size_t i = 0; i < node.arguments().size(); ++i) {
        arguments[distinct][i] = value(node.args[i], chunk);
      }
      ++distinct;
    }
    if (distinct > 0) {
      compute(b_, node.opcode, std::span(arguments).first(distinct),
              std::span(results).first(distinct), program_.flush_subnormals);
    }
    for (std::size_t chunk = first, next = 0; chunk < first + count; ++chunk) {
      slot.values[chunk] = is_repeat(chunk) ? slot.values[chunk - 1] : results[next++];
    }
  }

  Reg compare_column(const Node& node, std::size_t chunk) {
    RowValues* const row = chunks_[chunk].row;
    const Predicate predicate = node.opcode == Opcode::kAt ? Predicate::kEqual : Predicate::kLess;
    if (options_.across_rows)
      return b_.compare(predicate, b_.constant(0), row->distance(node.args[0], options_.column));
    auto found = std::ranges::find_if(beyond_, [&](const Beyond& known) {
      return known.row == row && known.position == node.args[0];
    });
    if (found == beyond_.end()) {
      if (lane_numbers_ == kNoReg) lane_numbers_ = b_.apply(Op::kLaneNumbers, {});
      const Reg lanes =
          b_.apply(Op::kSub, lane_numbers_, row->distance(node.args[0], options_.column));
      found = beyond_.insert(found, {row, node.args[0], lanes});
    }
    return b_.compare(predicate, found->lanes, b_.constant(-chunks_[chunk].offset));
  }

  Vector load(const Node& node, std::size_t chunk) {
    const DType dtype = dtype_at(node.index, chunk);
    const auto converted = [&](Reg loaded) {
      return is_integer(dtype) ? b_.as_float(dtype, loaded) : loaded;
    };
    if (options_.across_rows && node.varies == ir::kPerColumn) {
      const Address pointer = chunks_[chunk].pointers->operands[node.index];
      return converted(b_.broadcast(b_.at(pointer, options_.column, size_of(dtype)), dtype));
    }
    const Vector loaded = load(operand_address(node.index, chunk), dtype, chunks_[chunk].lanes);
    return loaded.in_memory() ? loaded : converted(loaded.reg);
  }

  Vector load(Address from, DType dtype, const Lanes& lanes) {
    if (dtype == b_.lane() && lanes.all()) return from;
    return b_.load(from, dtype, lanes);
  }

  void accumulate(const Node& node, Slot& slot, std::size_t chunk) {
    const Address place = operand_address(node.index, chunk);
    const Vector before = shares_column(chunk) ? slot.values[chunk - 1]
                                               : load(place, b_.lane(), scratch_lanes(chunk));
    const Reg after =
        b_.apply(Op::kFma, value(node.args[0], chunk), value(node.args[1], chunk), before);
    slot.values[chunk] = after;
    if (!shares_column(chunk + 1)) b_.store(place, b_.lane(), after, scratch_lanes(chunk));
  }

  void reduce(NodeId id, std::size_t chunk) {
    const Node& node = program_[id];
    const Reduction reduction(lowering_, id);
    Reg& chain = chunks_[chunk].chains[ir::index_of(sweep_.reductions, id)];
    const Lanes& lanes = chunks_[chunk].lanes;
    const bool masked = !lanes.all() && !options_.across_rows;
    const Reg variable = options_.chains_are_variables ? chain : kNoReg;
    const Reg into = masked ? kNoReg : variable;
    const Vector x = value(node.args[0], chunk);
    Reg next = kNoReg;
    if (node.opcode == Opcode::kDot || node.opcode == Opcode::kHeadMean) {
      // The head is scaled term by term, so that its sum cannot overflow.
      const Vector factor = node.opcode == Opcode::kDot ? value(node.args[1], chunk)
                                                        : b_.constant(1.0 / lowering_.order.head);
      next = chain == kNoReg ? b_.apply(Op::kMul, x, factor)
                             : b_.apply(Op::kFma, x, factor, chain, into);
    } else {
      next = chain == kNoReg ? b_.in_register(x) : reduction.combine(chain, x, into);
    }
    if (masked) {
      next = b_.apply(Op::kSelect, lanes.mask, next, chain == kNoReg ? reduction.identity() : chain,
                      variable);
    }
    chain = next;
  }

  /// The chunk that shares a store with this one, since two vectors of bf16 are rounded for little
  /// more than one. Or else the chunk itself.
  [[nodiscard]] std::size_t partner(DType dtype, std::size_t chunk) const {
    const Chunk& own = chunks_[chunk];
    if (dtype != DType::bf16 || !own.lanes.all()) return chunk;
    const auto found = std::ranges::find_if(chunks_, [&](const Chunk& other) {
      return other.pointers == own.pointers && other.offset == (own.offset ^ b_.width()) &&
             other.lanes.all();
    });
    return found == chunks_.end() ? chunk : found - chunks_.begin();
  }

  /// Adds what is ready to be stored once these chunks are evaluated.
  void round(std::size_t first, std::size_t count, std::vector<Store>& stores) {
    for (const NodeId id : sweep_.stores) {
      const int operand = program_[id].index;
      const NodeId source = program_[id].args[0];
      const DType dtype = lowering_.dtype(operand);
      for (std::size_t chunk = first; chunk < first + count; ++chunk) {
        const std::size_t other = partner(dtype, chunk);
        if (other > chunk) continue;
        const Reg result = value(source, chunk).reg;
        if (other < chunk) {
          stores.push_back(
              {operand, other, DType::f32, b_.pack_bf16(value(source, other).reg, result)});
        } else {
          const bool is_rounded =
              dtype == DType::bf16 && program_[source].opcode == Opcode::kRoundBf16;
          stores.push_back(
              {operand, chunk, dtype, is_rounded ? result : b_.round_for(dtype, result)});
        }
      }
    }
  }

  void store(std::span<const Store> stores, bool streams) {
    for (const auto& [operand, chunk, dtype, result] : stores) {
      const Address to = operand_address(operand, chunk);
      if (streams) {
        b_.stream(to, dtype, result);
        continue;
      }
      const std::int64_t offset = chunks_[chunk].offset * size_of(lowering_.dtype(operand));
      if (!options_.prefetch_stores.is(0) && offset % kLineBytes == 0)
        b_.prefetch(b_.at(to, options_.prefetch_stores));
      b_.store(to, dtype, result, chunks_[chunk].lanes);
    }
  }

  Lowering& lowering_;
  Builder& b_;
  const ir::Program& program_;
  const Sweep& sweep_;
  std::span<const Chunk> chunks_;
  const BundleOptions& options_;
  std::vector<Slot> slots_;  // One for each of the sweep's nodes.
  std::vector<Beyond> beyond_;
  Reg lane_numbers_ = kNoReg;
};

}  // namespace

void emit_bundle(Lowering& lowering, const Sweep& sweep, std::span<const Chunk> chunks,
                 const BundleOptions& options) {
  Bundle(lowering, sweep, chunks, options).emit();
}

}  // namespace rowjit::jit::cpu
