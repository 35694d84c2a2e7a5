// The public Builder: ir::Builder, with each step checked as it is taken.
#include <cmath>
#include <limits>
#include <optional>

#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "ir/arithmetic.hpp"
#include "ir/user/cast.hpp"
#include "ir/user/positions.hpp"
#include "ir/verifier.hpp"
#include "runtime/api/program.hpp"
#include "runtime/api/program_access.hpp"

namespace rowjit {

struct detail::Draft {
  Draft(std::string_view name, const ProgramTraits& traits)
      : definition{std::string(name), traits.one_axis},
        builder({{{"row", false}, {"col", true}, {"rank", false}},
                 {},
                 std::vector<std::string>(ir::kMaxScalars)}) {
    definition.program.axes = builder.program().axes;
    definition.program.flush_subnormals = traits.flush_subnormals;
  }

  void check(const std::string& fault) const {
    if (!fault.empty()) ir::refuse_program(definition.name, fault);
  }

  ir::Definition definition;  // But for its nodes, which `builder` has.
  ir::Builder builder;
};

namespace {

using detail::Draft;
using detail::IrAccess;
using ir::Opcode;
using Values = std::initializer_list<Value>;

ir::AxisSet axes_of(const Draft& draft, Per per) {
  constexpr std::array<ir::AxisSet, 5> kAxes = {ir::kPerElement, ir::kPerRow, ir::kPerColumn, 0,
                                                ir::kPerRow | ir::kPerRank};
  const auto index = static_cast<std::size_t>(per);
  if (index >= kAxes.size()) draft.check(formatted("expected a value of Per, got {}", index));
  return kAxes[index];
}

ir::NodeId id_in(Draft& draft, const Value& value) {
  const Draft* const owner = IrAccess::draft(value).get();
  if (owner == nullptr) return draft.builder.id_of(IrAccess::number(value));
  if (owner != &draft) {
    draft.check(formatted("expected a value of this builder, got %{} of another, named {}",
                          IrAccess::node(value), owner->definition.name));
  }
  return IrAccess::node(value);
}

void check_node(const Draft& draft, Opcode opcode, const std::string& fault) {
  if (fault.empty()) return;
  draft.check(formatted("%{} ({}): {}", draft.builder.program().size(), info(opcode).name, fault));
}

Value add(const std::shared_ptr<Draft>& draft, ir::Node node, Values arguments = {}) {
  const FloatMode mode(false);  // Constants are folded.
  const ir::Program& program = draft->builder.program();
  if (program.size() >= ir::kMaxUserNodes) {
    check_node(*draft, node.opcode, formatted("more than {} nodes", ir::kMaxUserNodes));
  }
  std::size_t count = 0;
  for (const Value& argument : arguments) node.args[count++] = id_in(*draft, argument);
  check_node(*draft, node.opcode, find_fault(program, node, program.size()));
  check_node(*draft, node.opcode, axes_fault(program, node));
  if (node.type() == ir::Type::kRanks) {
    check_node(*draft, node.opcode, ranks_fault(draft->definition.ranks, program[node.args[1]]));
    draft->definition.ranks = program[node.args[1]];
  }
  return IrAccess::value(draft, draft->builder.make(node).id);
}

Value apply(Opcode opcode, Values arguments, ir::AxisSet axes = 0) {
  std::array<double, 3> numbers = {};
  std::size_t count = 0;
  for (const Value& argument : arguments) {
    if (const auto& draft = IrAccess::draft(argument))
      return add(draft, {.opcode = opcode, .axes = axes}, arguments);
    numbers[count++] = IrAccess::number(argument);
  }
  const ir::OpcodeInfo& entry = info(opcode);
  if (entry.form != ir::Form::kElementwise || entry.result != ir::Type::kFloat ||
      entry.arguments[0] != ir::Type::kFloat) {
    ir::refuse_program(entry.name, "expected a value of a Builder, got only numbers");
  }
  const FloatMode mode(false);
  return ir::evaluate(opcode, numbers[0], numbers[1], numbers[2]);
}

/// The axis along which `x` is reduced.
ir::AxisSet along(const Value& x) {
  const std::shared_ptr<Draft>& draft = IrAccess::draft(x);
  return draft ? row_axis_of(draft->builder.program()[IrAccess::node(x)]) : ir::kPerColumn;
}

Moments parts_of(const Value& all) {
  return {apply(Opcode::kNormalized, {all}), apply(Opcode::kMean, {all}),
          apply(Opcode::kRstd, {all})};
}

int declare(Draft& draft, ir::Operand operand) {
  draft.check(operand_fault(draft.definition.program, operand));
  draft.definition.program.operands.push_back(operand);
  return draft.builder.declare(std::move(operand));
}

void store(Draft& draft, std::string_view name, const Value& value,
           std::optional<ir::AxisSet> axes) {
  const ir::NodeId id = id_in(draft, value);
  const ir::Node node = draft.builder.program()[id];
  ir::Operand output = {std::string(name), DType::f32, axes.value_or(node.varies), true};
  if (!axes && node.opcode == Opcode::kIndex && node.varies == ir::kPerRank)
    output.axes |= ir::kPerRow;
  const bool is_repeated_along_row =
      (output.axes & ir::kPerColumn) != 0 && output.axes != node.varies;
  if (find_positions(draft.builder.program())[id] && !is_repeated_along_row)
    output.dtype = DType::i64;
  output.dtype = cast_dtype(node).value_or(output.dtype);
  output.is_cast = node.opcode == Opcode::kCast;
  if (node.type() != ir::Type::kFloat || (node.varies & ~output.axes) != 0) {
    draft.check(formatted(
        "{}: expected a float that varies over no more axes than the output, got %{} ({})", name,
        id, info(node.opcode).name));
  }
  draft.builder.store(declare(draft, output), {draft.builder, id});
}

}  // namespace

Value operator-(const Value& a) { return apply(Opcode::kNeg, {a}); }
Value operator+(const Value& a, const Value& b) { return apply(Opcode::kAdd, {a, b}); }
Value operator-(const Value& a, const Value& b) { return apply(Opcode::kSub, {a, b}); }
Value operator*(const Value& a, const Value& b) { return apply(Opcode::kMul, {a, b}); }
Value operator/(const Value& a, const Value& b) { return apply(Opcode::kDiv, {a, b}); }
Value abs(const Value& a) { return apply(Opcode::kAbs, {a}); }
Value sqrt(const Value& a) { return apply(Opcode::kSqrt, {a}); }
Value exp(const Value& a) { return apply(Opcode::kExp, {a}); }
Value log(const Value& a) { return apply(Opcode::kLog, {a}); }
Value tanh(const Value& a) { return apply(Opcode::kTanh, {a}); }
Value sigmoid(const Value& a) { return apply(Opcode::kSigmoid, {a}); }
Value erf(const Value& a) { return apply(Opcode::kErf, {a}); }
Value log1p(const Value& a) { return apply(Opcode::kLog1p, {a}); }
Value expm1(const Value& a) { return apply(Opcode::kExpm1, {a}); }
Value floor(const Value& a) { return apply(Opcode::kFloor, {a}); }
Value round(const Value& a) { return apply(Opcode::kRound, {a}); }

Value cast(const Value& a, DType dtype) {
  if (const std::string fault = ir::cast_fault(name_of(dtype)); !fault.empty())
    ir::refuse_program("cast", fault);
  if (!IrAccess::draft(a))
    ir::refuse_program("cast", "expected a value of a Builder, got only numbers");
  return add(IrAccess::draft(a), {.opcode = Opcode::kCast, .index = static_cast<int>(dtype)}, {a});
}

Value pow(const Value& a, const Value& power) {
  const double p = IrAccess::number(power);
  if (IrAccess::draft(power) || !IrAccess::draft(a) || !(std::abs(p) <= 64) ||
      std::fmod(p, 0.5) != 0)
    return apply(Opcode::kPow, {a, power});
  // A few products cost far less.
  if (p <= 0) return p == 0 ? select(a < 0, 1, 1) : 1 / pow(a, -p);
  if (p <= 1) return p == 1 ? a : sqrt(a);
  return std::fmod(p, 2) != 0 ? a * pow(a, p - 1) : pow(a * a, p / 2);
}

Value maximum(const Value& a, const Value& b) { return apply(Opcode::kMaximum, {a, b}); }
Value fma(const Value& a, const Value& b, const Value& c) { return apply(Opcode::kFma, {a, b, c}); }
Value operator<(const Value& a, const Value& b) { return apply(Opcode::kLess, {a, b}); }
Value operator<=(const Value& a, const Value& b) { return apply(Opcode::kLessEqual, {a, b}); }
Value operator==(const Value& a, const Value& b) { return apply(Opcode::kEqual, {a, b}); }
Value operator&(const Value& a, const Value& b) { return apply(Opcode::kAnd, {a, b}); }
Value operator|(const Value& a, const Value& b) { return apply(Opcode::kOr, {a, b}); }
Value operator!(const Value& a) { return apply(Opcode::kNot, {a}); }
Value select(const Value& mask, const Value& a, const Value& b) {
  return apply(Opcode::kSelect, {mask, a, b});
}

Value sum(const Value& x) { return apply(Opcode::kSum, {x}, along(x)); }
Value max(const Value& x) { return apply(Opcode::kMax, {x}, along(x)); }
Value sum_across_rows(const Value& x) { return apply(Opcode::kSum, {x}, ir::kPerRow); }

Value mean(const Value& x) {
  const Value total = sum(x);
  return total * (1 / add(IrAccess::draft(x), {.opcode = Opcode::kCount, .axes = along(x)}));
}

Moments moments(const Value& x, const Value& eps) {
  return parts_of(apply(Opcode::kMoments, {x, eps}, along(x)));
}

Moments raw_moments(const Value& x, const Value& eps) {
  return parts_of(apply(Opcode::kRawMoments, {x, eps}, along(x)));
}

ExpSum exp_sum(const Value& x) {
  const Value both = apply(Opcode::kExpSum, {x}, along(x));
  return {apply(Opcode::kTop, {both}), apply(Opcode::kTotal, {both})};
}

Value column_index(const Value& x) {
  if (!IrAccess::draft(x))
    ir::refuse_program("column_index", "expected a value of a Builder, got only numbers");
  return add(IrAccess::draft(x), {.opcode = Opcode::kIndex, .axes = along(x)});
}

Value pick(const Value& x, const Value& position) {
  return apply(Opcode::kTake, {x, position}, along(x));
}

Value argmax(const Value& x) { return apply(Opcode::kArgmax, {x}, along(x)); }

Value kth_largest(const Value& x, const Value& k) {
  return apply(Opcode::kKthLargest, {x, k}, along(x));
}

TopK top_k(const Value& x, const Value& k) {
  const Value all = apply(Opcode::kRankLargest, {x, k}, ir::kPerRank);
  return {apply(Opcode::kRankedValue, {all}), apply(Opcode::kRankedIndex, {all})};
}

Builder::Builder(std::string_view name, const ProgramTraits& traits)
    : draft_(std::make_shared<Draft>(name, traits)) {
  if (const std::string fault = ir::name_fault(name); !fault.empty())
    ir::refuse_program("Builder", fault);
}

Value Builder::input(std::string_view name, Per per) {
  const int index = declare(*draft_, {std::string(name), DType::f32, axes_of(*draft_, per)});
  return add(draft_, {.opcode = Opcode::kLoad, .index = index});
}

Value Builder::mask(std::string_view name, Per per) {
  const int index = declare(*draft_, {std::string(name), DType::boolean, axes_of(*draft_, per)});
  return add(draft_, {.opcode = Opcode::kLoad, .index = index}) > 0;
}

Value Builder::index(std::string_view name) {
  const int index = declare(*draft_, {std::string(name), DType::i64, ir::kPerRow});
  return add(draft_, {.opcode = Opcode::kLoad, .index = index});
}

Value Builder::option(std::string_view name) {
  return option(name, std::numeric_limits<double>::quiet_NaN());
}

Value Builder::option(std::string_view name, double usual) {
  ir::Definition& definition = draft_->definition;
  draft_->check(scalar_fault(definition.program, name, usual));
  const int index = static_cast<int>(definition.defaults.size());
  definition.program.scalars.emplace_back(name);
  definition.defaults.push_back(usual);
  return add(draft_, {.opcode = Opcode::kScalar, .index = index});
}

Value Builder::row_length() {
  return add(draft_, {.opcode = Opcode::kCount, .axes = ir::kPerColumn});
}

Value Builder::row_count() { return add(draft_, {.opcode = Opcode::kCount, .axes = ir::kPerRow}); }

void Builder::output(std::string_view name, const Value& value) {
  store(*draft_, name, value, std::nullopt);
}

void Builder::output(std::string_view name, const Value& value, Per per) {
  store(*draft_, name, value, axes_of(*draft_, per));
}

Program Builder::build() const {
  const FloatMode mode(false);
  ir::Definition definition = draft_->definition;
  definition.program.nodes = draft_->builder.program().nodes;
  return runtime::make_program(finish(std::move(definition)));
}

}  // namespace rowjit
