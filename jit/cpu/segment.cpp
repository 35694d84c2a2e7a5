// For each group, a few vectors of columns at a time: its rows are summed in registers, and the
// stores are computed from those. The rows of later members, and the entries of later groups, are
// prefetched, since a misprediction at the end of each group stops the processor from looking
// ahead.
#include "jit/cpu/segment.hpp"

#include "jit/cpu/group.hpp"
#include "jit/cpu/vector/math.hpp"

namespace rowjit::jit::cpu {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

constexpr int kMostVectors = 8;
// About this much is on its way from memory at a time. On Zen 2, other distances gain nothing, and
// nor does prefetching whole rows.
constexpr std::int64_t kBytesAhead = 6144;

class SegmentLowering {
 public:
  SegmentLowering(const GroupStage& group, const SegmentStage& segment, const Variant& variant,
                  SegmentFunction function)
      : segment_(segment),
        program_(group.program),
        key_dtype_(numbered_dtype(group) == DType::i32 ? DType::i32 : DType::i64),
        cols_(variant.cols),
        general_(variant.layout == Layout::general),
        updates_(function == kUpdate),
        b_(vector_target(variant.isa)),
        arguments_(b_.parameter(0)),
        step_(general_ ? 1 : b_.width()),
        values_(program_.nodes.size()) {}

  Function lower() {
    length_ = cols_.exact() ? cols_.max : field(offsetof(SegmentArguments, cols));
    members_ = field(offsetof(SegmentArguments, members));
    const Int end = field(offsetof(SegmentArguments, end));
    b_.count(field(offsetof(SegmentArguments, first)), end, 1, [&](Int group) {
      group_ = group;
      begin_ = element(offsetof(SegmentArguments, begins), group, DType::i32);
      end_ = element(offsetof(SegmentArguments, ends), group, DType::i32);
      if (!updates_ || !segment_.indexed) return each_block();
      const auto key_of = [&](Int number) {
        return element(offsetof(SegmentArguments, distinct), number, key_dtype_);
      };
      key_ = key_of(group);
      later_key_ = key_of(b_.min(b_.add(group, rows_ahead(4) / 2), b_.sub(end, 1)));
      b_.when({key_, Condition::kUnsignedLess, field(offsetof(SegmentArguments, entries))},
              [&] { each_block(); });
    });
    if (may_stream())
      b_.when({field(offsetof(SegmentArguments, stream)), Condition::kNotEqual, 0},
              [&] { b_.fence(); });
    return b_.release();
  }

 private:
  /// The vectors of an operand's row, from some column on.
  struct Block {
    Int column;
    int vectors;
    Lanes last;
  };

  Int field(std::size_t offset) { return b_.load_int(b_.at(arguments_, offset)); }
  Int element(std::size_t array, Int index, DType dtype) {
    return b_.load_int(b_.at(field(array), index, size_of(dtype)), dtype);
  }
  static std::size_t operand_at(int index) {
    return offsetof(SegmentArguments, operands) + index * sizeof(SegmentArguments::Operand);
  }

  [[nodiscard]] bool may_stream() const {
    return updates_ && !segment_.indexed && !general_ && cols_.exact() && cols_.max % step_ == 0;
  }

  [[nodiscard]] int rows_ahead(std::int64_t element_bytes) const {
    const std::int64_t bytes = std::min(cols_.max, kBytesAhead) * element_bytes;
    return static_cast<int>(std::clamp<std::int64_t>(kBytesAhead / bytes, 4, kMembersAhead));
  }

  void each_block() {
    if (general_) {
      const Lanes one = b_.first_lanes(1);
      return b_.count(0, length_, 1, [&](Int column) { block({column, 1, one}); });
    }
    // Whole blocks, then the rest. In a class its vectors may differ in number, and go one by one.
    const int wide = kMostVectors * step_;
    const bool same_vectors = (cols_.min - 1) / step_ == (cols_.max - 1) / step_;
    const Int whole = same_vectors ? (cols_.max - 1) / wide * wide : b_.bit_and(length_, -wide);
    b_.when({0, Condition::kLess, whole}, [&] {
      b_.count(0, whole, wide, [&](Int column) { block({column, kMostVectors, b_.all_lanes()}); });
    });
    if (same_vectors) {
      const int vectors = static_cast<int>((cols_.max - 1 - whole.value) / step_) + 1;
      const Int lanes = b_.sub(length_, whole.value + (vectors - 1) * step_);
      return block({whole, vectors, b_.first_lanes(lanes)});
    }
    b_.when({whole, Condition::kLess, length_}, [&] {
      b_.count(whole, length_, step_, [&](Int column) {
        block({column, 1, b_.first_lanes(b_.min(b_.sub(length_, column), step_))});
      });
    });
  }

  /// Where the block starts in row `row` of the SegmentArguments::Operand at `operand`.
  Int start_of(std::size_t operand, DType dtype, Int row, const Block& at) {
    using Operand = SegmentArguments::Operand;
    const Int stride =
        general_ ? field(operand + offsetof(Operand, column_stride)) : size_of(dtype);
    Int start = b_.add(field(operand + offsetof(Operand, data)), b_.mul(at.column, stride));
    if (row.is(0)) return start;
    return b_.add(start, b_.mul(row, field(operand + offsetof(Operand, row_stride))));
  }

  [[nodiscard]] Lanes lanes(const Block& at, int vector) const {
    return vector + 1 == at.vectors ? at.last : b_.all_lanes();
  }

  Vector load(Address start, DType dtype, const Block& at, int vector) {
    const Address from = start + vector * step_ * size_of(dtype);
    if (dtype == DType::f32 && lanes(at, vector).all()) return from;
    return b_.load(from, dtype, lanes(at, vector));
  }

  void store(Int start, DType dtype, const Block& at, int vector, Reg value, bool streams = false) {
    if (streams) {
      return b_.stream(b_.at(start) + vector * step_ * size_of(dtype), dtype,
                       b_.round_for(dtype, value), b_.target().stream_bytes);
    }
    b_.store(b_.at(start) + vector * step_ * size_of(dtype), dtype, b_.round_for(dtype, value),
             lanes(at, vector));
  }

  // The last byte too, as a row need not start on a line.
  void prefetch(Address start, DType dtype, const Block& at) {
    const std::int64_t bytes =
        std::min<std::int64_t>(at.vectors * step_, cols_.max) * size_of(dtype);
    for (std::int64_t offset = 0; offset < bytes; offset += kLineBytes) b_.prefetch(start + offset);
    if (!general_) b_.prefetch(start + (bytes - 1));
  }

  void block(const Block& at) {
    std::array<Reg, kMostVectors> sums = {};
    for (int vector = 0; vector < at.vectors; ++vector) sums[vector] = b_.declare();
    const std::size_t partials = offsetof(SegmentArguments, partials);
    if (!updates_) {
      sum_members(at, sums);
      const Int start = start_of(partials, DType::f32, group_, at);
      for (int vector = 0; vector < at.vectors; ++vector)
        store(start, DType::f32, at, vector, sums[vector]);
      return;
    }
    const auto recall = [&] {
      const Int start = start_of(partials, DType::f32, b_.load_int(b_.at(members_, begin_, 8)), at);
      for (int vector = 0; vector < at.vectors; ++vector) {
        b_.assign(sums[vector], b_.in_register(load(b_.at(start), DType::f32, at, vector)));
      }
    };
    for (const NodeId id : segment_.nodes) {
      if (program_[id].opcode != Opcode::kGather) continue;
      const DType dtype = program_.operands[program_[id].index].dtype;
      prefetch(b_.at(start_of(operand_at(program_[id].index), dtype, later_key_, at)), dtype, at);
    }
    b_.either(
        {field(offsetof(SegmentArguments, chain)), Condition::kGreaterEqual, b_.sub(end_, begin_)},
        [&] { sum_members(at, sums); }, recall);
    if (!may_stream()) return update(at, sums, false);
    b_.either(
        {field(offsetof(SegmentArguments, stream)), Condition::kEqual, 0},
        [&] { update(at, sums, false); }, [&] { update(at, sums, true); });
  }

  void sum_members(const Block& at, const std::array<Reg, kMostVectors>& sums) {
    const DType dtype = program_.operands[segment_.summed].dtype;
    const Int start = start_of(operand_at(segment_.summed), dtype, 0, at);
    const Reg identity = b_.shared_constant(-0.0F, at.vectors);
    for (int vector = 0; vector < at.vectors; ++vector) b_.assign(sums[vector], identity);
    b_.count(begin_, end_, 1, [&](Int member) {
      const Address place = b_.at(members_, member, 8);
      const Int later = b_.load_int(place + 8 * rows_ahead(size_of(dtype)));
      prefetch(b_.at(start, later), dtype, at);
      const Address row = b_.at(b_.add(start, b_.load_int(place)));
      for (int vector = 0; vector < at.vectors; ++vector) {
        b_.apply(Op::kAdd, sums[vector], load(row, dtype, at, vector), {}, sums[vector]);
      }
    });
  }

  void update(const Block& at, const std::array<Reg, kMostVectors>& sums, bool streams) {
    std::array<Int, ir::kMaxOperands> starts;
    for (const auto* ids : {&segment_.nodes, &segment_.stores}) {
      for (const NodeId id : *ids) {
        const Node& node = program_[id];
        if (node.opcode == Opcode::kConstant)
          values_[id] = b_.constant(static_cast<float>(node.number));
        if (node.opcode == Opcode::kUniform) {
          values_[id] = b_.broadcast(
              b_.at(arguments_, offsetof(SegmentArguments, uniforms) + 4 * node.index));
        }
        if (!names_operand(info(node.opcode).attribute) || !starts[node.index].known()) continue;
        starts[node.index] = start_of(operand_at(node.index), program_.operands[node.index].dtype,
                                      node.opcode == Opcode::kStore ? group_ : key_, at);
        if (node.opcode != Opcode::kStore || streams) continue;
        const DType dtype = program_.operands[node.index].dtype;
        prefetch(
            b_.at(start_of(operand_at(node.index), dtype, b_.add(group_, rows_ahead(4) / 2), at)),
            dtype, at);
      }
    }
    for (int vector = 0; vector < at.vectors; ++vector) {
      for (const NodeId id : segment_.nodes) {
        const Node& node = program_[id];
        if (node.opcode == Opcode::kSegmentSum) {
          values_[id] = sums[vector];
        } else if (node.opcode == Opcode::kGather) {
          const DType dtype = program_.operands[node.index].dtype;
          values_[id] = b_.in_register(load(b_.at(starts[node.index]), dtype, at, vector));
        } else if (node.form() == ir::Form::kElementwise) {
          Arguments3 arguments;
          for (std::size_t i = 0; i < node.arguments().size(); ++i)
            arguments[i] = values_[node.args[i]];
          compute(b_, node.opcode, {&arguments, 1}, {&values_[id], 1}, program_.flush_subnormals);
        }
      }
      for (const NodeId id : segment_.stores) {
        const Node& node = program_[id];
        store(starts[node.index], program_.operands[node.index].dtype, at, vector,
              values_[node.arguments().back()], streams);
      }
    }
  }

  const SegmentStage& segment_;
  const ir::Program& program_;
  DType key_dtype_;
  SizeClass cols_;
  bool general_, updates_;
  Builder b_;
  Int arguments_;
  int step_;  // Columns in a vector: with any strides, only one.
  Int length_, members_;
  Int group_, begin_, end_, key_, later_key_;
  std::vector<Reg> values_;
};

}  // namespace

Function lower_segment(const GroupStage& group, const SegmentStage& segment, const Variant& variant,
                       SegmentFunction function) {
  return SegmentLowering(group, segment, variant, function).lower();
}

}  // namespace rowjit::jit::cpu
