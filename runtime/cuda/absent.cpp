// For a build that found no CUDA headers: whatever needs the driver or NVRTC says so.
#include "base/format.hpp"
#include "runtime/cuda/dispatch.hpp"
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

void run(detail::Dispatcher&, const Call& call, const Checked&, const Exec&, const Pinned*) {
  refuse_call(call);
}
std::size_t workspace_bytes(detail::Dispatcher&, const Call& call, const Checked&, const Exec&) {
  refuse_call(call);
}
std::shared_ptr<const Pinned> pin(detail::Dispatcher&, const Call& call, const Checked&,
                                  const Exec&) {
  refuse_call(call);
}
std::vector<std::pair<std::string, std::string>> describe(bool) { return {{"cuda", kAbsent}}; }
cache::Lru::Made make_kernel(const Descriptor&, int, std::string_view) { refuse_tool(); }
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
