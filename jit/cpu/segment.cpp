// For each group, a few vectors of columns at a time: its rows are summed in registers, and the
// stores are computed from those. The rows of later members, and the entries of later groups, are
// prefetched, since a misprediction at the end of each group stops the processor from looking
// ahead.
//
// If the formula reduces along the row, the sum waits for the later sweeps: in its registers if the
// row is one block, and otherwise in scratch memory. A sweep then leaves the terms of its
// reductions there too, so that any strides give the same bits.
#include "jit/cpu/segment.hpp"

#include "ir/depth_first.hpp"
#include "jit/cpu/group.hpp"
#include "jit/cpu/segment_rows.hpp"

namespace rowjit::jit::cpu {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

// About this much is on its way from memory at a time. On Zen 2 and Zen 5, other distances gain
// nothing, and nor does prefetching whole rows.
constexpr std::int64_t kBytesAhead = 6144;
// With sums at hand, rows this narrow and keys that ascend, the processor looks far enough ahead by
// itself.
constexpr std::int64_t kMostUnfetchedColumns = 4;

class SegmentLowering : SegmentRows {
 public:
  SegmentLowering(const GroupStage& group, const SegmentStage& segment, const Variant& variant,
                  DType lane, SegmentFunction function)
      : SegmentRows(variant, lane),
        segment_(segment),
        program_(segment.program),
        key_dtype_(numbered_dtype(group) == DType::i32 ? DType::i32 : DType::i64),
        updates_(function != kSumChains),
        has_sums_(function == kUpdateFromSums),
        values_(program_.nodes.size(), kNoReg) {}

  Function lower() {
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
      const auto later_key = [&] {
        return key_of(b_.min(b_.add(group, groups_ahead()), b_.sub(end, 1)));
      };
      if (prefetches()) {
        later_key_ = later_key();
      } else {
        b_.when({field(offsetof(SegmentArguments, sums_key_stride)), Condition::kEqual, 0},
                [&] { prefetch_narrow_rows(later_key()); });
      }
      b_.when({row_, Condition::kUnsignedLess, field(offsetof(SegmentArguments, entries))},
              [&] { update_row(); });
    });
    if (may_stream())
      b_.when({field(offsetof(SegmentArguments, stream)), Condition::kNotEqual, 0},
              [&] { b_.fence(); });
    return b_.release();
  }

 private:
  /// Without members a group is so little work that loading these for each would double it.
  void hold_fields() {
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
  [[nodiscard]] bool may_stream() const {
    return updates_ && !segment_.indexed && !segment_.has_row_values() && !general_ &&
           cols_.exact() && cols_.max % step_ == 0;
  }

  [[nodiscard]] bool prefetches() const { return !has_sums_ || cols_.max > kMostUnfetchedColumns; }

  [[nodiscard]] int rows_ahead(std::int64_t element_bytes) const {
    const std::int64_t bytes = std::min(cols_.max, kBytesAhead) * element_bytes;
    return static_cast<int>(std::clamp<std::int64_t>(kBytesAhead / bytes, 4, kMembersAhead));
  }

  /// The rows of several tables take more of the loads that can be in flight.
  [[nodiscard]] int groups_ahead() const {
    const auto is_table = [&](const Node& node) {
      return node.opcode == Opcode::kLoad && node.index != segment_.summed &&
             node.varies == ir::kPerElement;
    };
    const int tables = std::ranges::count_if(program_.nodes, is_table) == 1 ? 1 : 2;
    const std::int64_t bytes = std::min(cols_.max, kBytesAhead) * b_.lane_bytes() * tables;
    return static_cast<int>(std::clamp<std::int64_t>(kBytesAhead / bytes, 2, 24));
  }

  [[nodiscard]] DType dtype_of(NodeId access) const {
    return program_.operands[program_[access].index].dtype;
  }
  using SegmentRows::start_of;
  Int start_of(NodeId access, Int row, const Block& at) {
    return start_of(operand_at(program_[access].index), dtype_of(access), row, at);
  }
  [[nodiscard]] bool is_gather(NodeId id) const {
    return program_[id].opcode == Opcode::kLoad && program_[id].index != segment_.summed;
  }

  void prefetch_narrow_rows(Int key) {
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (is_gather(id)) b_.prefetch(b_.at(start_of(id, key, {0, 1, b_.all_lanes()})));
    }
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
        finish_reduction(sweep.reductions[i], 1 + i);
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

  [[nodiscard]] Op op_of(NodeId reduction) const {
    return program_[reduction].opcode == Opcode::kSum ? Op::kAdd : Op::kLarger;
  }

  /// For a row of one block. The order is that of reduce_scratch.
  void add_term(NodeId reduction, const Block& at, int vector) {
    const Op op = op_of(reduction);
    Reg term = values_[program_[reduction].args[0]];
    if (!lanes(at, vector).all())
      term = b_.apply(Op::kSelect, at.last.mask, term, b_.constant(identity_of(op)));
    values_[reduction] = vector == 0 ? term : b_.apply(op, values_[reduction], term);
  }

  /// Leaves the result in every lane.
  void finish_reduction(NodeId id, int scratch_row) {
    Reg total = is_one_block() ? values_[id] : reduce_scratch(op_of(id), scratch_row);
    for (int distance = 1; distance < b_.width(); distance *= 2)
      total = b_.apply(op_of(id), total, b_.apply_immediate(Op::kSwap, distance, total));
    values_[id] = total;
  }

  void sweep_block(const Sweep& sweep, const Block& at) {
    const std::vector<Sweep>& sweeps = segment_.schedule.sweeps;
    for (const NodeId id : sweep.nodes) {
      if (is_gather(id) && prefetches())
        prefetch(b_.at(start_of(id, later_key_, at)), dtype_of(id), at);
    }
    if (&sweep == &sweeps.front()) {
      sum_group(at, sums_ = declare_sums(at));
      if (sweeps.size() > 1 && !is_one_block())
        store_sums(scratch_start(0, at), in_scratch(at), sums_);
    } else if (!is_one_block()) {
      load_sums(scratch_start(0, at), in_scratch(at), sums_ = declare_sums(at));
    }
    if (!may_stream()) return compute_block(sweep, at, false);
    b_.either(
        {field(offsetof(SegmentArguments, stream)), Condition::kEqual, 0},
        [&] { compute_block(sweep, at, false); }, [&] { compute_block(sweep, at, true); });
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
        Vector term = load(row, dtype, at, vector);
        // With no FMA, which a OnePass would have to match.
        if (factor != kNoReg) term = b_.apply(Op::kMul, factor, term);
        b_.apply(Op::kAdd, sums[vector], term, {}, sums[vector]);
      }
    });
  }

  void compute_block(const Sweep& sweep, const Block& at, bool streams) {
    for (const NodeId id : sweep.row_inputs) define_number(id);
    std::array<Int, ir::kMaxOperands> starts;
    for (const auto* ids : {&sweep.nodes, &sweep.stores}) {
      for (const NodeId id : *ids) {
        const Node& node = program_[id];
        if ((!is_gather(id) && node.opcode != Opcode::kStore) || !starts[node.index].known())
          continue;
        starts[node.index] = start_of(id, row_, at);
        if (segment_.indexed || streams || !prefetches()) continue;
        const Int later = b_.add(group_, groups_ahead());
        prefetch(b_.at(start_of(id, later, at)), dtype_of(id), at);
      }
    }
    std::vector<Int> terms;
    terms.reserve(sweep.reductions.size());
    for (int i = 0; i < std::ssize(sweep.reductions) && !is_one_block(); ++i)
      terms.push_back(scratch_start(1 + i, at));
    for (int vector = 0; vector < at.vectors; ++vector) {
      for (const NodeId id : sweep.nodes) {
        const Node& node = program_[id];
        if (is_gather(id)) {
          values_[id] = b_.in_register(load(b_.at(starts[node.index]), dtype_of(id), at, vector));
        } else if (node.opcode == Opcode::kLoad) {
          values_[id] = sums_[vector];
        } else if (node.form() == ir::Form::kReduction && is_one_block()) {
          add_term(id, at, vector);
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
  bool updates_, has_sums_;
  Int members_;
  Int group_, begin_, end_;
  Int row_, later_key_;  // The row of the operands: the key, or the number of the group.
  std::vector<Reg> values_;
  Sums sums_ = {};  // Of the block in hand.
};

}  // namespace

Function lower_segment(const GroupStage& group, const SegmentStage& segment, const Variant& variant,
                       DType lane, SegmentFunction function) {
  return SegmentLowering(group, segment, variant, lane, function).lower();
}

}  // namespace rowjit::jit::cpu
