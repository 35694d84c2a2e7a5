#include "runtime/kernels/store/kernels.hpp"

#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "base/words.hpp"
#include "ir/user/op.hpp"
#include "jit/compile.hpp"
#include "runtime/cuda/dispatch.hpp"
#include "runtime/cuda/version.hpp"

namespace rowjit::runtime {

cache::Entry entry_for(const Descriptor& descriptor, Target target) {
  const ir::UserOp* const own = descriptor.op->user;
  return {build_id(), target.name(), print(descriptor), own != nullptr ? own->text : "", {}};
}

// A GPU's code is a line such as "cubin 13000", with NVRTC's version, and then the image.
std::string compile_for_store(const Descriptor& descriptor, Target target) {
  const FloatMode mode(false);
  if (!target.is_gpu())
    return save_code(jit::compile(program_of(descriptor), variant_of(descriptor, target)));
  const cuda::Binary binary = cuda::compile_binary(gpu_plan_of(descriptor, target.arch),
                                                   cuda::installed_driver_version(), false);
  std::string code =
      formatted("{} {}\n", binary.cubin.empty() ? "ptx" : "cubin", binary.nvrtc_version);
  return code.append(binary.cubin.begin(), binary.cubin.end()).append(binary.ptx);
}

std::optional<std::string> find_code(const cache::Store& store, const cache::Entry& entry) {
  std::optional<std::string> code = store.find(entry);
  if (!code || !parse_target(entry.target).is_gpu()) return code;
  const cuda::Binary binary = restore_binary(*code);
  const int driver = cuda::installed_driver_version();
  // Machine code runs on any driver of its major version, and PTX on none that is older.
  const int unit = binary.cubin.empty() ? 1 : 1000;
  if (driver == 0 || binary.nvrtc_version / unit <= driver / unit) return code;
  throw Error(ErrorCode::io_error,
              formatted("{}/{}: it is from NVRTC {}, and the driver is for CUDA {}", store.path(),
                        entry.file_name(), cuda::version_text(binary.nvrtc_version),
                        cuda::version_text(driver)));
}

std::string why_absent(const cache::Store& store) {
  return store.path() + (store.check() ? " has none that this build warmed" : " does not exist");
}

cuda::Binary restore_binary(std::string_view code) {
  const std::size_t end = code.find('\n');
  const std::vector<std::string_view> words = split_words(code.substr(0, end));
  cuda::Binary binary;
  binary.nvrtc_version = words.size() == 2 ? parse_number<int>(words[1]).value_or(0) : 0;
  if (end == std::string_view::npos || binary.nvrtc_version <= 0)
    throw Error(ErrorCode::io_error, "its code is not for a GPU");
  code.remove_prefix(end + 1);
  if (words[0] == "ptx") {
    binary.ptx = code;
  } else {
    binary.cubin.assign(code.begin(), code.end());
  }
  return binary;
}

}  // namespace rowjit::runtime
