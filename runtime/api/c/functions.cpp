// The functions of <rowjit/rowjit.h>, but for those of the last error.
#include <rowjit/rowjit.h>

#include <memory>
#include <rowjit/ir.hpp>

#include "base/format.hpp"
#include "base/words.hpp"
#include "runtime/api/c/arguments.hpp"
#include "runtime/api/c/last_error.hpp"
#include "runtime/api/c/tensor.hpp"
#include "runtime/api/info.hpp"
#include "runtime/api/prepared_call.hpp"
#include "runtime/api/program.hpp"
#include "runtime/call/names.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): a name of C
struct rowjit_op {
  std::shared_ptr<const rowjit::ir::Op> op;
  rowjit::runtime::c_api::Constraints constraints = {};
  std::unique_ptr<const rowjit::detail::PreparedCall> prepared = {};
};

namespace rowjit::runtime::c_api {
namespace {

void require(const char* function, const char* name, const void* pointer) {
  if (pointer != nullptr) return;
  throw Error(ErrorCode::invalid_argument,
              formatted("{}: {}: expected a pointer, got null", function, name));
}

template <class Make>
rowjit_op* op_or_null(const Make& make) noexcept {
  std::unique_ptr<rowjit_op> op;
  guarded([&] { op = std::make_unique<rowjit_op>(make()); });
  return op.release();
}

/// A file's op lasts only as long as its users, unlike one that `find_op` opens.
std::shared_ptr<const ir::Op> op_named(std::string_view name) {
  if (name.starts_with('@')) return hold(op_of(read_program(name.substr(1))));
  return hold(find_op(lower_case(name)));
}

}  // namespace

extern "C" {

rowjit_op* rowjit_op_create(const char* descriptor) {
  return op_or_null([&] {
    require("rowjit_op_create", "descriptor", descriptor);
    const std::vector<std::string_view> words = split_words(descriptor);
    const std::shared_ptr<const ir::Op> op = op_named(words.empty() ? "" : words[0]);
    return rowjit_op{op, Constraints(*op, std::span(words).subspan(1))};
  });
}

rowjit_op* rowjit_op_parse(const char* text) {
  return op_or_null([&] {
    require("rowjit_op_parse", "text", text);
    return rowjit_op{hold(op_of(Program::parse(text)))};
  });
}

rowjit_op* rowjit_op_prepare(const rowjit_op* op, const rowjit_arg* args, std::size_t count,
                             const rowjit_exec* exec) {
  return op_or_null([&] {
    require("rowjit_op_prepare", "op", op);
    const Arguments arguments(*op->op, op->constraints, args, count, Outputs::kRequired);
    return rowjit_op{
        op->op, op->constraints,
        std::make_unique<detail::PreparedCall>(arguments.call(), import_exec(*op->op, exec))};
  });
}

void rowjit_op_free(rowjit_op* op) { delete op; }

int rowjit_op_run(const rowjit_op* op, const rowjit_arg* args, std::size_t count,
                  const rowjit_exec* exec) {
  return guarded([&] {
    require("rowjit_op_run", "op", op);
    const Arguments arguments(*op->op, op->constraints, args, count, Outputs::kRequired);
    const Exec where = import_exec(*op->op, exec);
    if (op->prepared) return op->prepared->run(arguments.call(), where);
    run(arguments.call(), where);
  });
}

int rowjit_op_output(const rowjit_op* op, const rowjit_arg* args, std::size_t count,
                     const char* name, rowjit_tensor* output, std::int64_t* shape) {
  return guarded([&] {
    require("rowjit_op_output", "op", op);
    require("rowjit_op_output", "name", name);
    require("rowjit_op_output", "output", output);
    require("rowjit_op_output", "shape", shape);
    const ir::Op& own = *op->op;
    if (own.option_named(name) >= 0 ||
        own.parameters[find_parameter(own, name)].use != ir::Use::kOutput)
      refuse(own, name, "expected the name of an output, got that of another argument");
    const Arguments arguments(*op->op, op->constraints, args, count, Outputs::kOptional);
    const auto [usual, dims] = infer_output(arguments.call(), name);
    const DType dtype = op->constraints.dtype_of(find_parameter(own, name)).value_or(usual);
    *output = export_tensor(dtype, dims, arguments.call().data().device(), shape);
  });
}

int rowjit_op_workspace_bytes(const rowjit_op* op, const rowjit_arg* args, std::size_t count,
                              const rowjit_exec* exec, std::size_t* bytes) {
  return guarded([&] {
    require("rowjit_op_workspace_bytes", "op", op);
    require("rowjit_op_workspace_bytes", "bytes", bytes);
    const Arguments arguments(*op->op, op->constraints, args, count, Outputs::kRequired);
    *bytes = workspace_bytes(arguments.call(), import_exec(*op->op, exec));
  });
}

int rowjit_check(void* stream) {
  return guarded([&] { rowjit::check(stream); });
}

// It views a string literal.
// NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
const char* rowjit_version() { return runtime::version().data(); }

}  // extern "C"
}  // namespace rowjit::runtime::c_api
