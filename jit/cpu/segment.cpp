// For each group, a few vectors of columns at a time: its rows are summed in registers, and the
// stores are computed from those. The rows of later members, and the entries of later groups, are
// prefetched, since a misprediction at the end of each group stops the processor from looking
// ahead.
//
// If the formula reduces along the row, the sum waits in scratch memory for the later sweeps. A
// sweep leaves the terms of its reductions there too, so that any strides give the same bits.
#include "jit/cpu/segment.hpp"

#include <limits>
#include <map>

#include "ir/depth_first.hpp"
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
// With sums at hand and rows this narrow, the processor looks far enough ahead by itself.
constexpr std::int64_t kMostUnfetchedColumns = 4;
// A lane reduces runs of this many vectors, and then the runs.
constexpr int kRunVectors = 16;

class SegmentLowering {
 public:
  SegmentLowering(const GroupStage& group, const SegmentStage& segment, const Variant& variant,
                  DType lane, SegmentFunction function)
      : segment_(segment),
        program_(segment.program),
        key_dtype_(numbered_dtype(group) == DType::i32 ? DType::i32 : DType::i64),
        cols_(variant.cols),
        general_(variant.layout == Layout::general),
        updates_(function != kSumChains),
        has_sums_(function == kUpdateFromSums),
        b_(vector_target(general_ ? variant.isa : isa_for_dense_rows(variant.isa, lane, cols_.max),
                         lane)),
        arguments_(b_.parameter(0)),
        step_(general_ ? 1 : b_.width()),
        values_(program_.nodes.size(), kNoReg) {}

  Function lower() {
    length_ = cols_.exact() ? cols_.max : field(offsetof(SegmentArguments, cols));
    has_sums_ ? hold_fields() : void(members_ = field(offsetof(SegmentArguments, members)));
    const Int end = field(offsetof(SegmentArguments, end));
    b_.count(field(offsetof(SegmentArguments, first)), end, 1, [&](Int group) {
      group_ = group;
      if (!updates_) return each_block([&](const Block& at) { sum_chain(at); });
      row_ = group;
      if (!segment_.indexed) return update_row();
      const auto key_of = [&](Int number) {
        return element(offsetof(SegmentArguments, distinct), number, key_dtype_);
      };
      row_ = key_of(group);
      if (prefetches())
        later_key_ = key_of(b_.min(b_.add(group, rows_ahead(b_.lane_bytes()) / 2), b_.sub(end, 1)));
      b_.when({row_, Condition::kUnsignedLess, field(offsetof(SegmentArguments, entries))},
              [&] { update_row(); });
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

  using Sums = std::array<Reg, kMostVectors>;

  Int field(std::size_t offset) {
    const auto held = held_.find(offset);
    return held != held_.end() ? held->second : b_.load_int(b_.at(arguments_, offset));
  }
  /// Without members a group is so little work that loading these for each would double it.
  void hold_fields() {
    const auto hold = [&](std::size_t offset) { held_.emplace(offset, field(offset)); };
    const auto hold_operand = [&](std::size_t operand) {
      hold(operand + offsetof(SegmentArguments::Operand, data));
      hold(operand + offsetof(SegmentArguments::Operand, row_stride));
    };
    hold_operand(offsetof(SegmentArguments, partials));
    for (const NodeId id : segment_.schedule.sweeps.back().stores)
      hold_operand(operand_at(program_[id].index));
    if (!segment_.indexed) return;
    hold(offsetof(SegmentArguments, distinct));
    hold(offsetof(SegmentArguments, entries));
    hold(offsetof(SegmentArguments, sums_key_stride));
  }
  Int element(std::size_t array, Int index, DType dtype) {
    return b_.load_int(b_.at(field(array), index, size_of(dtype)), dtype);
  }
  static std::size_t operand_at(int index) {
    return offsetof(SegmentArguments, operands) + index * sizeof(SegmentArguments::Operand);
  }

  [[nodiscard]] bool may_stream() const {
    return updates_ && !segment_.indexed && !segment_.has_row_values() && !general_ &&
           cols_.exact() && cols_.max % step_ == 0;
  }

  [[nodiscard]] bool prefetches() const { return !has_sums_ || cols_.max > kMostUnfetchedColumns; }

  [[nodiscard]] int rows_ahead(std::int64_t element_bytes) const {
    const std::int64_t bytes = std::min(cols_.max, kBytesAhead) * element_bytes;
    return static_cast<int>(std::clamp<std::int64_t>(kBytesAhead / bytes, 4, kMembersAhead));
  }

  template <class Visit>
  void each_block(Visit block) {
    if (general_) {
      const Lanes one = b_.first_lanes(1);
      return b_.count(0, length_, 1, [&](Int column) { block(Block{column, 1, one}); });
    }
    // Whole blocks, then the rest. In a class its vectors may differ in number, and go one by one.
    const int wide = kMostVectors * step_;
    const bool same_vectors = (cols_.min - 1) / step_ == (cols_.max - 1) / step_;
    const Int whole = same_vectors ? (cols_.max - 1) / wide * wide : b_.bit_and(length_, -wide);
    b_.when({0, Condition::kLess, whole}, [&] {
      b_.count(0, whole, wide,
               [&](Int column) { block(Block{column, kMostVectors, b_.all_lanes()}); });
    });
    if (same_vectors) {
      const int vectors = static_cast<int>((cols_.max - 1 - whole.value) / step_) + 1;
      const Int lanes = b_.sub(length_, whole.value + (vectors - 1) * step_);
      return block(Block{whole, vectors, b_.first_lanes(lanes)});
    }
    b_.when({whole, Condition::kLess, length_}, [&] {
      b_.count(whole, length_, step_, [&](Int column) {
        block(Block{column, 1, b_.first_lanes(b_.min(b_.sub(length_, column), step_))});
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
    if (dtype == b_.lane() && lanes(at, vector).all()) return from;
    return b_.load(from, dtype, lanes(at, vector));
  }

  void store(Int start, DType dtype, const Block& at, int vector, Reg value, bool streams = false) {
    // From f64, a store goes by way of f32, and would round twice.
    if (b_.target().is_wide() && size_of(dtype) == 2) {
      const Arguments3 exact = {value};
      compute(b_, dtype == DType::f16 ? Opcode::kRoundF16 : Opcode::kRoundBf16, {&exact, 1},
              {&value, 1}, false);
    }
    if (streams) {
      return b_.stream(b_.at(start) + vector * step_ * size_of(dtype), dtype,
                       b_.round_for(dtype, value));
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

  [[nodiscard]] DType dtype_of(NodeId access) const {
    return program_.operands[program_[access].index].dtype;
  }
  Int start_of(NodeId access, Int row, const Block& at) {
    return start_of(operand_at(program_[access].index), dtype_of(access), row, at);
  }
  [[nodiscard]] bool is_gather(NodeId id) const {
    return program_[id].opcode == Opcode::kLoad && program_[id].index != segment_.summed;
  }

  /// A scratch row is padded, so whole vectors can be stored unless they would overlap.
  [[nodiscard]] Block in_scratch(const Block& at) const {
    return general_ ? at : Block{at.column, at.vectors, b_.all_lanes()};
  }
  Int scratch_start(int row, const Block& at) {
    return start_of(offsetof(SegmentArguments, scratch), b_.lane(), row, at);
  }

  Sums declare_sums(const Block& at) {
    Sums sums = {};
    for (int vector = 0; vector < at.vectors; ++vector) sums[vector] = b_.declare();
    return sums;
  }
  void load_sums(Int start, const Block& at, const Sums& sums) {
    for (int vector = 0; vector < at.vectors; ++vector)
      b_.assign(sums[vector], b_.in_register(load(b_.at(start), b_.lane(), at, vector)));
  }
  void store_sums(Int start, const Block& at, const Sums& sums) {
    for (int vector = 0; vector < at.vectors; ++vector)
      store(start, b_.lane(), at, vector, sums[vector]);
  }

  void sum_chain(const Block& at) {
    const Sums sums = declare_sums(at);
    find_members();
    sum_members(at, sums);
    store_sums(start_of(offsetof(SegmentArguments, partials), b_.lane(), group_, at), at, sums);
  }

  void update_row() {
    const Block first = {0, 1, b_.all_lanes()};
    for (const NodeId id : segment_.row_nodes(Opcode::kLoad)) {
      if (prefetches()) b_.prefetch(b_.at(start_of(id, later_key_, first)));
      values_[id] = b_.broadcast(b_.at(start_of(id, row_, first)), dtype_of(id));
    }
    for (const Sweep& sweep : segment_.schedule.sweeps) {
      for (const NodeId id : sweep.row_inputs) need(id);
      each_block([&](const Block& at) { sweep_block(sweep, at); });
      for (int i = 0; i < std::ssize(sweep.reductions); ++i)
        values_[sweep.reductions[i]] = reduce(program_[sweep.reductions[i]].opcode, 1 + i);
    }
    for (const NodeId id : segment_.row_nodes(Opcode::kStore)) {
      const NodeId value = program_[id].args[0];
      need(value);
      define_number(value);
      const Block one = {0, 1, b_.first_lanes(1)};
      store(start_of(id, row_, one), dtype_of(id), one, 0, values_[value]);
    }
  }

  /// Constants and uniforms are made again where they are used, and hold no register in between.
  void define_number(NodeId id) {
    const Node& node = program_[id];
    if (node.opcode == Opcode::kConstant) values_[id] = b_.constant(node.number);
    if (node.opcode != Opcode::kUniform) return;
    values_[id] = b_.broadcast(
        b_.at(arguments_, offsetof(SegmentArguments, uniforms) + b_.lane_bytes() * node.index));
  }

  /// Computes a row value, and those behind it, unless that has been done.
  void need(NodeId root) {
    const auto is_missing = [&](NodeId id) {
      return program_[id].form() == ir::Form::kElementwise && values_[id] == kNoReg;
    };
    depth_first(program_, root, is_missing, [&](NodeId id) {
      for (const NodeId argument : program_[id].arguments()) define_number(argument);
      compute_node(id);
    });
  }

  void compute_node(NodeId id) {
    const Node& node = program_[id];
    Arguments3 arguments;
    for (std::size_t i = 0; i < node.arguments().size(); ++i) arguments[i] = values_[node.args[i]];
    compute(b_, node.opcode, {&arguments, 1}, {&values_[id], 1}, program_.flush_subnormals);
  }

  /// The sum or the maximum of a scratch row, in every lane.
  Reg reduce(Opcode opcode, int row) {
    const Op op = opcode == Opcode::kSum ? Op::kAdd : Op::kLarger;
    const double identity = op == Op::kAdd ? -0.0 : -std::numeric_limits<double>::infinity();
    const int width = b_.width(), run = kRunVectors * width;
    const Int start = scratch_start(row, {0, 1, b_.all_lanes()});
    const Int whole = b_.bit_and(length_, -width);
    Reg total = b_.variable_vector(b_.constant(identity));
    b_.when({0, Condition::kLess, whole}, [&] {
      b_.count(0, whole, run, [&](Int first) {
        const Reg part = b_.variable_vector(b_.constant(identity));
        b_.count(first, b_.min(b_.add(first, run), whole), width, [&](Int column) {
          b_.apply(op, part, b_.at(start, column, b_.lane_bytes()), {}, part);
        });
        b_.apply(op, total, part, {}, total);
      });
    });
    b_.when({whole, Condition::kLess, length_}, [&] {
      const Reg mask = b_.first_lanes(b_.sub(length_, whole)).mask;
      const Reg last = b_.load(b_.at(start, whole, b_.lane_bytes()));
      b_.apply(op, total, b_.apply(Op::kSelect, mask, last, b_.constant(identity)), {}, total);
    });
    for (int distance = 1; distance < width; distance *= 2)
      total = b_.apply(op, total, b_.apply_immediate(Op::kSwap, distance, total));
    return total;
  }

  void sweep_block(const Sweep& sweep, const Block& at) {
    const std::vector<Sweep>& sweeps = segment_.schedule.sweeps;
    const Sums sums = declare_sums(at);
    for (const NodeId id : sweep.nodes) {
      if (is_gather(id) && prefetches())
        prefetch(b_.at(start_of(id, later_key_, at)), dtype_of(id), at);
    }
    if (&sweep == &sweeps.front()) {
      sum_group(at, sums);
      if (sweeps.size() > 1) store_sums(scratch_start(0, at), in_scratch(at), sums);
    } else {
      load_sums(scratch_start(0, at), in_scratch(at), sums);
    }
    if (!may_stream()) return compute_block(sweep, at, sums, false);
    b_.either(
        {field(offsetof(SegmentArguments, stream)), Condition::kEqual, 0},
        [&] { compute_block(sweep, at, sums, false); },
        [&] { compute_block(sweep, at, sums, true); });
  }

  void find_members() {
    begin_ = element(offsetof(SegmentArguments, begins), group_, DType::i32);
    end_ = element(offsetof(SegmentArguments, ends), group_, DType::i32);
  }

  void sum_group(const Block& at, const Sums& sums) {
    const auto partial = [&](Int row) {
      return start_of(offsetof(SegmentArguments, partials), b_.lane(), row, at);
    };
    if (has_sums_) {
      const Int by_key =
          segment_.indexed ? b_.mul(row_, field(offsetof(SegmentArguments, sums_key_stride))) : 0;
      return load_sums(b_.add(partial(group_), by_key), at, sums);
    }
    find_members();
    b_.either(
        {field(offsetof(SegmentArguments, chain)), Condition::kGreaterEqual, b_.sub(end_, begin_)},
        [&] { sum_members(at, sums); },
        [&] {
          load_sums(partial(b_.load_int(member_at(begin_), member_dtype(segment_))), at, sums);
        });
  }

  Address member_at(Int member) {
    const std::int64_t bytes = member_bytes(segment_, b_.lane()),
                       scale = std::min<std::int64_t>(bytes, 8);
    return b_.at(members_, b_.mul(member, bytes / scale), scale);
  }

  void sum_members(const Block& at, const Sums& sums) {
    const DType dtype = program_.operands[segment_.summed].dtype;
    const std::size_t operand = operand_at(segment_.summed);
    const Int start = start_of(operand, dtype, 0, at);
    const Int unit =
        segment_.in_bags ? field(operand + offsetof(SegmentArguments::Operand, row_stride)) : 1;
    const auto offset_of = [&](Address member) {
      return b_.mul(b_.load_int(member, member_dtype(segment_)), unit);
    };
    const Reg identity = b_.shared_constant(-0.0, at.vectors);
    for (int vector = 0; vector < at.vectors; ++vector) b_.assign(sums[vector], identity);
    b_.count(begin_, end_, 1, [&](Int number) {
      const Address member = member_at(number);
      const Address later = member + member_bytes(segment_, b_.lane()) * rows_ahead(size_of(dtype));
      prefetch(b_.at(start, offset_of(later)), dtype, at);
      const Address row = b_.at(b_.add(start, offset_of(member)));
      const Reg factor = segment_.has_factor() ? b_.broadcast(member + b_.lane_bytes()) : kNoReg;
      for (int vector = 0; vector < at.vectors; ++vector) {
        const Vector term = load(row, dtype, at, vector);
        factor == kNoReg ? b_.apply(Op::kAdd, sums[vector], term, {}, sums[vector])
                         : b_.apply(Op::kFma, factor, term, sums[vector], sums[vector]);
      }
    });
  }

  void compute_block(const Sweep& sweep, const Block& at, const Sums& sums, bool streams) {
    for (const NodeId id : sweep.row_inputs) define_number(id);
    std::array<Int, ir::kMaxOperands> starts;
    for (const auto* ids : {&sweep.nodes, &sweep.stores}) {
      for (const NodeId id : *ids) {
        const Node& node = program_[id];
        if ((!is_gather(id) && node.opcode != Opcode::kStore) || !starts[node.index].known())
          continue;
        starts[node.index] = start_of(id, row_, at);
        if (segment_.indexed || streams || !prefetches()) continue;
        const Int later = b_.add(group_, rows_ahead(b_.lane_bytes()) / 2);
        prefetch(b_.at(start_of(id, later, at)), dtype_of(id), at);
      }
    }
    std::vector<Int> terms;
    terms.reserve(sweep.reductions.size());
    for (int i = 0; i < std::ssize(sweep.reductions); ++i)
      terms.push_back(scratch_start(1 + i, at));
    for (int vector = 0; vector < at.vectors; ++vector) {
      for (const NodeId id : sweep.nodes) {
        const Node& node = program_[id];
        if (is_gather(id)) {
          values_[id] = b_.in_register(load(b_.at(starts[node.index]), dtype_of(id), at, vector));
        } else if (node.opcode == Opcode::kLoad) {
          values_[id] = sums[vector];
        } else if (node.form() == ir::Form::kReduction) {
          store(terms[ir::index_of(sweep.reductions, id)], b_.lane(), in_scratch(at), vector,
                values_[node.args[0]]);
        } else {
          compute_node(id);
        }
      }
      for (const NodeId id : sweep.stores) {
        const Node& node = program_[id];
        store(starts[node.index], dtype_of(id), at, vector, values_[node.args[0]], streams);
      }
    }
  }

  const SegmentStage& segment_;
  const ir::Program& program_;
  DType key_dtype_;
  SizeClass cols_;
  bool general_, updates_, has_sums_;
  Builder b_;
  Int arguments_;
  int step_;  // Columns in a vector: with any strides, only one.
  Int length_, members_;
  Int group_, begin_, end_;
  Int row_, later_key_;  // The row of the operands: the key, or the number of the group.
  std::vector<Reg> values_;
  std::map<std::size_t, Int> held_;  // Fields of the arguments, by offset.
};

}  // namespace

Function lower_segment(const GroupStage& group, const SegmentStage& segment, const Variant& variant,
                       DType lane, SegmentFunction function) {
  return SegmentLowering(group, segment, variant, lane, function).lower();
}

}  // namespace rowjit::jit::cpu
