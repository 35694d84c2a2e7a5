#include "jit/x86/bundle.hpp"

#include "jit/x86/math.hpp"
#include "jit/x86/reduction.hpp"

namespace rowjit::jit::x86 {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

class Bundle {
 public:
  Bundle(Lowering& lowering, const Sweep& sweep, std::span<const Piece> pieces,
         const BundleOptions& options)
      : lowering_(lowering),
        b_(lowering.b),
        program_(lowering.program),
        sweep_(sweep),
        pieces_(pieces),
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

  // A shallow sweep goes piece by piece, which takes the fewest registers.
  void emit() {
    const std::size_t together = sweep_.deep ? pieces_.size() : 1;
    std::vector<Store> stores;
    stores.reserve(sweep_.stores.size() * pieces_.size());
    for (std::size_t first = 0; first < pieces_.size(); first += together) {
      for (std::size_t at = 0; at < slots_.size(); ++at) evaluate(at, first, together);
      round(first, together, stores);
      if (!options_.stream.known()) continue;
      store(stores, 0);
      stores.clear();
    }
    if (stores.empty()) return;
    const auto with = [&](int alignment) { return [&, alignment] { store(stores, alignment); }; };
    b_.either({options_.stream, Condition::kEqual, 0}, with(0), [&] {
      // On AVX2, two halves are as fast as a whole vector.
      if (b_.isa() == Isa::avx2) return with(16)();
      b_.either({options_.stream, Condition::kLess, b_.vector_bytes()}, with(16),
                with(b_.vector_bytes()));
    });
  }

 private:
  struct Slot {
    std::array<Vector, kMaxBundle> values;
    int uses = 0;
  };

  struct Store {
    int operand;
    std::size_t piece;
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

  Vector value(NodeId id, std::size_t piece) {
    const Slot* const slot = slot_of(id);
    if (slot == nullptr) return pieces_[piece].row->get(id);
    return loads_bytes(id) ? b_.apply(Op::kToFloat, slot->values[piece]) : slot->values[piece];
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

  [[nodiscard]] bool shares_column(std::size_t piece) const {
    return piece > 0 && piece < pieces_.size() &&
           (options_.across_rows || pieces_[piece].offset == pieces_[piece - 1].offset);
  }

  [[nodiscard]] DType dtype_at(int operand, std::size_t piece) const {
    const bool widened = (pieces_[piece].pointers->widened >> operand & 1) != 0;
    return widened ? DType::f32 : lowering_.dtype(operand);
  }

  Address address(Address pointer, std::int64_t size, std::size_t piece) {
    return b_.at(pointer, options_.across_rows ? 0 : options_.column, size) +
           pieces_[piece].offset * size;
  }
  Address operand_address(int operand, std::size_t piece) {
    return address(pieces_[piece].pointers->operands[operand], size_of(dtype_at(operand, piece)),
                   piece);
  }
  Address kept_address(NodeId id, std::size_t piece) {
    return address(pieces_[piece].pointers->kept[lowering_.kept_number(id)], 4, piece);
  }

  [[nodiscard]] Lanes kept_lanes(std::size_t piece) const {
    return pieces_[piece].pointers->kept_is_padded ? b_.all_lanes() : pieces_[piece].lanes;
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
      for (std::size_t piece = first; piece < first + count; ++piece) {
        Vector& result = slot.values[piece];
        if (recalled) {
          result = load(kept_address(id, piece), DType::f32, kept_lanes(piece));
        } else if (passes) {
          result = value(node.args[1], piece);
        } else if (tests_bytes(node)) {
          result = b_.compare(Predicate::kGreaterLanes, slot_of(node.args[1])->values[piece],
                              b_.constant(0));
        } else if (node.form() == ir::Form::kPositional) {
          result = compare_column(node, piece);
        } else if (node.opcode == Opcode::kLoad) {
          result = node.varies == ir::kPerColumn && shares_column(piece) ? slot.values[piece - 1]
                                                                         : load(node, piece);
        } else if (node.opcode == Opcode::kAccumulate) {
          accumulate(node, slot, piece);
        } else {
          reduce(id, piece);
        }
        // With one use, a load can be part of that instruction.
        const bool shared = node.varies == ir::kPerColumn && shares_column(piece + 1);
        if (result.in_memory() && (slot.uses > 1 || shared || kept))
          result = b_.in_register(result);
      }
    }
    for (std::size_t piece = first; kept && piece < first + count; ++piece) {
      b_.store(kept_address(id, piece), DType::f32, slot.values[piece].reg, kept_lanes(piece));
    }
  }

  void elementwise(const Node& node, Slot& slot, std::size_t first, std::size_t count) {
    std::array<Arguments3, kMaxBundle> arguments;
    std::array<Reg, kMaxBundle> results = {};
    const auto is_repeat = [&](std::size_t piece) {
      return node.varies == ir::kPerColumn && shares_column(piece);
    };
    std::size_t distinct = 0;
    for (std::size_t piece = first; piece < first + count; ++piece) {
      if (is_repeat(piece)) continue;
      for (std::size_t i = 0; i < node.arguments().size(); ++i) {
        arguments[distinct][i] = value(node.args[i], piece);
      }
      ++distinct;
    }
    if (distinct > 0) {
      compute(b_, node.opcode, std::span(arguments).first(distinct),
              std::span(results).first(distinct), program_.flush_subnormals);
    }
    for (std::size_t piece = first, next = 0; piece < first + count; ++piece) {
      slot.values[piece] = is_repeat(piece) ? slot.values[piece - 1] : results[next++];
    }
  }

  Reg compare_column(const Node& node, std::size_t piece) {
    RowValues* const row = pieces_[piece].row;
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
    return b_.compare(predicate, found->lanes,
                      b_.constant(static_cast<float>(-pieces_[piece].offset)));
  }

  Vector load(const Node& node, std::size_t piece) {
    const DType dtype = dtype_at(node.index, piece);
    if (options_.across_rows && node.varies == ir::kPerColumn) {
      const Address pointer = pieces_[piece].pointers->operands[node.index];
      return b_.broadcast(b_.at(pointer, options_.column, size_of(dtype)), dtype);
    }
    return load(operand_address(node.index, piece), dtype, pieces_[piece].lanes);
  }

  Vector load(Address from, DType dtype, const Lanes& lanes) {
    if (dtype == DType::f32 && lanes.all()) return from;
    return b_.load(from, dtype, lanes);
  }

  // Partial sums are padded, so a whole vector is always in bounds.
  void accumulate(const Node& node, Slot& slot, std::size_t piece) {
    const Address place = operand_address(node.index, piece);
    const Vector before = shares_column(piece) ? slot.values[piece - 1] : place;
    const Reg after =
        b_.apply(Op::kFma, value(node.args[0], piece), value(node.args[1], piece), before);
    slot.values[piece] = after;
    if (!shares_column(piece + 1)) b_.store(place, after);
  }

  void reduce(NodeId id, std::size_t piece) {
    const Node& node = program_[id];
    const Reduction reduction(lowering_, id);
    Reg& chain = pieces_[piece].chains[ir::index_of(sweep_.reductions, id)];
    const Lanes& lanes = pieces_[piece].lanes;
    const bool masked = !lanes.all() && !options_.across_rows;
    const Reg variable = options_.chains_are_variables ? chain : kNoReg;
    const Reg into = masked ? kNoReg : variable;
    const Vector x = value(node.args[0], piece);
    Reg next = kNoReg;
    if (node.opcode == Opcode::kDot || node.opcode == Opcode::kHeadMean) {
      // The head is scaled term by term, so that its sum cannot overflow.
      const Vector factor = node.opcode == Opcode::kDot
                                ? value(node.args[1], piece)
                                : b_.constant(1.0F / static_cast<float>(lowering_.order.head));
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

  /// The piece that shares a store with this one, since two vectors of bf16 are rounded for little
  /// more than one. Or else the piece itself.
  [[nodiscard]] std::size_t partner(DType dtype, std::size_t piece) const {
    const Piece& own = pieces_[piece];
    if (dtype != DType::bf16 || !own.lanes.all()) return piece;
    const auto found = std::ranges::find_if(pieces_, [&](const Piece& other) {
      return other.pointers == own.pointers && other.offset == (own.offset ^ b_.width()) &&
             other.lanes.all();
    });
    return found == pieces_.end() ? piece : found - pieces_.begin();
  }

  /// Adds what is ready to be stored once these pieces are evaluated.
  void round(std::size_t first, std::size_t count, std::vector<Store>& stores) {
    for (const NodeId id : sweep_.stores) {
      const int operand = program_[id].index;
      const NodeId source = program_[id].args[0];
      const DType dtype = lowering_.dtype(operand);
      for (std::size_t piece = first; piece < first + count; ++piece) {
        const std::size_t other = partner(dtype, piece);
        if (other > piece) continue;
        const Reg result = value(source, piece).reg;
        if (other < piece) {
          stores.push_back(
              {operand, other, DType::f32, b_.pack_bf16(value(source, other).reg, result)});
        } else {
          const bool is_rounded = program_[source].opcode == Opcode::kRoundBf16;
          stores.push_back(
              {operand, piece, dtype, is_rounded ? result : b_.round_for(dtype, result)});
        }
      }
    }
  }

  void store(std::span<const Store> stores, int stream_alignment) {
    for (const auto& [operand, piece, dtype, result] : stores) {
      const Address to = operand_address(operand, piece);
      if (stream_alignment != 0) {
        b_.stream(to, dtype, result, stream_alignment);
        continue;
      }
      const std::int64_t offset = pieces_[piece].offset * size_of(lowering_.dtype(operand));
      if (options_.prefetch_stores > 0 && offset % kLineBytes == 0)
        b_.prefetch(to + options_.prefetch_stores);
      b_.store(to, dtype, result, pieces_[piece].lanes);
    }
  }

  Lowering& lowering_;
  Builder& b_;
  const ir::Program& program_;
  const Sweep& sweep_;
  std::span<const Piece> pieces_;
  const BundleOptions& options_;
  std::vector<Slot> slots_;  // One for each of the sweep's nodes.
  std::vector<Beyond> beyond_;
  Reg lane_numbers_ = kNoReg;
};

}  // namespace

void emit_bundle(Lowering& lowering, const Sweep& sweep, std::span<const Piece> pieces,
                 const BundleOptions& options) {
  Bundle(lowering, sweep, pieces, options).emit();
}

}  // namespace rowjit::jit::x86
