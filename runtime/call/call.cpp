#include "runtime/call/call.hpp"

#include <algorithm>
#include <bit>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "runtime/call/summed.hpp"

namespace rowjit::runtime {

int option_state(const Call& call, int option) {
  const ir::Option& own = call.op->options[option];
  if (!own.is_implied()) return own.state(call.scalars[option]);
  return call.tensors[call.op->parameter_with(ir::Shape::kRowwise)]->rank() == 1 ? 1 : 0;
}

ir::OptionStates option_states(const Call& call) {
  ir::OptionStates states;
  for (int i = 0; i < std::ssize(call.op->options); ++i) {
    if (call.op->options[i].in_key) states.set(i, option_state(call, i));
  }
  return states;
}

int parameter_of(const Call& call, int operand) {
  int index = 0;
  while (!call.tensors[index]->defined() || operand-- > 0) ++index;
  return index;
}

bool writes_anything(const Call& call, const Checked& checked) {
  for (int index = 0; index < call.size(); ++index) {
    const bool output = call.op->parameters[index].use == ir::Use::kOutput;
    if (output && checked.spans[index].high != 0) return true;
  }
  return false;
}

ir::Signature signature_of(const Call& call) {
  ir::Signature signature = {.options = option_states(call)};
  for (int index = 0; index < call.size(); ++index) {
    signature[index] = summed_axes(call, index) != 0 ? term_dtype(call) : call.dtype(index);
  }
  return signature;
}

std::string name_of(Device device) {
  return device.kind == Device::Kind::cpu ? "the cpu" : formatted("cuda:{}", device.index);
}

std::string text_of(const Dims& dims) {
  std::string text;
  for (const std::int64_t value : dims) text += formatted("{}{}", text.empty() ? "" : ", ", value);
  return formatted("[{}]", text);
}

std::string text_of(const ir::Option& option, int state) {
  if (option.kind == ir::OptionKind::kChoice) return std::string(option.word(state));
  return state != 0 ? "it set" : "it left out";
}

std::string text_of(std::optional<DType> held, bool any_dtype) {
  if (!held) return "no tensor";
  return any_dtype ? "a tensor" : formatted("dtype {}", name_of(*held));
}

void refuse(const ir::Op& op, std::string_view argument, const std::string& fault, ErrorCode code) {
  throw Error(code, formatted("{}: {}: {}", op.name, argument, fault));
}

void refuse_no_output(const ir::Op& op) {
  std::string names;
  for (const ir::Parameter& parameter : op.parameters) {
    if (parameter.use == ir::Use::kOutput)
      names += (names.empty() ? "" : ", ") + std::string(parameter.name);
  }
  refuse(op, names, "expected at least one output, got none");
}

void refuse_extents(const Call& call, int parameter) {
  const Dims& shape = call.tensors[parameter]->shape();
  refuse(
      *call.op, call.op->parameters[parameter].name,
      formatted("{}, got shape {}",
                std::ranges::min(shape) < 0 ? "expected no negative extent"
                                            : "the size overflows: expected at most 2^52 elements",
                text_of(shape)));
}

void refuse_data(const ir::Op& op, const ir::DataFault& fault, bool is_u64) {
  const ir::Parameter& parameter = op.parameters[fault.operand];
  if (op.orders()) {
    refuse(op, parameter.name,
           formatted("expected {}, got {} in row {}", parameter.expects,
                     std::bit_cast<double>(fault.value), fault.position),
           ErrorCode::invalid_data);
  }
  const std::string value = is_u64 ? std::to_string(static_cast<std::uint64_t>(fault.value))
                                   : std::to_string(fault.value);
  refuse(op, parameter.name,
         formatted("expected {} {}, got {}", parameter.expects, fault.limit,
                   parameter.axes == 0 ? formatted("{}", std::bit_cast<double>(fault.value))
                                       : formatted("{} at position {}", value, fault.position)),
         ErrorCode::invalid_data);
}

void refuse_data(const Call& call, ir::DataFault fault) {
  fault.operand = parameter_of(call, fault.operand);
  refuse_data(*call.op, fault, call.dtype(fault.operand) == DType::u64);
}

}  // namespace rowjit::runtime
