#include "runtime/dispatch.hpp"

#include <algorithm>
#include <new>

#include "ir/format.hpp"
#include "ir/interpreter.hpp"
#include "runtime/cuda/dispatch.hpp"
#include "runtime/direct_call.hpp"
#include "runtime/float_mode.hpp"
#include "runtime/keyed/dispatch.hpp"
#include "runtime/launch.hpp"
#include "runtime/select/dispatch.hpp"
#include "runtime/settings.hpp"
#include "runtime/shapes.hpp"
#include "runtime/verify.hpp"
#include "runtime/workspace.hpp"

namespace rowjit::runtime {
namespace {

[[gnu::noinline]] void log_call(const detail::Engine& engine, const Executable& executable,
                                const Geometry& geometry, const Launch& launch) {
  log(formatted("call {} x {}: {} on {}, {} thread{}{}", geometry.rows, geometry.cols,
                print(executable.descriptor), name_of(engine.isa()), launch.workers(),
                launch.workers() == 1 ? "" : "s",
                launch.packs() ? ", packed: the strides fit no layout" : ""));
}

[[gnu::noinline]] void build_and_interpret(detail::Engine& engine, const Call& call,
                                           const Checked& checked) {
  const FloatMode mode(false);
  run_interpreter(engine, build_program(*call.op, signature_of(call)), call, checked);
}

}  // namespace

bool is_for_kernels(const detail::Engine& engine, const Checked& checked) {
  return engine.isa() != Isa::portable && !checked.has_f64() && checked.cols > 0;
}

void run_kernels(detail::Engine& engine, const Executable& executable, const Call& call,
                 const Checked& checked, const Geometry& geometry, std::span<std::byte> workspace) {
  if (needs_verifying(engine, executable)) {
    verify(engine, executable, call, checked, [&](const Call& copy, const Checked& of_copy) {
      Geometry own;
      find_geometry(copy, of_copy, own);
      const Launch trial(engine, executable, copy, of_copy, own);
      trial.run(Workspace(*call.op, {}, trial.workspace_bytes()).start());
    });
  }
  const Launch launch(engine, executable, call, checked, geometry);
  const Workspace memory(*call.op, workspace, launch.workspace_bytes());
  if (engine.config().verbose >= 2) log_call(engine, executable, geometry, launch);
  launch.run(memory.start());
}

void run_interpreter(detail::Engine& engine, const ir::Program& program, const Call& call,
                     const Checked& checked) {
  // A call without elements has only statistics of empty rows and sums of no rows to write.
  const bool empty = checked.rows == 0 || checked.cols == 0;
  if (!empty) engine.count_interpreted_call(*call.op);
  const bool is_fallback = !empty && checked.has_f64() && engine.isa() != Isa::portable;
  if (engine.config().verbose >= (is_fallback ? 1 : 2)) {
    log(formatted(
        "call {} x {}: {} on the interpreter{}", checked.rows, checked.cols,
        print({call.op, signature_of(call), jit::Layout::contiguous, {checked.cols, checked.cols}}),
        is_fallback ? ", as f64 has no kernels" : ""));
  }
  if (!writes_anything(call, checked)) return;
  const FloatMode mode(false);
  try {
    if (const auto fault = ir::interpret(program, bind(call, checked))) refuse_data(call, *fault);
  } catch (const std::bad_alloc&) {
    refuse(*call.op, "interpreter",
           formatted("could not allocate the statistics of {} rows", checked.rows),
           ErrorCode::out_of_memory);
  }
}

void run(detail::Engine& engine, const Call& call, const Exec& exec) {
  const Checked checked = check(call);
  if (!exec.workspace.empty()) check_workspace(call, checked.spans, exec.workspace);
  if (call.on_gpu()) return cuda::run(engine, call, checked, exec);
  if (call.op->is_keyed()) return keyed::run(engine, call, checked, exec.workspace);
  if (select::ranks(*call.op)) return select::run(engine, call, checked, exec.workspace);
  if (!is_for_kernels(engine, checked) || checked.rows == 0)
    return build_and_interpret(engine, call, checked);
  SharedExecutable executable;
  if (is_small_and_dense(call, checked)) {
    executable = engine.select(call, checked, jit::Layout::contiguous);
    if (can_call_directly(engine, *executable)) {
      const FloatMode mode(call.op->flush_subnormals);
      jit::Arguments arguments;
      fill_direct_arguments(*executable, call, checked, arguments);
      return call_directly(engine, *executable, arguments, exec.workspace);
    }
  }
  Geometry geometry;
  find_geometry(call, checked, geometry);
  if (!executable)
    executable = engine.select(call, checked, choose_layout(geometry, engine.threads().count()));
  if (!executable->runnable()) return build_and_interpret(engine, call, checked);
  run_kernels(engine, *executable, call, checked, geometry, exec.workspace);
}

std::size_t workspace_bytes(const Call& call, const Exec& exec) {
  detail::Engine& engine = *detail::ContextAccess::engine(exec);
  const Checked checked = check(call);
  if (call.on_gpu()) return cuda::workspace_bytes(engine, call, checked, exec);
  if (call.op->is_keyed()) return keyed::workspace_bytes(engine, call, checked);
  if (select::ranks(*call.op)) return select::workspace_bytes(engine, call, checked);
  if (!is_for_kernels(engine, checked) || checked.rows == 0) return 0;
  Geometry geometry;
  find_geometry(call, checked, geometry);
  // A class kernel needs at least as much as any exact kernel of its lengths.
  std::int64_t most = 0;
  for_each_layout(geometry, may_split(geometry, engine.threads().count()), [&](jit::Layout layout) {
    most = std::max(
        most, Launch(engine, *engine.get(call, checked, layout, false), call, checked, geometry)
                  .workspace_bytes());
  });
  return Workspace::needed_for(most);
}

}  // namespace rowjit::runtime
