#include "jit/cpu/sweep/row_values.hpp"

#include "ir/depth_first.hpp"
#include "jit/cpu/vector/math.hpp"

namespace rowjit::jit::cpu {
namespace {

using ir::NodeId;
using ir::Opcode;

}  // namespace

RowValues::RowValues(Lowering& lowering, Int row, int offset, std::optional<Lanes> lanes,
                     std::optional<RowMemory> memory)
    : lowering_(&lowering),
      row_(row),
      offset_(offset),
      lanes_(lanes),
      memory_(memory),
      values_(lowering.program.nodes.size(), kNoReg) {}

Reg RowValues::get(NodeId root) {
  const auto must_compute = [&](NodeId id) {
    if (values_[id] == kNoReg) values_[id] = load_carried(id);
    return values_[id] == kNoReg;
  };
  depth_first(lowering_->program, root, must_compute,
              [&](NodeId id) { values_[id] = compute(id); });
  return values_[root];
}

Int RowValues::position(NodeId id) {
  return lowering_->b.load_int(operand_address(lowering_->program[id]), DType::i32);
}

Reg RowValues::distance(NodeId id, Int column) {
  Builder& b = lowering_->b;
  if (column.is(0)) return b.apply(Op::kToFloat, get(id));
  return b.apply(Op::kToFloat, b.apply(Op::kSubLanes, get(id), b.splat(column)));
}

Address RowValues::operand_address(const ir::Node& access) {
  const int operand = access.index;
  const std::int64_t size = size_of(lowering_->dtype(operand));
  // See Feed::Kind::kNumbers. Any other has just one element.
  if (access.varies == 0)
    return lowering_->b.at(lowering_->data(operand), static_cast<std::int64_t>(access.number),
                           size);
  return lowering_->b.at(lowering_->data(operand), row_, size) + offset_ * size;
}

std::optional<Address> RowValues::place(const Lifetime& carried) const {
  if (!memory_) return std::nullopt;
  const ir::Program& program = lowering_->program;
  const ir::Node& node = program[carried.id];
  if (memory_->guesses_stand && node.opcode == Opcode::kGuess &&
      program[node.args[0]].opcode == Opcode::kConstant) {
    return std::nullopt;
  }
  const std::int64_t number = &carried - lowering_->schedule.carried.data();
  return memory_->first +
         (number * memory_->pitch + std::int64_t{lowering_->b.lane_bytes()} * offset_);
}

Reg RowValues::load_carried(NodeId id) {
  Builder& b = lowering_->b;
  const ir::Node& node = lowering_->program[id];
  for (const Lifetime& carried : lowering_->schedule.carried) {
    if (carried.id != id || !memory_ || carried.from >= memory_->sweep) continue;
    if (const std::optional<Address> from = place(carried)) {
      const Reg value = lanes_ ? b.load(*from) : b.broadcast(*from);
      if (node.type() != ir::Type::kBool) return value;
      return b.compare(Predicate::kEqual, value, b.constant(1));
    }
  }
  return kNoReg;
}

Reg RowValues::compute(NodeId id) {
  Builder& b = lowering_->b;
  const ir::Node& node = lowering_->program[id];
  switch (node.opcode) {
    case Opcode::kConstant:
      return b.constant(node.number);
    case Opcode::kUniform:
      return b.broadcast(
          lowering_->field(offsetof(Arguments, uniforms) + size_of(b.lane()) * node.index));
    case Opcode::kGuess:
      return values_[node.args[0]];
    case Opcode::kLoad: {
      const Address from = operand_address(node);
      const DType dtype = lowering_->dtype(node.index);
      const Reg value =
          lanes_ && node.varies != 0 ? b.load(from, dtype, *lanes_) : b.broadcast(from, dtype);
      return lowering_->is_position(id) ? value : b.as_float(dtype, value);
    }
    default: {
      std::array<Arguments3, 1> arguments;
      for (std::size_t i = 0; i < node.arguments().size(); ++i)
        arguments[0][i] = values_[node.args[i]];
      if (!lanes_ && (node.opcode == Opcode::kDiv || node.opcode == Opcode::kSqrt)) {
        return b.apply_once(node.opcode == Opcode::kDiv ? Op::kDiv : Op::kSqrt, arguments[0][0].reg,
                            arguments[0][1].reg);
      }
      std::array<Reg, 1> result = {};
      cpu::compute(b, node.opcode, arguments, result, lowering_->program.flush_subnormals);
      return result[0];
    }
  }
}

void RowValues::finish_step(int sweep) {
  Builder& b = lowering_->b;
  for (const Lifetime& carried : lowering_->schedule.carried) {
    if (carried.from != sweep) continue;
    Reg value = get(carried.id);
    const std::optional<Address> to = place(carried);
    if (!to) continue;
    if (lowering_->program[carried.id].type() == ir::Type::kBool) {
      value = b.apply(Op::kSelect, value, b.constant(1), b.constant(0));
    }
    b.store(*to, value);
  }
  for (const NodeId id : lowering_->schedule.step(sweep).stores) {
    const ir::Node& store = lowering_->program[id];
    const DType dtype = lowering_->dtype(store.index);
    const Reg value = b.round_for(dtype, get(store.args[0]));
    const Lanes lanes = lanes_ ? *lanes_ : b.first_lanes(1);
    b.store(operand_address(store), dtype, value, lanes);
  }
}

Reg wants_revision(Lowering& lowering, const Sweep& sweep, RowValues& row) {
  Reg to_revise = kNoReg, last = kNoReg;
  for (const NodeId id : sweep.after.revisions) {
    const Reg again = row.get(lowering.program[id].args[2]);
    if (again == last) continue;
    to_revise = to_revise == kNoReg ? again : lowering.b.apply(Op::kMaskOr, to_revise, again);
    last = again;
  }
  return to_revise;
}

void settle(Lowering& lowering, int sweep, std::span<RowValues> rows,
            const std::function<void()>& measure) {
  Builder& b = lowering.b;
  const ir::Program& program = lowering.program;
  const Sweep& current = lowering.schedule.sweeps[sweep];
  const std::vector<NodeId>& revisions = current.after.revisions;
  const auto revise = [&](RowValues row) {
    // Each next value may depend on all the present ones.
    for (const NodeId id : revisions) row.get(program[id].args[1]);
    for (const NodeId id : revisions) {
      b.assign(row.get(program[id].args[0]), row.get(program[id].args[1]));
    }
  };
  if (revisions.empty()) {
    measure();
  } else {
    for (RowValues& row : rows) {
      for (const NodeId id : revisions) {
        const NodeId guess = program[id].args[0];
        row.set(guess, b.variable_vector(row.get(program[guess].args[0])));
      }
    }
    const Int tries = b.variable(kMaxRevisions);
    const auto attempt = [&] {
      measure();
      Reg to_revise = wants_revision(lowering, current, rows[0]);
      for (RowValues& row : rows.subspan(1)) {
        to_revise = b.apply(Op::kMaskOr, to_revise, wants_revision(lowering, current, row));
      }
      const Test again = {b.min(b.any(to_revise), tries), Condition::kNotEqual, 0};
      const auto revise_all = [&] {
        for (const RowValues& row : rows) revise(row);
        b.advance(tries, -1);
      };
      b.when(again, revise_all, Op::kIfRarely);
      return again;
    };
    b.loop(attempt, 1);
  }
  for (RowValues& row : rows) row.finish_step(sweep);
}

}  // namespace rowjit::jit::cpu
