// For a build that found no CUDA headers: whatever needs the driver or NVRTC says so. It has a
// folder of its own, since the files of a folder are compiled and checked as one unit.
#include "base/format.hpp"
#include "runtime/cuda/backend.hpp"
#include "runtime/cuda/nvrtc/compile.hpp"
#include "runtime/cuda/tooling.hpp"

namespace rowjit {
namespace {

constexpr char kAbsent[] = "this build has no CUDA back end";

[[noreturn]] void refuse_tool() { throw Error(ErrorCode::unsupported, kAbsent); }

[[noreturn]] void refuse_call(const runtime::Call& call) {
  runtime::refuse(*call.op, formatted("cuda:{}", call.data().device().index), kAbsent,
                  ErrorCode::unsupported);
}

}  // namespace

namespace runtime::cuda {

SharedKernel CudaBackend::restore(const Descriptor&, Target, std::string_view) const {
  refuse_tool();
}
std::int64_t CudaBackend::workspace_bytes(const CheckedCall& call) const { refuse_call(call.call); }
Pinned CudaBackend::pin(const CheckedCall& call) const { refuse_call(call.call); }
void CudaBackend::run(const CheckedCall& call, const Pinned*) const { refuse_call(call.call); }
void CudaBackend::lend(const CheckedCall& call, std::int64_t, const Borrower&) const {
  refuse_call(call.call);
}

std::vector<std::pair<std::string, std::string>> describe(bool) { return {{"cuda", kAbsent}}; }
int installed_driver_version() { return 0; }
void check_stream(void*) {}
Binary compile_binary(const jit::cuda::Plan&, int, bool) { refuse_tool(); }

}  // namespace runtime::cuda

namespace runtime {

std::vector<GpuSummary> list_gpus() { refuse_tool(); }
std::shared_ptr<void> gpu_allocate(int, std::size_t) { refuse_tool(); }
void gpu_upload(int, void*, const void*, std::size_t) { refuse_tool(); }
void gpu_download(int, void*, const void*, std::size_t) { refuse_tool(); }
void gpu_copy(int, void*, const void*, std::size_t, void*) { refuse_tool(); }
std::vector<double> gpu_time(int, int, const std::function<void(void*)>&) { refuse_tool(); }

}  // namespace runtime
}  // namespace rowjit
