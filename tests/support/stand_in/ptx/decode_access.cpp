// Accesses to memory, and the instructions that make threads meet.
#include "tests/support/stand_in/ptx/statement.hpp"

namespace rowjit::stand_in {
namespace {

Space take_space(Statement& statement) {
  if (statement.take("shared::cta")) return Space::shared;
  const std::optional<int> index = statement.take_one_of({"global", "shared", "local", "param"});
  return index ? static_cast<Space>(*index + 1) : Space::generic;
}

std::optional<Strength> take_scope(Statement& statement) {
  if (statement.take("cta")) return Strength::block;
  return statement.take_one_of({"gpu", "sys"}) ? std::optional(Strength::device) : std::nullopt;
}

/// They change only speed.
void take_cache_hints(Statement& statement) {
  statement.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  statement.take_one_of({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first",
                         "L1::evict_last", "L1::no_allocate"});
  statement.take_one_of({"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  statement.take_one_of({"L2::64B", "L2::128B", "L2::256B"});
}

void emit_fence(Statement& statement, Strength scope) {
  statement.emit(Action::fence, {}, {}).strength = scope;
  statement.builder().kernel().has_fences = true;
}

Combiner take_combiner(Statement& statement, Type type) {
  // In the order of Combiner.
  const auto combiner = static_cast<Combiner>(statement.require_one_of(
      {"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}));
  const bool adds_floats = combiner == Combiner::add && (type == kF32 || type == kF64);
  statement.require(type.is_integer() || adds_floats, "type");
  return combiner;
}

struct Semantics {
  Strength strength = Strength::weak;
  bool acquires = false;
  bool releases = false;
};

Semantics take_semantics(Statement& statement, Action action) {
  const std::optional<int> order =
      statement.take_one_of({"relaxed", "acquire", "release", "acq_rel"});
  if (order || action == Action::atomic) {
    return {take_scope(statement).value_or(Strength::device), order == 1 || order == 3, order >= 2};
  }
  if (statement.take("volatile")) return {Strength::device};
  statement.take("weak");
  return {action == Action::load && statement.take("nc") ? Strength::non_coherent : Strength::weak};
}

void decode_transfer(Statement& statement, Action action, bool has_result) {
  Mode mode{.type = statement.take_type()};
  const Type type = mode.type;
  statement.require(type.bits >= 8 && !type.pair, "type");
  const Operand& address = statement.operand(has_result ? 1 : 0);
  statement.require(address.is_address, "operand");
  Space space = take_space(statement);
  if (space == Space::generic) space = address.space;
  statement.require(space != Space::param || action == Action::load, "state space");
  const bool is_generic = space == Space::generic || space == Space::global;
  statement.check_width(address.parts[0], is_generic ? 8 : 4);
  const Semantics semantics = take_semantics(statement, action);
  take_cache_hints(statement);

  const std::vector<Slot> out = has_result ? statement.operand(0).parts : std::vector<Slot>{};
  std::vector<Slot> in = address.parts;
  for (std::size_t i = has_result ? 2 : 1; i < statement.size(); ++i) {
    in.insert(in.end(), statement.operand(i).parts.begin(), statement.operand(i).parts.end());
  }
  if (action == Action::atomic) {
    const Combiner combiner = take_combiner(statement, type);
    mode.choice = static_cast<uint8_t>(combiner);
    statement.require(out.size() <= 1 && in.size() == (combiner == Combiner::cas ? 3 : 2),
                      "number of operands");
  } else {
    const std::size_t elements = statement.take("v2") ? 2 : statement.take("v4") ? 4 : 1;
    statement.require(statement.size() == 2 && out.size() + in.size() == elements + 1,
                      "number of operands");
  }
  for (const Slot slot : out) statement.check_width(slot, type.bits / 8);
  for (std::size_t i = 1; i < in.size(); ++i) statement.check_width(in[i], type.bits / 8);

  if (semantics.releases) emit_fence(statement, semantics.strength);
  Instruction& instruction = statement.emit(action, out, in);
  instruction.mode = mode;
  instruction.space = space;
  instruction.strength = semantics.strength;
  instruction.offset = address.offset;
  if (type.bits < 64) {
    for (const Slot slot : out) statement.extend_if_wide(slot, type.is_signed());
  }
  if (semantics.acquires) emit_fence(statement, semantics.strength);
}

/// in: the barrier's number, how many threads it waits for (0: all), and the predicate to reduce.
void decode_barrier(Statement& statement) {
  statement.take("cta");
  const bool aligned = statement.is("bar") || statement.take("aligned");
  const bool reduces = statement.require_one_of({"sync", "red"}) == 1;
  const std::size_t first = reduces ? 1 : 0;
  const std::size_t numbers = statement.size() - 2 * first;
  statement.require(numbers == 1 || numbers == 2, "number of operands");
  std::vector<Slot> out;
  std::vector<Slot> in = {statement.slot(first), numbers == 2 ? statement.slot(first + 1)
                                                              : statement.builder().constant(0)};
  int vote = static_cast<int>(Vote::none);
  if (reduces) {
    vote = static_cast<int>(Vote::count) + statement.require_one_of({"popc", "and", "or"});
    statement.take_type();
    out.push_back(statement.slot(0));
    in.push_back(statement.predicate(statement.size() - 1));
  }
  Instruction& instruction = statement.emit(Action::barrier, out, in);
  instruction.aligned = aligned;
  instruction.mode.choice = static_cast<uint8_t>(vote);
}

void emit_collective(Statement& statement, Collective first, int index, std::size_t sources,
                     Mode mode = {}) {
  statement.require_one_of({"sync"});
  const bool has_result = sources > 0;
  statement.require(statement.size() == sources + (has_result ? 2 : 1), "number of operands");
  std::vector<Slot> in = {statement.slot(statement.size() - 1)};
  for (std::size_t i = 1; i <= sources; ++i) {
    in.push_back(first == Collective::all ? statement.predicate(i) : statement.slot(i));
  }
  if (has_result) mode.type = statement.take_type();
  if (mode.type.bits == 64) statement.check_width(in[1], 8);
  statement.require(mode.type.bits <= 32 || first == Collective::match_any, "type");
  Instruction& instruction = statement.emit(
      Action::collective, has_result ? statement.operand(0).parts : std::vector<Slot>{}, in);
  instruction.collective = static_cast<Collective>(static_cast<int>(first) + index);
  instruction.mode = mode;
}

bool decode_collective(Statement& statement) {
  if (statement.is("shfl")) {
    emit_collective(statement, Collective::up,
                    statement.require_one_of({"up", "down", "bfly", "idx"}), 3);
  } else if (statement.is("vote")) {
    emit_collective(statement, Collective::all,
                    statement.require_one_of({"all", "any", "uni", "ballot"}), 1);
  } else if (statement.is("match")) {
    emit_collective(statement, Collective::match_any, statement.require_one_of({"any", "all"}), 1);
  } else if (statement.is("redux") && statement.last_type().is_integer()) {
    const Combiner combiner = take_combiner(statement, statement.last_type());
    emit_collective(statement, Collective::reduce, 0, 1,
                    {.choice = static_cast<uint8_t>(combiner)});
  } else if (statement.is("bar") && statement.take("warp")) {
    emit_collective(statement, Collective::sync, 0, 0);
  } else {
    return false;
  }
  return true;
}

void write_active_mask(Registers registers, const Instruction& instruction, Mask mask) {
  registers.write(instruction.out[0], broadcast(mask), mask);
}

}  // namespace

bool decode_access(Statement& statement) {
  if (statement.is("ld")) {
    decode_transfer(statement, Action::load, true);
  } else if (statement.is("st")) {
    decode_transfer(statement, Action::store, false);
  } else if (statement.is("atom") || statement.is("red")) {
    decode_transfer(statement, Action::atomic, statement.is("atom"));
  } else if (statement.is("prefetch")) {  // It never faults, so nothing is left of it.
    take_space(statement);
    statement.require_one_of({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  } else {
    return false;
  }
  return true;
}

bool decode_synchronization(Statement& statement) {
  if (decode_collective(statement)) return true;
  if (statement.is("ret") || statement.is("exit")) {
    statement.take("uni");
    statement.emit(Action::exit, {}, {});
  } else if (statement.is("trap")) {
    statement.emit(Action::trap, {}, {});
  } else if (statement.is("bar") || statement.is("barrier")) {
    decode_barrier(statement);
  } else if (statement.is("membar") || statement.is("fence")) {
    statement.take_one_of({"sc", "acq_rel"});
    const bool in_block = statement.require_one_of({"cta", "gl", "gpu", "sys"}) == 0;
    emit_fence(statement, in_block ? Strength::block : Strength::device);
  } else if (statement.is("activemask")) {
    statement.take_type();
    statement.emit(write_active_mask, statement.slot(0), {});
  } else if (statement.is("nanosleep")) {  // The manual allows a sleep of no time.
    statement.take_type();
  } else {
    return false;
  }
  return true;
}

}  // namespace rowjit::stand_in
