#include "ir/builder.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/arithmetic.hpp"

namespace rowjit::ir {
namespace {

std::uint64_t bits(double number) { return std::bit_cast<std::uint64_t>(number); }

bool same(const Node& a, const Node& b) {
  return a.opcode == b.opcode && a.args == b.args && a.axes == b.axes && a.index == b.index &&
         bits(a.number) == bits(b.number);
}

std::uint64_t hash(const Node& node) {
  std::uint64_t state = bits(node.number) + static_cast<std::uint64_t>(node.opcode);
  for (const NodeId word : {node.index, node.args[0], node.args[1]}) {
    state = (state + static_cast<std::uint32_t>(word)) * 0x9e3779b97f4a7c15U;
  }
  return state >> 57;
}

Builder& builder_of(std::initializer_list<Value> values) {
  for (const Value& value : values) {
    if (value.builder != nullptr) return *value.builder;
  }
  throw Error(ErrorCode::invalid_program, "ir: expected a value of the program, got only literals");
}

Moments parts_of(Value moments) {
  return {apply(Opcode::kNormalized, {moments}), apply(Opcode::kMean, {moments}),
          apply(Opcode::kRstd, {moments})};
}

}  // namespace

Builder::Builder(Interface interface) : program_{std::move(interface), {}} {
  constexpr std::size_t kUsualNodes = 96;
  buckets_.fill(kNoNode);
  program_.nodes.reserve(kUsualNodes);
  older_.reserve(kUsualNodes);
}

int Builder::declare(Operand operand) {
  program_.operands.push_back(std::move(operand));
  return static_cast<int>(program_.operands.size()) - 1;
}

void Builder::store(int operand, Value value) {
  make({.opcode = Opcode::kStore, .args = {id_of(value), kNoNode, kNoNode}, .index = operand});
}

Value Builder::make(Node node) {
  const Attribute attribute = info(node.opcode).attribute;
  if (names_operand(attribute) && (node.index < 0 || node.index >= std::ssize(program_.operands))) {
    throw Error(ErrorCode::invalid_program,
                "ir: there is no operand " + std::to_string(node.index));
  }
  if (attribute == Attribute::kAxes && node.axes == kAlongRow) node.axes = program_.column_axes();
  // A cast gives its dtype to an output, which cast(x) * 1 must not.
  const NodeId simpler = node.opcode == Opcode::kCast ? kNoNode : simplify(node);
  if (simpler != kNoNode && program_[simpler].opcode != Opcode::kCast) return {*this, simpler};
  node.varies = infer_varies(program_, node);
  return {*this, intern(node)};
}

Value Builder::make(Node node, std::initializer_list<Value> arguments) {
  std::size_t count = 0;
  for (const Value& argument : arguments) {
    const bool integer = info(node.opcode).arguments.at(count) == Type::kInt;
    node.args[count++] = integer && argument.builder == nullptr
                             ? intern({.opcode = Opcode::kInteger, .number = argument.literal})
                             : id_of(argument);
  }
  return make(node);
}

NodeId Builder::id_of(Value value) {
  if (value.builder == nullptr) return intern({.number = value.literal});
  if (value.builder != this) {
    throw Error(ErrorCode::invalid_program, "ir: a value belongs to another builder");
  }
  return value.id;
}

NodeId Builder::simplify(const Node& node) {
  if (node.form() != Form::kElementwise) return kNoNode;
  std::array<double, 3> numbers = {};
  std::array<bool, 3> constant = {true, true, true};
  for (std::size_t i = 0; i < node.arguments().size(); ++i) {
    constant[i] = program_[node.args[i]].opcode == Opcode::kConstant;
    numbers[i] = program_[node.args[i]].number;
  }
  if (constant[0] && constant[1] && constant[2] && node.type() == Type::kFloat &&
      node.opcode != Opcode::kSelect) {
    return intern({.number = evaluate(node.opcode, numbers[0], numbers[1], numbers[2])});
  }
  const auto is = [&](int i, double number) {
    return constant[i] && bits(numbers[i]) == bits(number);
  };
  const auto [a, b, c] = node.args;
  switch (node.opcode) {
    case Opcode::kMul:
      if (is(0, 1)) return b;
      [[fallthrough]];
    case Opcode::kDiv:
      return is(1, 1) ? a : kNoNode;
    case Opcode::kAdd:
      if (is(0, -0.0)) return b;
      return is(1, -0.0) ? a : kNoNode;
    case Opcode::kSub:
      return is(1, 0.0) ? a : kNoNode;
    case Opcode::kNeg:
    case Opcode::kNot:
      return program_[a].opcode == node.opcode ? program_[a].args[0] : kNoNode;
    case Opcode::kSelect:
      return b == c && (program_[a].varies & ~program_[b].varies) == 0 ? b : kNoNode;
    default:
      return kNoNode;
  }
}

NodeId Builder::intern(const Node& node) {
  NodeId& newest = buckets_[hash(node)];
  for (NodeId id = newest; id != kNoNode; id = older_[id]) {
    if (same(program_[id], node)) return id;
  }
  older_.push_back(std::exchange(newest, program_.size()));
  program_.nodes.push_back(node);
  return newest;
}

Value apply(Opcode opcode, std::initializer_list<Value> arguments, AxisSet axes) {
  Builder& builder = builder_of(arguments);
  Node node = {.opcode = opcode, .axes = axes};
  const auto is_integer = [&](const Value& value) {
    return value.builder == &builder && builder.program()[value.id].type() == Type::kInt;
  };
  if (info(opcode).result == Type::kBool && std::ranges::any_of(arguments, is_integer)) {
    if (opcode == Opcode::kLessEqual) return !(arguments.begin()[1] < arguments.begin()[0]);
    if (opcode == Opcode::kLess) node.opcode = Opcode::kIntLess;
    if (opcode == Opcode::kEqual) node.opcode = Opcode::kIntEqual;
  }
  return builder.make(node, arguments);
}

Value rounded(Value x, DType dtype) {
  switch (dtype) {
    case DType::f32:
      return apply(Opcode::kRoundF32, {x});
    case DType::f16:
      return apply(Opcode::kRoundF16, {x});
    case DType::bf16:
      return apply(Opcode::kRoundBf16, {x});
    case DType::f64:
    case DType::i32:
    case DType::i64:
    case DType::boolean:
    case DType::i8:
    case DType::u8:
    case DType::i16:
    case DType::u16:
    case DType::u32:
    case DType::u64:
      break;
  }
  return x;
}

Value mean(Value x, AxisSet axes) { return sum(x, axes) * (1 / builder_of({x}).count(axes)); }

Value sum_across_rows(Value x) { return sum(x, builder_of({x}).program().row_axes()); }

Moments moments(Value x, Value eps, AxisSet axes) {
  return parts_of(apply(Opcode::kMoments, {x, eps}, axes));
}

Moments raw_moments(Value x, Value eps, AxisSet axes) {
  return parts_of(apply(Opcode::kRawMoments, {x, eps}, axes));
}

ExpSum exp_sum(Value x, AxisSet axes) {
  const Value both = apply(Opcode::kExpSum, {x}, axes);
  return {apply(Opcode::kTop, {both}), apply(Opcode::kTotal, {both})};
}

Ranked top_k(Value x, Value k, bool largest) {
  const Value all = apply(largest ? Opcode::kRankLargest : Opcode::kRankSmallest, {x, k}, kPerRank);
  return {apply(Opcode::kRankedValue, {all}), apply(Opcode::kRankedIndex, {all})};
}

Groups group(Value keys, Value keep, Value bound, bool sorted) {
  const Value all =
      apply(sorted ? Opcode::kSortedGroup : Opcode::kGroup, {keys, keep, bound}, kPerKey);
  const auto part = [&](Opcode opcode) { return apply(opcode, {all}); };
  return {all,
          part(Opcode::kKey),
          part(Opcode::kMembers),
          part(Opcode::kFirst),
          part(Opcode::kInverse),
          part(Opcode::kDistinct)};
}

}  // namespace rowjit::ir
