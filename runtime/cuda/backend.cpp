#include "runtime/cuda/backend.hpp"

#include "base/format.hpp"
#include "base/words.hpp"
#include "runtime/cuda/version.hpp"

namespace rowjit::runtime::cuda {
namespace {

using jit::Layout;

// An exact kernel would seldom repay NVRTC's time.
constexpr KernelSet kSweepKernels = {
    .layouts = {Layout::contiguous, Layout::strided, Layout::general},
    .always_warmed = {},
    .any_strides = Layout::general,
    .size_class = [](Target, Layout layout,
                     std::int64_t cols) { return jit::cuda::size_class(layout, cols); },
    .exact = ExactKernels::kIfStored,
    .has_empty_rows = true};

constexpr KernelSet kOneKernel = {.size_class = any_length, .exact = ExactKernels::kNone};

// Row lengths vary, but a model has only a few widths of embedding.
constexpr KernelSet kKeyedKernels = {
    .size_class = [](Target, Layout,
                     std::int64_t cols) { return jit::cuda::keyed_size_class(cols); },
    .exact = ExactKernels::kAtOnce,
    .has_empty_rows = true};

}  // namespace

jit::cuda::Plan plan_of(const Descriptor& descriptor, Target target, std::string* report) {
  const ir::Op& op = *descriptor.op;
  bool adds_terms = false;
  for (std::size_t i = 0; i < op.parameters.size(); ++i)
    adds_terms =
        adds_terms || (op.parameters[i].gradient_of >= 0 && descriptor.signature[i] == DType::f32);
  return jit::cuda::compile(program_of(descriptor),
                            {target.arch, descriptor.layout, descriptor.cols, adds_terms}, report);
}

const KernelSet& CudaBackend::kernels_of(const ir::Op& op) const {
  if (op.is_keyed()) return kKeyedKernels;
  return op.ranks() || op.orders() ? kOneKernel : kSweepKernels;
}

std::string CudaBackend::layout_fault(const Descriptor& descriptor, Target target) const {
  if (descriptor.layout == Layout::split)
    return formatted("expected contiguous, strided or general for {}, got split", target.name());
  return formatted("expected none for {}, where the rows of keys may have any strides",
                   target.name());
}

Backend::Compiled CudaBackend::compile(const Descriptor& descriptor, Target target) const {
  std::string code = compile_for_store(descriptor, target);
  SharedKernel kernel = restore(descriptor, target, code);
  return {std::move(kernel), std::move(code)};
}

// The code is a line such as "cubin 13000", with NVRTC's version, and then the image.
std::string CudaBackend::compile_for_store(const Descriptor& descriptor, Target target) const {
  const Binary binary =
      compile_binary(plan_of(descriptor, target), installed_driver_version(), false);
  std::string code =
      formatted("{} {}\n", binary.cubin.empty() ? "ptx" : "cubin", binary.nvrtc_version);
  return code.append(binary.cubin.begin(), binary.cubin.end()).append(binary.ptx);
}

Binary restore_binary(std::string_view code) {
  const std::size_t end = code.find('\n');
  const std::vector<std::string_view> words = split_words(code.substr(0, end));
  Binary binary;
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

std::string CudaBackend::code_fault(std::string_view code) const {
  const Binary binary = restore_binary(code);
  const int driver_version = installed_driver_version();
  // Machine code runs on any driver of its major version, and PTX on none that is older.
  const int unit = binary.cubin.empty() ? 1 : 1000;
  if (driver_version == 0 || binary.nvrtc_version / unit <= driver_version / unit) return {};
  return formatted("it is from NVRTC {}, and the driver is for CUDA {}",
                   version_text(binary.nvrtc_version), version_text(driver_version));
}

void CudaBackend::list(const Descriptor& descriptor, Target target, ListingDepth depth,
                       Listing& listing) const {
  const jit::cuda::Plan plan = plan_of(descriptor, target, &listing.plan);
  listing.source = plan.source;
  for (const jit::cuda::StageCode& code : plan.stage_code) {
    for (const jit::cuda::Kernel& kernel : code.kernels) listing.kernels.push_back(kernel.name);
  }
  if (depth == ListingDepth::kSource) return;
  Binary binary = compile_binary(plan, 0, true);
  listing.ptx = std::move(binary.ptx);
  listing.log = std::move(binary.log);
  listing.cubin = std::move(binary.cubin);
}

}  // namespace rowjit::runtime::cuda
