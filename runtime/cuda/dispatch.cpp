#include "runtime/cuda/dispatch.hpp"

#include <chrono>
#include <optional>

#include "ir/format.hpp"
#include "runtime/cuda/check.hpp"
#include "runtime/cuda/executable.hpp"
#include "runtime/cuda/launch.hpp"
#include "runtime/cuda/workspace.hpp"
#include "runtime/float_mode.hpp"
#include "runtime/settings.hpp"
#include "runtime/workspace.hpp"

namespace rowjit::runtime::cuda {

using SharedGpuExecutable = std::shared_ptr<const GpuExecutable>;

struct Pinned {
  SharedGpuExecutable as_prepared, for_any_strides;
};

namespace {

using jit::Layout;

/// Runs `work` in the call's Scope, and puts the op's name to what fails.
template <class Work>
void within_scope(const detail::Engine& engine, const Call& call, const Checked& checked,
                  const Exec& exec, Work work) {
  check_for_gpu(engine.config(), call, checked);
  const int index = call.data().device().index;
  try {
    Scope scope(index, exec.stream);
    const FloatMode mode(false);
    Geometry geometry;
    const Layout layout = arrange(call, checked, geometry);
    work(scope, geometry, layout);
    scope.leave();
  } catch (const Failure& failure) {
    refuse(*call.op, formatted("cuda:{}", index), failure.what(), failure.code());
  }
}

SharedGpuExecutable get(detail::Engine& engine, const Call& call, const Checked& checked, int arch,
                        Layout layout, bool exact) {
  const jit::SizeClass cols = exact ? jit::SizeClass{checked.cols, checked.cols}
                                    : jit::cuda::size_class(layout, checked.cols);
  // No architecture has the number of an Isa.
  const cache::Key key = key_of(call, checked, static_cast<std::uint32_t>(arch), layout, cols);
  cache::Lru::Value found = engine.kernels().find(key);
  if (!found) {
    found = engine.kernels().find_or_make(key, [&] {
      const auto start = std::chrono::steady_clock::now();
      const auto made = std::make_shared<const GpuExecutable>(
          Descriptor{call.op, signature_of(call), layout, cols}, arch);
      engine.count_compile(made->descriptor, formatted("sm_{}", arch), start);
      return cache::Lru::Made{std::shared_ptr<const Compiled>(made), made->bytes()};
    });
  }
  return from_cache<GpuExecutable>(std::move(found));
}

/// The start of the caller's workspace, which must be large enough.
CUdeviceptr given_workspace(const Call& call, const Exec& exec, const Launch& launch) {
  return reinterpret_cast<CUdeviceptr>(
      Workspace(*call.op, exec.workspace, launch.workspace_bytes()).start());
}

void enqueue(const Scope& scope, const GpuExecutable& executable, const Call& call,
             const Geometry& geometry, const Exec& exec) {
  const Launch launch(executable.plan(), geometry, scope.properties().multiprocessors);
  CUdeviceptr workspace = exec.workspace.empty() ? 0 : given_workspace(call, exec, launch);
  const SharedModule module = executable.module(scope);
  std::optional<OwnWorkspace> own;
  if (exec.workspace.empty() && launch.workspace_bytes() > 0) {
    workspace = own.emplace(scope, launch.workspace_bytes()).start();
  }
  if (scope.capturing()) lend_to_graph(module, scope);
  std::exception_ptr failure;  // The stages before one that fails are in flight all the same.
  try {
    launch.run(*module, call.scalars, workspace, scope.stream());
  } catch (...) {
    failure = std::current_exception();
  }
  try {
    if (!scope.capturing()) mark_launched(*module, scope);
  } catch (...) {
    if (!failure) throw;
  }
  if (failure) std::rethrow_exception(failure);
  if (own) own->give_back();
}

}  // namespace

void run(detail::Engine& engine, const Call& call, const Checked& checked, const Exec& exec,
         const Pinned* pinned) {
  within_scope(engine, call, checked, exec, [&](Scope& scope, Geometry& geometry, Layout layout) {
    if (!writes_anything(call, checked)) return;
    check_memory(scope, call, checked, exec.workspace);
    SharedGpuExecutable executable;
    if (pinned == nullptr) {
      executable = get(engine, call, checked, scope.properties().arch, layout,
                       engine.config().specialize == Specialize::always);
    } else {
      const bool fits = pinned->as_prepared->descriptor.layout == layout;
      executable = fits ? pinned->as_prepared : pinned->for_any_strides;
    }
    if (engine.config().verbose >= 2) {
      log(formatted("call {} x {}: {} on cuda:{}", checked.rows, checked.cols,
                    print(executable->descriptor), call.data().device().index));
    }
    enqueue(scope, *executable, call, geometry, exec);
  });
}

std::size_t workspace_bytes(detail::Engine& engine, const Call& call, const Checked& checked,
                            const Exec& exec) {
  std::int64_t most = 0;
  within_scope(engine, call, checked, exec, [&](Scope& scope, Geometry& geometry, Layout layout) {
    // This takes Plans, but no NVRTC. A prepared call may fall back on the general kernel.
    const ir::Program program = build_program(*call.op, signature_of(call));
    const Properties& gpu = scope.properties();
    for (const Layout each : {layout, Layout::general}) {
      const jit::cuda::Plan plan =
          jit::cuda::compile(program, {gpu.arch, each, jit::cuda::size_class(each, checked.cols)});
      most = std::max(most, Launch(plan, geometry, gpu.multiprocessors).workspace_bytes());
    }
  });
  return Workspace::needed_for(most);
}

std::shared_ptr<const Pinned> pin(detail::Engine& engine, const Call& call, const Checked& checked,
                                  const Exec& exec) {
  const auto pinned = std::make_shared<Pinned>();
  within_scope(engine, call, checked, exec, [&](Scope& scope, Geometry& geometry, Layout layout) {
    const auto load = [&](Layout each, bool exact) {
      auto executable = get(engine, call, checked, scope.properties().arch, each, exact);
      static_cast<void>(executable->module(scope));
      return executable;
    };
    pinned->as_prepared = load(layout, engine.config().specialize != Specialize::never);
    pinned->for_any_strides =
        layout == Layout::general ? pinned->as_prepared : load(Layout::general, false);
    if (exec.workspace.empty()) return;
    check_workspace_memory(scope, call, exec.workspace);
    given_workspace(
        call, exec,
        Launch(pinned->as_prepared->plan(), geometry, scope.properties().multiprocessors));
  });
  return pinned;
}

}  // namespace rowjit::runtime::cuda
