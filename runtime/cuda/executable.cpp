#include "runtime/cuda/executable.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace rowjit::runtime::cuda {
namespace {

void unload_retired(Residence& residence) {
  std::list<Module> retired;
  const auto exchange = [&](std::list<Module>& to, std::list<Module>& from) {
    const std::lock_guard lock(residence.mutex);
    to.splice(to.end(), from);
  };
  exchange(retired, residence.retired);
  try {
    for (auto module = retired.begin(); module != retired.end();) {
      std::vector<Fence>& fences = module->fences;
      for (; !module->untracked && !fences.empty() && fences.back().passed(); fences.pop_back()) {
        driver().cuEventDestroy(fences.back().event);
      }
      if (module->untracked || !fences.empty()) {
        ++module;
        continue;
      }
      if (module->handle != nullptr) driver().cuModuleUnload(module->handle);
      module = retired.erase(module);
    }
  } catch (...) {
    exchange(residence.retired, retired);
    throw;
  }
  exchange(residence.retired, retired);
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
      if (stage.tiling.shared_row_bytes == 0) continue;
      api.cuFuncSetAttribute(functions.back(), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                             stage.tiling.shared_row_bytes);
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
  const bool was_untracked = std::exchange(module.untracked, true);  // In case this throws.
  std::vector<Fence>& fences = module.fences;
  auto fence = std::ranges::find(fences, scope.stream_id(), &Fence::stream_id);
  if (fence == fences.end()) fence = std::ranges::find_if(fences, &Fence::passed);
  Fence placed = fence == fences.end() ? Fence() : *fence;
  scope.place(placed);
  (fence == fences.end() ? fences.emplace_back() : *fence) = placed;
  module.untracked = was_untracked;
}

}  // namespace rowjit::runtime::cuda
