#include "runtime/api/c/arguments.hpp"

#include <cstring>

#include "base/format.hpp"
#include "runtime/api/c/tensor.hpp"
#include "runtime/call/names.hpp"

namespace rowjit::runtime::c_api {

Arguments::Arguments(const ir::Op& op, const Constraints& constraints, const rowjit_arg* args,
                     std::size_t count, Outputs outputs)
    : call_(usual_call(op)) {
  if (args == nullptr && count > 0)
    refuse(op, "args", formatted("expected {} arguments, got null", count));
  constraints.preset(call_);
  for (std::size_t i = 0; i < count; ++i) {
    const char* const name = args[i].name;
    if (name == nullptr) refuse(op, formatted("args[{}]", i), "expected a name, got null");
    for (std::size_t other = 0; other < i; ++other) {
      if (args[other].name[0] == name[0] && std::strcmp(args[other].name, name) == 0)
        refuse(op, name, "expected it once, got it twice");
    }
    add(op, args[i]);
  }
  constraints.check(call_, outputs);
}

void Arguments::add(const ir::Op& op, const rowjit_arg& arg) {
  const std::string_view name = arg.name;
  switch (arg.kind) {
    case ROWJIT_ARG_TENSOR: {
      if (op.parameter_named(name) < 0 && op.option_named(name) >= 0) {
        if (arg.value.tensor == nullptr) return;
        refuse(op, name, "expected a number, got a tensor");
      }
      const int index = find_parameter(op, name);
      if (arg.value.tensor == nullptr) return;
      tensors_[index] = import_tensor(op, name, arg.value.tensor);
      call_.tensors[index] = &tensors_[index];
      return;
    }
    case ROWJIT_ARG_NUMBER:
      return set_number(call_, name, arg.value.number);
    case ROWJIT_ARG_INTEGER:
      return set_integer(call_, name, arg.value.integer);
    case ROWJIT_ARG_WORD:
      if (arg.value.word == nullptr) refuse(op, name, "expected a word, got null");
      return set_word(call_, name, arg.value.word);
    default:
      refuse(op, name, formatted("expected one of the ROWJIT_ARG_ kinds, got {}", arg.kind));
  }
}

Exec import_exec(const ir::Op& op, const rowjit_exec* exec) {
  if (exec == nullptr) return {};
  if (exec->reserved != nullptr) refuse(op, "exec", "expected null in `reserved`, got a pointer");
  const std::size_t bytes = exec->workspace_bytes;
  if (exec->workspace == nullptr && bytes > 0)
    refuse(op, "workspace", formatted("expected a pointer to {} bytes, got null", bytes));
  if (bytes > kMaxSize)
    refuse(op, "workspace", formatted("expected at most 2^52 bytes, got {}", bytes));
  return {.stream = exec->stream, .workspace = {static_cast<std::byte*>(exec->workspace), bytes}};
}

}  // namespace rowjit::runtime::c_api
