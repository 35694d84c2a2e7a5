#include "runtime/kernels/backend.hpp"

#include "runtime/call/workspace.hpp"
#include "runtime/cpu/backend.hpp"
#include "runtime/cuda/backend.hpp"

namespace rowjit::runtime {
namespace {

constexpr CpuBackend kCpuBackend;
constexpr cuda::CudaBackend kCudaBackend;
constexpr std::array<const Backend*, 2> kBackends = {&kCpuBackend, &kCudaBackend};

}  // namespace

void Backend::lend(const CheckedCall& call, std::int64_t bytes, const Borrower& use) const {
  const Workspace memory(*call.call.op, {}, bytes, Workspace::kTemporaries);
  use(memory.start(), call.caller);
}

std::span<const Backend* const> all_backends() { return kBackends; }

const Backend& backend_of(Device::Kind device) {
  if (device == Device::Kind::cpu) return kCpuBackend;
  return kCudaBackend;
}

}  // namespace rowjit::runtime
