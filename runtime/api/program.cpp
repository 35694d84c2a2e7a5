#include "runtime/api/program.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "base/file.hpp"
#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "base/home.hpp"
#include "cache/locks.hpp"
#include "ir/text.hpp"
#include "ir/user/grad.hpp"
#include "jit/cuda/plan.hpp"
#include "runtime/api/program_access.hpp"
#include "runtime/call/by_name.hpp"

namespace rowjit {
namespace {

using detail::IrAccess;

/// The one UserOp with the text of this finished Definition, for as long as anything holds it. So
/// its address can stand for the program in a kernel's key.
std::shared_ptr<const ir::UserOp> intern(ir::Definition finished, ir::Steps steps) {
  const std::string text = print(finished);
  const std::lock_guard lock(cache::process_mutex);
  // It must outlast the destructors of other statics.
  static auto& ops = *new std::map<std::string, std::weak_ptr<const ir::UserOp>>;
  static std::size_t next_purge = 0;
  if (ops.size() >= next_purge) {
    std::erase_if(ops, [](const auto& entry) { return entry.second.expired(); });
    next_purge = 2 * ops.size();
  }
  std::weak_ptr<const ir::UserOp>& entry = ops[text];
  std::shared_ptr<const ir::UserOp> op = entry.lock();
  if (!op) entry = op = std::make_shared<ir::UserOp>(std::move(finished), text, std::move(steps));
  return op;
}

/// The passes that can refuse a program are the same for every target. A GPU adds limits of its
/// own, and a kernel for rows without columns. Its source takes no NVRTC, and so is quick to make.
std::optional<Error> refusal_of(const ir::Program& program) {
  try {
    for (const jit::SizeClass cols : {jit::SizeClass{1, 8}, jit::SizeClass{0, 0}})
      jit::cuda::compile(program, {.cols = cols});
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

void check_compiles(const ir::UserOp& own) {
  ir::Signature signature;
  for (std::size_t index = 0; index < own.parameters.size(); ++index)
    signature[index] = own.definition.program.operands[index].dtype;
  const std::optional<Error> refusal = refusal_of(build_program(own.op, signature));
  if (!refusal) return;
  // Blame the first output that is too much, together with those before it.
  signature = {};
  for (std::size_t index = 0; index < own.parameters.size(); ++index) {
    const ir::Operand& operand = own.definition.program.operands[index];
    signature[index] = operand.dtype;
    if (operand.output && refusal_of(build_program(own.op, signature)))
      runtime::refuse(own.op, operand.name, refusal->what(), refusal->code());
  }
}

}  // namespace

Program runtime::make_program(ir::Definition definition) {
  ir::Steps steps = cut_into_steps(definition);
  for (ir::Step& step : steps.list) {
    if (auto* const formula = std::get_if<ir::FormulaStep>(&step))
      formula->op = IrAccess::op(make_program(formula->definition)).shared_from_this();
  }
  std::shared_ptr<const ir::UserOp> own = intern(std::move(definition), std::move(steps));
  if (!own->op.has_steps) check_compiles(*own);
  return IrAccess::program(std::move(own));
}

const ir::Op& runtime::op_of(const Program& program) { return IrAccess::op(program).op; }

runtime::Call runtime::call_of(const ProgramArgs& args) {
  const ir::Op& op = IrAccess::op(args.program).op;
  Call call = usual_call(op);
  call.axis = args.axis;
  for (const auto& [name, tensor] : args.tensors) call.tensors[find_parameter(op, name)] = &tensor;
  for (const auto& [name, value] : args.options) {
    const int option = op.option_named(name);
    if (option < 0) refuse(op, name, "there is no such option");
    set_number(call, option, value);
  }
  return call;
}

Program runtime::read_program(std::string_view path) {
  std::error_code ignored;
  std::ifstream file;
  if (const std::string full = expand_home(path); std::filesystem::is_regular_file(full, ignored))
    file.open(full, std::ios::binary);
  if (!file.is_open()) {
    throw Error(ErrorCode::invalid_argument,
                formatted("@{}: expected a regular file of IR text that can be read", path));
  }
  std::string text(ir::kMaxTextBytes + 1, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  return about(formatted("@{}", path), [&] { return Program::parse(text); });
}

const ir::Op& runtime::open_op(std::string_view path) {
  const Program program = read_program(path);
  const ir::Op& op = IrAccess::op(program).op;
  const std::lock_guard lock(cache::process_mutex);
  static auto& opened = *new std::set<std::shared_ptr<const void>>;
  opened.insert(hold(op));
  return op;
}

Program Program::parse(std::string_view text) {
  const FloatMode mode(false);
  return runtime::make_program(ir::parse_definition(text));
}

std::string Program::name() const { return IrAccess::op(*this).definition.name; }
std::string Program::text() const { return IrAccess::op(*this).text; }

Program grad(const Program& forward, const GradArgs& args) {
  const FloatMode mode(false);
  return runtime::make_program(
      ir::grad(IrAccess::op(forward).definition, args.of, args.wrt, args.saved));
}

}  // namespace rowjit
