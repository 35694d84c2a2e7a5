// What every strategy works with while it turns a Schedule into one function of the vector IR.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "ir/program.hpp"
#include "jit/cpu/plan.hpp"
#include "jit/cpu/vector/builder.hpp"
#include "jit/schedule/placement.hpp"
#include "jit/schedule/sweeps.hpp"

namespace rowjit::jit::cpu {

/// What one SweepStage is compiled for. That may differ from its Plan's Variant.
struct SweepVariant : Variant {
  Order order;
  DType lane;
};

/// A part of the scratch memory.
struct Region {
  ScratchSize offset, size;
};

/// What the functions of a stage share.
struct StageContext {
  const ir::Program& program;
  const Schedule& schedule;
  const SweepVariant& variant;
  ScratchSize scratch = {};

  /// `copies` regions of `size`, one after the other. Gives the first.
  Region reserve(ScratchSize size, int copies = 1) {
    size.fixed = padded(size.fixed);
    const Region region = {scratch, size};
    scratch.fixed += size.fixed * copies;
    scratch.per_block += size.per_block * copies;
    return region;
  }

  /// So many bytes for each column, with the row padded to whole vectors.
  [[nodiscard]] ScratchSize per_column(std::int64_t bytes) const {
    const SizeClass cols = variant.cols;
    const std::int64_t lanes = lanes_of(variant.isa);
    if (variant.order.compensated && !cols.exact())
      return {0, bytes * variant.order.block_columns()};
    return {bytes * ((cols.max + lanes - 1) & -lanes), 0};
  }
  /// The same for a lane's bytes.
  [[nodiscard]] ScratchSize row_of_lanes() const { return per_column(size_of(variant.lane)); }
};

class Lowering {
 public:
  explicit Lowering(const StageContext& stage)
      : program(stage.program),
        schedule(stage.schedule),
        order(stage.variant.order),
        size_class(stage.variant.cols),
        b(vector_target(stage.variant.isa, stage.variant.lane)),
        arguments_(b.parameter(0)),
        scratch_(b.parameter(1)) {}

  Address field(std::size_t offset) { return b.at(arguments_, static_cast<std::int64_t>(offset)); }
  Int rows() { return b.load_int(field(offsetof(Arguments, rows))); }
  Int cols() {
    return size_class.exact() ? size_class.max : b.load_int(field(offsetof(Arguments, cols)));
  }
  /// Not 0 if groups that start on a line are to be stored past the cache.
  Int streaming() { return b.load_int(field(offsetof(Arguments, stream))); }
  /// The same for code whose groups start with the row.
  Int streaming_from_start() { return b.bit_and(streaming(), kStreamWholeRows); }
  Int data(int operand) { return operand_field(operand, offsetof(Arguments::Operand, data)); }
  Int stride(int operand) { return operand_field(operand, offsetof(Arguments::Operand, stride)); }

  /// How many elements of an operand lie between `start` and the next line of the cache.
  Int elements_to_line(int operand, Int start) {
    return b.divide(b.bit_and(b.mul(start, -1), kLineBytes - 1),
                    static_cast<int>(size_of(dtype(operand))));
  }

  Int bytes(ScratchSize size) {
    if (size.per_block == 0) return size.fixed;
    const int block = order.block_columns();
    return b.add(b.mul(b.divide(b.add(cols(), block - 1), block), size.per_block), size.fixed);
  }
  Int start(const Region& region) { return b.add(scratch_, bytes(region.offset)); }
  /// The same, as an address with no index.
  Address first(const Region& region) {
    return region.offset.per_block == 0 ? b.at(scratch_, region.offset.fixed) : b.at(start(region));
  }
  /// For a region that comes before any whose size depends on the row's length.
  Address at(const Region& region, Int index = 0, int scale = 1) {
    return b.at(scratch_, index, scale) + region.offset.fixed;
  }

  [[nodiscard]] DType dtype(int operand) const {
    return dtype_in_code(program.operands[operand].dtype, program.operands[operand].output,
                         b.lane());
  }

  /// Whether columns are compared with this load, which then stays an integer.
  [[nodiscard]] bool is_position(ir::NodeId id) const {
    return dtype(program[id].index) == DType::i32 &&
           std::ranges::any_of(program.nodes, [&](const ir::Node& node) {
             return takes_position(node.opcode) && node.args[0] == id;
           });
  }

  /// Whether a node selects by whether the column is before the limit.
  [[nodiscard]] bool is_limit_mask(ir::NodeId id) const {
    if (program[id].opcode != ir::Opcode::kSelect) return false;
    const ir::Node& condition = program[program[id].args[0]];
    return condition.opcode == ir::Opcode::kBefore && condition.args[0] == schedule.limit;
  }
  [[nodiscard]] bool is_per_element(int operand) const {
    return program.operands[operand].axes == ir::kPerElement;
  }

  /// Calls visit(operand) for each one that the loop of `sweep` reads or writes.
  template <class Visit>
  void for_each_operand(const Sweep& sweep, Visit visit) const {
    for (const ir::NodeId id : sweep.nodes) {
      const ir::Opcode opcode = program[id].opcode;
      if (opcode != ir::Opcode::kLoad && opcode != ir::Opcode::kAccumulate) continue;
      if (!contains(sweep.recalls, id)) visit(program[id].index);
    }
    for (const ir::NodeId id : sweep.stores) visit(program[id].index);
  }

  /// Calls visit(k) for each of Schedule::kept that `sweep` reads or writes.
  template <class Visit>
  void for_each_kept(const Sweep& sweep, Visit visit) const {
    for (const auto* ids : {&sweep.recalls, &sweep.keeps}) {
      for (const ir::NodeId id : *ids) visit(kept_number(id));
    }
  }

  [[nodiscard]] int kept_number(ir::NodeId id) const {
    return ir::index_of(schedule.kept, id, &Lifetime::id);
  }

  const ir::Program& program;
  const Schedule& schedule;
  const Order& order;
  const SizeClass size_class;
  Builder b;

 private:
  Int operand_field(int operand, std::size_t offset) {
    return b.load_int(
        field(offsetof(Arguments, operands) + operand * sizeof(Arguments::Operand) + offset));
  }

  Int arguments_, scratch_;
};

}  // namespace rowjit::jit::cpu
