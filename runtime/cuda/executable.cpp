#include "runtime/cuda/executable.hpp"

#include <algorithm>
#include <functional>

#include "base/format.hpp"

namespace rowjit::runtime::cuda {
namespace {

// Beyond this many, a module stops keeping track of its streams.
constexpr std::size_t kMostUses = 64;
// Retired modules that no fence can release, since their streams get no more calls. With this many,
// we wait for the whole context.
constexpr std::ptrdiff_t kMostUnfenced = 64;

bool is_fenced(const Module& module) {
  return !module.untracked && std::ranges::all_of(module.uses, &Module::Use::fenced);
}

bool has_finished(const Module::Use& use) { return use.fenced && use.fence.passed(); }

void unload_finished(std::list<Module>& retired) {
  const bool waits = std::ranges::count_if(retired, std::not_fn(is_fenced)) >= kMostUnfenced;
  if (waits) driver().cuCtxSynchronize();
  for (auto module = retired.begin(); module != retired.end();) {
    std::vector<Module::Use>& uses = module->uses;
    if (!waits && (module->untracked || !std::ranges::all_of(uses, has_finished))) {
      ++module;
      continue;
    }
    for (; !uses.empty(); uses.pop_back()) driver().cuEventDestroy(uses.back().fence.event);
    if (module->handle != nullptr) driver().cuModuleUnload(module->handle);
    module = retired.erase(module);
  }
}

void unload_retired(Residence& residence) {
  std::list<Module> retired;
  const auto exchange = [&](std::list<Module>& to, std::list<Module>& from) {
    const std::lock_guard lock(residence.mutex);
    to.splice(to.end(), from);
  };
  exchange(retired, residence.retired);
  try {
    unload_finished(retired);
  } catch (...) {
    exchange(residence.retired, retired);
    throw;
  }
  exchange(residence.retired, retired);
}

Module::Use* find_use(Module& module, const Scope& scope) {
  const auto found = std::ranges::find_if(module.uses, [&](const Module::Use& use) {
    return use.fence.stream_id == scope.stream_id();
  });
  return found == module.uses.end() ? nullptr : &*found;
}

SharedModule make_module(Residence& residence) {
  std::unique_lock lock(residence.mutex);
  const auto place = residence.modules.emplace(residence.modules.end());
  lock.unlock();
  return {&*place, [&residence, place](Module*) {
            const std::lock_guard relock(residence.mutex);
            residence.retired.splice(residence.retired.end(), residence.modules, place);
          }};
}

}  // namespace

GpuExecutable::GpuExecutable(const Descriptor& name, jit::cuda::Plan plan, Binary binary)
    : CompiledKernel{name}, plan_(std::move(plan)), binary_(std::move(binary)) {
  bytes = binary_.cubin.size() + binary_.ptx.size();
  plan_.source = std::string();
  plan_.drop_sweep_programs();
}

SharedModule GpuExecutable::module(const Scope& scope) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [residence, module] : modules_) {
    if (residence == &scope.residence()) return module;
  }
  return modules_.emplace_back(&scope.residence(), load(scope)).second;
}

SharedModule GpuExecutable::load(const Scope& scope) const {
  scope.relax();
  // Unloading may wait for the device, so it is left to calls that are slow anyway.
  if (!scope.capturing()) unload_retired(scope.residence());
  const Driver& api = driver();
  SharedModule module = make_module(scope.residence());
  CUmodule handle = nullptr;
  const CUresult result = api.cuModuleLoadData.pointer(&handle, binary_.image());
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
      result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND) {
    throw Failure(
        ErrorCode::unsupported,
        formatted("the driver, for CUDA {}, refused the {} that NVRTC {} made for sm_{} "
                  "(cuModuleLoadData gave error {}); use an NVRTC and a driver of one version",
                  version_text(api.version), binary_.cubin.empty() ? "PTX" : "cubin",
                  version_text(binary_.nvrtc_version), plan_.variant.arch,
                  static_cast<int>(result)));
  }
  api.cuModuleLoadData.check(result);
  module->handle = handle;
  for (const jit::cuda::StageCode& stage : plan_.stage_code) {
    std::vector<CUfunction>& functions = module->functions.emplace_back();
    for (const jit::cuda::Kernel& kernel : stage.kernels) {
      api.cuModuleGetFunction(&functions.emplace_back(), handle, kernel.name.c_str());
      if (!stage.tiling.streamed || stage.stash_bytes + stage.sums == 0) continue;
      api.cuFuncSetAttribute(functions.back(), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                             scope.properties().shared_bytes - stage.tiling.static_shared_bytes());
    }
  }
  if (plan_.variant.adds_terms)
    api.cuModuleGetFunction(&module->add_terms, handle, "rowjit_add_terms");
  return module;
}

void lend_to_graph(const SharedModule& module, const Scope& scope) {
  const Driver& api = driver();
  auto reference = std::make_unique<SharedModule>(module);
  const CUhostFn release = [](void* held) { delete static_cast<SharedModule*>(held); };
  CUuserObject object = nullptr;
  api.cuUserObjectCreate(&object, reference.get(), release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  [[maybe_unused]] const SharedModule* const owned_by_object = reference.release();
  const CUresult result =
      api.cuGraphRetainUserObject.pointer(scope.graph(), object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (result != CUDA_SUCCESS) api.cuUserObjectRelease.or_warn(object, 1);
  api.cuGraphRetainUserObject.check(result);
}

void mark_launched(Module& module, const Scope& scope) {
  const std::lock_guard lock(module.mutex);
  if (module.untracked) return;
  if (Module::Use* const use = find_use(module, scope)) {
    use->fenced = false;
    return;
  }
  module.untracked = true;  // Until the fence is placed.
  scope.relax();
  std::vector<Module::Use>& uses = module.uses;
  const auto spare = std::ranges::find_if(uses, has_finished);
  if (spare == uses.end() && uses.size() == kMostUses) return;
  Module::Use placed = spare == uses.end() ? Module::Use() : *spare;
  scope.place(placed.fence);
  (spare == uses.end() ? uses.emplace_back() : *spare) = placed;
  module.untracked = false;
}

void fence_retired(const Scope& scope) {
  const std::lock_guard lock(scope.residence().mutex);
  for (Module& module : scope.residence().retired) {
    Module::Use* const use = find_use(module, scope);
    if (use == nullptr || use->fenced) continue;
    scope.place(use->fence);
    use->fenced = true;
  }
}

}  // namespace rowjit::runtime::cuda
