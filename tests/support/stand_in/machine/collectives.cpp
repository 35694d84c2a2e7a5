// The instructions that the lanes of a warp run together: shuffles, votes, matches, reductions.
#include "tests/support/stand_in/machine/ordering.hpp"
#include "tests/support/stand_in/ptx/floats.hpp"
#include "tests/support/stand_in/text.hpp"

namespace rowjit::stand_in {
namespace {

/// Lanes may bring these from different instructions.
struct Operands {
  Word members;
  Word value[2];
  Word selector;
  Word bounds;
  Mask predicate;
};

struct Results {
  Word value;
  Mask predicate;
};

bool is_shuffle(Collective collective) { return collective <= Collective::index; }
bool is_vote(Collective collective) {
  return collective >= Collective::all && collective <= Collective::ballot;
}

void gather(Registers registers, const Instruction& instruction, Mask mask, Operands& operands) {
  blend(operands.members, registers[instruction.in[0]], mask);
  if (is_vote(instruction.collective)) {
    operands.predicate |= registers.predicate(instruction.in[1]) & mask;
  } else if (instruction.in_count > 1) {
    blend(operands.value[0], registers[instruction.in[1]], mask);
  }
  if (instruction.mode.type.bits == 64) {
    blend(operands.value[1], registers[instruction.in[1] + 1], mask);
  }
  if (is_shuffle(instruction.collective)) {
    blend(operands.selector, registers[instruction.in[2]], mask);
    blend(operands.bounds, registers[instruction.in[3]], mask);
  }
}

void scatter(Registers registers, const Instruction& instruction, Mask mask,
             const Results& results) {
  if (instruction.mode.type.kind == Type::kPredicate) {
    registers.write_predicate(instruction.out[0], results.predicate, mask);
  } else if (instruction.out_count > 0) {
    registers.write(instruction.out[0], results.value, mask);
  }
  if (instruction.out_count > 1) {
    registers.write_predicate(instruction.out[1], results.predicate, mask);
  }
}

/// Those of `arrived` whose members have all arrived with the same mask, or have exited.
Mask find_complete(const Warp& warp, const Instruction& instruction, const Word& members,
                   Mask arrived) {
  Mask complete = 0;
  for (Mask rest = arrived; rest != 0;) {
    const Mask named = members.lane[first_lane(rest)];
    const Mask agreeing = rest & lanes_equal(members, named);
    if ((agreeing & ~named) != 0) {
      fail(warp, first_lane(agreeing & ~named), instruction,
           join("the member mask ", Hex{named}, " leaves out the lane itself"));
    }
    if (agreeing == (named & warp.live)) complete |= agreeing;
    rest &= ~agreeing;
  }
  return complete;
}

void shuffle(const Warp& warp, const Instruction& instruction, const Operands& operands, Mask lanes,
             Results& results) {
  const Collective kind = instruction.collective;
  Word sources;
  results.predicate = lanes_where([&](int lane) {
    const auto step = static_cast<int>(operands.selector.lane[lane] % kLanes);
    const auto segment = static_cast<int>(operands.bounds.lane[lane] >> 8 & 31);
    const auto clamp = static_cast<int>(operands.bounds.lane[lane] % kLanes);
    const int limit = (lane & segment) | (clamp & ~segment);
    int source = (lane & segment) | (step & ~segment);
    source = kind == Collective::up ? lane - step : source;
    source = kind == Collective::down ? lane + step : source;
    source = kind == Collective::butterfly ? lane ^ step : source;
    const bool in_range = (kind == Collective::up ? source - limit : limit - source) >= 0;
    sources.lane[lane] = in_range ? source : lane;
    return in_range;
  });
  const Mask stray =
      lanes & lanes_where([&](int lane) {
        return ((operands.members.lane[lane] & lanes) >> sources.lane[lane] & 1) == 0;
      });
  if (stray != 0) {
    const int lane = first_lane(stray);
    fail(
        warp, lane, instruction,
        join("shuffle from lane ", sources.lane[lane],
             ", which has exited or is not in the member mask ", Hex{operands.members.lane[lane]}));
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    results.value.lane[lane] = operands.value[0].lane[sources.lane[lane]];
  }
}

void run_team(Warp& warp, const Instruction& instruction, const Operands& operands, Mask team,
              Results& results) {
  const Mask ballot = operands.predicate & team;
  const auto matching = [&](int lane) {
    return team & lanes_equal(operands.value[0], operands.value[0].lane[lane]) &
           lanes_equal(operands.value[1], operands.value[1].lane[lane]);
  };
  uint32_t value = ballot;
  bool truth = false;
  switch (instruction.collective) {
    case Collective::sync:
      return order_lanes(warp, team);
    case Collective::match_any:
      return for_lanes(team, [&](int lane) { results.value.lane[lane] = matching(lane); });
    case Collective::match_all:
      truth = matching(first_lane(team)) == team;
      value = truth ? team : 0;
      break;
    case Collective::reduce:
      value = operands.value[0].lane[first_lane(team)];
      for_lanes(team & (team - 1), [&](int lane) {
        value = static_cast<uint32_t>(
            combine(instruction.mode, value, operands.value[0].lane[lane], 0));
      });
      break;
    case Collective::any:
      truth = ballot != 0;
      break;
    default:
      truth = ballot == team || (instruction.collective == Collective::uniform && ballot == 0);
  }
  blend(results.value, broadcast(value), team);
  results.predicate |= truth ? team : 0;
}

Mask compute(Warp& warp, const Instruction& instruction, const Operands& operands, Mask arrived,
             Results& results) {
  const Mask complete = find_complete(warp, instruction, operands.members, arrived);
  if (is_shuffle(instruction.collective)) {
    shuffle(warp, instruction, operands, complete, results);
    return complete;
  }
  for (Mask rest = complete; rest != 0;) {
    const Mask team = rest & operands.members.lane[first_lane(rest)];
    run_team(warp, instruction, operands, team, results);
    rest &= ~team;
  }
  return complete;
}

}  // namespace

uint64_t combine(Mode mode, uint64_t old, uint64_t first, uint64_t second) {
  if (mode.type == kF64) {
    return std::bit_cast<uint64_t>(std::bit_cast<double>(old) + std::bit_cast<double>(first));
  }
  if (mode.type == kF32) {
    const auto term = [&](uint64_t bits) {
      return flush(std::bit_cast<float>(static_cast<uint32_t>(bits)), mode);
    };
    return std::bit_cast<uint32_t>(settle(term(old) + term(first), mode));
  }
  const bool less = (old ^ mode.type.sign()) < (first ^ mode.type.sign());
  switch (static_cast<Combiner>(mode.choice)) {
    case Combiner::add:
      return old + first;
    case Combiner::min:
      return less ? old : first;
    case Combiner::max:
      return less ? first : old;
    case Combiner::bit_and:
      return old & first;
    case Combiner::bit_or:
      return old | first;
    case Combiner::bit_xor:
      return old ^ first;
    case Combiner::inc:
      return less ? old + 1 : 0;
    case Combiner::dec:
      return old == 0 || old > first ? first : old - 1;
    case Combiner::cas:
      return old == first ? second : old;
    case Combiner::exch:
      break;
  }
  return first;
}

Mask run_collective(Warp& warp, const Instruction& instruction, Mask mask) {
  Operands operands{};
  Results results{};
  gather(warp.registers, instruction, mask, operands);
  const Mask complete = compute(warp, instruction, operands, mask, results);
  scatter(warp.registers, instruction, complete, results);
  return complete;
}

bool run_waiting_collectives(Warp& warp) {
  const Mask waiting = warp.at_collective;
  for (Mask rest = waiting; rest != 0;) {
    const Instruction& model = instruction_at(warp, first_lane(rest));
    Operands operands{};
    Results results{};
    Mask alike = 0;
    for_positions(warp, rest, [&](const Instruction& instruction, Mask lanes) {
      if (instruction.collective != model.collective || instruction.mode.type != model.mode.type ||
          instruction.mode.choice != model.mode.choice) {
        return;
      }
      gather(warp.registers, instruction, lanes, operands);
      alike |= lanes;
    });
    const Mask complete = compute(warp, model, operands, alike, results);
    for_positions(warp, complete, [&](const Instruction& instruction, Mask lanes) {
      scatter(warp.registers, instruction, lanes, results);
    });
    step_over(warp, complete);
    warp.at_collective &= ~complete;
    rest &= ~alike;
  }
  return warp.at_collective != waiting;
}

}  // namespace rowjit::stand_in
