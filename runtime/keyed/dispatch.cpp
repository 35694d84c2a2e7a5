#include "runtime/keyed/dispatch.hpp"

#include "ir/format.hpp"
#include "ir/keyed_interpreter.hpp"
#include "runtime/float_mode.hpp"
#include "runtime/keyed/call.hpp"
#include "runtime/keyed/launch.hpp"
#include "runtime/settings.hpp"
#include "runtime/verify.hpp"
#include "runtime/workspace.hpp"

namespace rowjit::runtime::keyed {
namespace {

using jit::Layout;

bool is_for_kernels(const detail::Engine& engine, const ir::KeyedBinding& binding) {
  const auto is_f64 = [](const ir::KeyedBinding::View& view) {
    return view.dtype == DType::f64 && view.axes != 0;
  };
  return engine.isa() != Isa::portable && binding.cols > 0 &&
         std::none_of(binding.operands.begin(), binding.operands.begin() + binding.size, is_f64);
}

Layout layout_of(const ir::KeyedBinding& binding) {
  return binding.has_dense_columns() ? Layout::contiguous : Layout::general;
}

std::optional<ir::DataFault> interpret(detail::Engine& engine, const Call& call,
                                       const ir::KeyedBinding& binding) {
  const bool empty = binding.positions == 0 || binding.cols == 0;
  if (!empty) engine.count_interpreted_call(*call.op);
  const bool is_fallback = !empty && engine.isa() != Isa::portable;
  if (engine.config().verbose >= (is_fallback ? 1 : 2)) {
    log(formatted(
        "call {} keys: {} on the interpreter", binding.positions,
        print({call.op, signature_of(call), Layout::contiguous, {binding.cols, binding.cols}})));
  }
  const FloatMode mode(false);
  try {
    return ir::interpret(build_program(*call.op, signature_of(call)), binding);
  } catch (const std::bad_alloc&) {
    refuse(*call.op, "interpreter",
           formatted("could not allocate the groups of {} keys", binding.positions),
           ErrorCode::out_of_memory);
  }
}

}  // namespace

Pinned pin(detail::Engine& engine, const Call& call, const Checked& checked,
           std::span<std::byte> workspace) {
  Pinned pinned;
  const ir::KeyedBinding binding = keyed::bind(call, checked);
  if (!is_for_kernels(engine, binding)) return pinned;
  const auto hold = [&](Layout layout) {
    pinned[static_cast<std::size_t>(layout)] = engine.select_best(call, checked, layout);
  };
  hold(Layout::contiguous);
  if (checked.cols > 1) hold(Layout::general);
  if (!workspace.empty()) {
    const Workspace is_large_enough(*call.op, workspace,
                                    Launch(engine, *pinned[0], binding).workspace_bytes());
  }
  return pinned;
}

void run(detail::Engine& engine, const Call& call, const Checked& checked,
         std::span<std::byte> workspace, const Pinned* pinned) {
  const ir::KeyedBinding binding = keyed::bind(call, checked);
  SharedExecutable executable;
  if (is_for_kernels(engine, binding)) {
    const Layout layout = layout_of(binding);
    executable = pinned != nullptr ? (*pinned)[static_cast<std::size_t>(layout)]
                                   : engine.select(call, checked, layout);
  }
  std::optional<ir::DataFault> fault;
  if (executable && executable->runnable()) {
    if (needs_verifying(engine, *executable)) {
      verify(engine, *executable, call, checked, [&](const Call& copy, const Checked& of_copy) {
        const ir::KeyedBinding own = keyed::bind(copy, of_copy);
        const Launch trial(engine, *executable, own);
        static_cast<void>(trial.run(Workspace(*call.op, {}, trial.workspace_bytes()).start()));
      });
    }
    const Launch launch(engine, *executable, binding);
    const Workspace memory(*call.op, workspace, launch.workspace_bytes());
    if (engine.config().verbose >= 2) {
      log(formatted("call {} keys: {} on {}, by {}", binding.positions,
                    print(executable->descriptor), name_of(engine.isa()),
                    launch.indexes() ? "index" : "hash"));
    }
    fault = launch.run(memory.start());
  } else {
    fault = interpret(engine, call, binding);
  }
  if (!fault) return;
  refuse_data(call, *fault);
}

std::size_t workspace_bytes(detail::Engine& engine, const Call& call, const Checked& checked) {
  const ir::KeyedBinding binding = keyed::bind(call, checked);
  if (!is_for_kernels(engine, binding)) return 0;
  const SharedExecutable executable = engine.get(call, checked, layout_of(binding), false);
  return Workspace::needed_for(Launch(engine, *executable, binding).workspace_bytes());
}

}  // namespace rowjit::runtime::keyed
