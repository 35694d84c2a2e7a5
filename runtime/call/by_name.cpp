#include "runtime/call/by_name.hpp"

#include <algorithm>
#include <cmath>
#include <new>

#include "base/format.hpp"
#include "runtime/api/program_access.hpp"
#include "runtime/call/names.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/kernels/run.hpp"

namespace rowjit::detail {
namespace {

// These two give -1 if there is none.
int option_of(const ir::Op& op, const ArgumentName& name) {
  return name.option != ArgumentName::kUnknown
             ? name.option
             : ir::index_of(op.options, name.text, &ir::Option::name);
}

int parameter_of(const ir::Op& op, const ArgumentName& name) {
  return name.parameter != ArgumentName::kUnknown
             ? name.parameter
             : ir::index_of(op.parameters, name.text, &ir::Parameter::name);
}

/// Throws if there is none.
int operand_of(const ir::Op& op, const ArgumentName& name) {
  return name.parameter >= 0 ? name.parameter : runtime::find_parameter(op, name.text);
}

OutputType usual_type(const runtime::Call& call, const runtime::Checked& checked, int index) {
  const ir::Parameter& parameter = call.op->parameters[index];
  const Tensor& deciding = *call.tensors[call.op->deciding(parameter)];
  return {runtime::usual_dtype(parameter, deciding.dtype()), expected_shape(call, checked, index)};
}

void choose(runtime::Call& call, int index, std::string_view word) {
  const ir::Op& op = *call.op;
  const ir::Parameter& choice = op.parameters[index];
  const bool is_usual = word == word_of(choice, std::nullopt);
  call.tensors[index] = runtime::chosen(op, is_usual ? 0 : runtime::find_word(op, choice, word));
}

template <class Number>
[[noreturn, gnu::cold, gnu::noinline]] void refuse_value(const ir::Op& op, const ArgumentName& name,
                                                         std::string_view expected, Number value) {
  runtime::refuse(op, name.text, formatted("expected {}, got {}", expected, value));
}

/// `integer` is there if `number` is whole, and cannot have been rounded on its way.
void set_value(runtime::Call& call, unsigned& options_given, const ArgumentName& name,
               double number, std::optional<std::int64_t> integer) {
  const ir::Op& op = *call.op;
  const int option = option_of(op, name), index = parameter_of(op, name);
  const bool by_value = index >= 0 && op.parameters[index].is_by_value();
  if (option >= 0) {
    if (op.options[option].whole && !integer && number != std::trunc(number))
      refuse_value(op, name, "a whole number", number);
    call.scalars[option] = number;
    options_given |= 1U << option;
    if (by_value) call.tensors[index] = runtime::by_value(number != op.options[option].usual);
  } else if (!by_value) {
    if (name.text != "axis" || !op.has_axis()) {
      runtime::refuse(op, name.text,
                      index < 0 ? "there is no such option" : "expected a tensor, got a number");
    }
    if (!integer || std::abs(number) > 1e9) refuse_value(op, name, "the number of an axis", number);
    call.axis = static_cast<int>(*integer);
  } else if (!integer) {
    refuse_value(op, name,
                 number == std::trunc(number) ? "an int64, or a float below 2^53 in magnitude"
                                              : "a whole number",
                 number);
  } else if (const ir::Use use = op.parameters[index].use; use == ir::Use::kChoice) {
    choose(call, index, *integer == 1 ? "true" : std::to_string(*integer));
  } else if (use == ir::Use::kFlag) {
    if (*integer != 0 && *integer != 1) refuse_value(op, name, "0 or 1", *integer);
    call.tensors[index] = runtime::by_value(*integer == 1);
  } else {
    call.tensors[index] = runtime::by_value(true);
    call.integers[std::ranges::count(op.parameters.first(index), use, &ir::Parameter::use)] =
        *integer;
  }
}

}  // namespace

AnyOp::AnyOp(std::string_view name) : op_(&runtime::find_op(name)) {}
AnyOp::AnyOp(const Program& program) : op_(&IrAccess::op(program).op), owner_(hold(*op_)) {}

ArgumentName AnyOp::look_up(std::string_view name) const {
  ArgumentName found = name;
  found.parameter = parameter_of(*op_, found);
  found.option = option_of(*op_, found);
  return found;
}

OpSummary AnyOp::summary() const {
  OpSummary summary;
  summary.name = op_->name;
  for (const ir::Parameter& parameter : op_->parameters) {
    const ir::Precision precision = parameter.precision;
    if (parameter.use == ir::Use::kFlag) summary.flags.push_back(parameter.name);
    if (parameter.use == ir::Use::kInteger) {
      summary.integers.push_back(parameter.name);
      summary.without_default.push_back(parameter.name);
    }
    if (parameter.use == ir::Use::kChoice)
      summary.choices.push_back({parameter.name, words_of(parameter)});
    if (parameter.is_by_value()) continue;
    if (&parameter == &op_->parameters[op_->data])
      summary.data = static_cast<int>(summary.operands.size());
    summary.operands.push_back(
        {.name = parameter.name,
         .output = parameter.use == ir::Use::kOutput,
         .required = parameter.is_required(),
         .updated = parameter.use == ir::Use::kUpdate,
         .per_key = (parameter.axes & ir::kPerKey) != 0,
         .boolean = precision == ir::Precision::kBoolean,
         .integer = precision >= ir::Precision::kKey && precision <= ir::Precision::kIndex,
         .per_row = (parameter.axes & ir::kPerRow) != 0,
         .per_column = (parameter.axes & ir::kPerColumn) != 0});
  }
  for (const ir::Option& option : op_->options) {
    (option.whole ? summary.integers : summary.options).push_back(option.name);
    if (std::isnan(option.usual)) summary.without_default.push_back(option.name);
  }
  summary.keyed = op_->is_keyed();
  summary.one_axis = op_->has_axis() && op_->reduces != ir::Reduces::kTrailingAxes;
  if (op_->has_axis()) summary.options.emplace_back("axis");
  return summary;
}

struct DynamicCall::State {
  runtime::Call call;
  unsigned options_given = 0;
  /// Of the inputs and options as they are now.
  std::optional<runtime::Checked> checked = std::nullopt;
};

DynamicCall::State& DynamicCall::state() {
  static_assert(sizeof(State) <= sizeof state_ && std::is_trivially_destructible_v<State>);
  return *std::launder(reinterpret_cast<State*>(state_));
}

DynamicCall::DynamicCall(const AnyOp& op) {
  runtime::Call& call = (new (state_) State{{&op.op(), {}, {}, -1}})->call;
  call.tensors.fill(runtime::by_value(false));
  std::ranges::transform(call.op->options, call.scalars.begin(), &ir::Option::usual);
}

void DynamicCall::set_tensor(const ArgumentName& name, const Tensor& tensor) {
  auto& [call, options_given, checked] = state();
  const int index = operand_of(*call.op, name);
  const ir::Parameter& parameter = call.op->parameters[index];
  if (parameter.is_by_value())
    runtime::refuse(*call.op, name.text, "expected a number, got a tensor");
  call.tensors[index] = &tensor;
  if (parameter.use == ir::Use::kOutput) return;
  checked.reset();
  const int option = option_of(*call.op, name);
  if (option >= 0 && (options_given >> option & 1U) == 0) call.scalars[option] = ir::kNoDefault;
}

void DynamicCall::set_number(const ArgumentName& name, double value) {
  // From 2^53 on a double stands for several integers, and so might name the wrong key.
  const bool fits = std::abs(value) < 0x1p53 && value == std::trunc(value);
  state().checked.reset();
  set_value(state().call, state().options_given, name, value,
            fits ? std::optional(static_cast<std::int64_t>(value)) : std::nullopt);
}

void DynamicCall::set_integer(const ArgumentName& name, std::int64_t value) {
  state().checked.reset();
  set_value(state().call, state().options_given, name, static_cast<double>(value), value);
}

void DynamicCall::set_word(const ArgumentName& name, std::string_view word) {
  runtime::Call& call = state().call;
  const ir::Op& op = *call.op;
  const int index = parameter_of(op, name);
  if (index < 0 || op.parameters[index].use != ir::Use::kChoice)
    runtime::refuse(op, name.text,
                    formatted("there is no such option that takes a word, as '{}'", word));
  state().checked.reset();
  choose(call, index, word);
}

OutputType DynamicCall::infer_output(const ArgumentName& name) {
  auto& [call, options_given, checked] = state();
  if (!checked) checked = check(call, runtime::Outputs::kOptional);
  return usual_type(call, *checked, operand_of(*call.op, name));
}

OutputType DynamicCall::guess_output(const ArgumentName& name) {
  const runtime::Call& call = state().call;
  if (call.op->is_keyed()) return infer_output(name);
  runtime::Checked space;
  find_space(call, space);
  return usual_type(call, space, operand_of(*call.op, name));
}

std::size_t DynamicCall::workspace_bytes(const Exec& exec) {
  return runtime::workspace_bytes(state().call, exec);
}

void DynamicCall::run(const Exec& exec) { runtime::run(state().call, exec); }

const runtime::Call& DynamicCall::resolved() { return state().call; }

}  // namespace rowjit::detail
