#include "runtime/select/dispatch.hpp"

#include "ir/format.hpp"
#include "runtime/dispatch.hpp"
#include "runtime/select/launch.hpp"
#include "runtime/settings.hpp"
#include "runtime/shapes.hpp"
#include "runtime/verify.hpp"
#include "runtime/workspace.hpp"

namespace rowjit::runtime::select {
namespace {

// Strides are run-time arguments of every function.
constexpr jit::Layout kLayout = jit::Layout::contiguous;

bool runs_kernels(const detail::Engine& engine, const Call& call, const Checked& checked) {
  return is_for_kernels(engine, checked) && writes_anything(call, checked);
}

}  // namespace

SharedExecutable pin(detail::Engine& engine, const Call& call, const Checked& checked,
                     std::span<std::byte> workspace) {
  if (!is_for_kernels(engine, checked)) return nullptr;
  SharedExecutable executable = engine.select_best(call, checked, kLayout);
  if (!workspace.empty() && writes_anything(call, checked)) {
    const Workspace is_large_enough(
        *call.op, workspace, Launch(engine, *executable, bind(call, checked)).workspace_bytes());
  }
  return executable;
}

void run(detail::Engine& engine, const Call& call, const Checked& checked,
         std::span<std::byte> workspace, const Executable* pinned) {
  const bool compiles = runs_kernels(engine, call, checked);
  const SharedExecutable found =
      compiles && pinned == nullptr ? engine.select(call, checked, kLayout) : nullptr;
  const Executable* const executable = found ? found.get() : pinned;
  if (!compiles || !executable->runnable()) {
    if (!writes_anything(call, checked)) return;
    return run_interpreter(engine, build_program(*call.op, signature_of(call)), call, checked);
  }
  if (needs_verifying(engine, *executable)) {
    verify(engine, *executable, call, checked, [&](const Call& copy, const Checked& of_copy) {
      const Launch trial(engine, *executable, bind(copy, of_copy));
      trial.run(Workspace(*call.op, {}, trial.workspace_bytes()).start());
    });
  }
  const Launch launch(engine, *executable, bind(call, checked));
  const Workspace memory(*call.op, workspace, launch.workspace_bytes());
  if (engine.config().verbose >= 2) {
    log(formatted("call {} x {}: {} on {}, {} thread{}, {}", checked.rows, checked.cols,
                  print(executable->descriptor), name_of(engine.isa()), launch.workers(),
                  launch.workers() == 1 ? "" : "s", launch.uses_tiles() ? "in tiles" : "sifted"));
  }
  launch.run(memory.start());
}

std::size_t workspace_bytes(detail::Engine& engine, const Call& call, const Checked& checked) {
  if (!runs_kernels(engine, call, checked)) return 0;
  const SharedExecutable executable = engine.get(call, checked, kLayout, false);
  return Workspace::needed_for(Launch(engine, *executable, bind(call, checked)).workspace_bytes());
}

}  // namespace rowjit::runtime::select
