#include "runtime/cpu/backend.hpp"

#include "base/format.hpp"
#include "jit/cpu/compile.hpp"
#include "runtime/cpu/sweeps/launch.hpp"

namespace rowjit::runtime {
namespace {

using jit::Layout;

jit::SizeClass class_on_cpu(Target target, Layout layout, std::int64_t cols) {
  return jit::cpu::size_class(target.isa, layout, cols);
}

// Strides are run-time arguments of every function.
constexpr KernelSet kCpuRankKernels = {
    .size_class = class_on_cpu, .exact = ExactKernels::kWhenEarned, .takes_f64 = true};

constexpr KernelSet kCpuOrderKernels = {
    .size_class = any_length, .exact = ExactKernels::kNone, .takes_f64 = true};

constexpr KernelSet kCpuKeyedKernels = {.layouts = {Layout::contiguous, Layout::general},
                                        .always_warmed = {Layout::contiguous, Layout::general},
                                        .any_strides = Layout::general,
                                        .size_class = class_on_cpu,
                                        .exact = ExactKernels::kWhenEarned,
                                        .takes_f64 = true};

jit::cpu::Variant cpu_variant(const Descriptor& descriptor, Target target) {
  return {target.isa, descriptor.layout, descriptor.cols};
}

jit::cpu::Plan cpu_plan(const Descriptor& descriptor, Target target,
                        std::string* report = nullptr) {
  return jit::cpu::compile(program_of(descriptor), cpu_variant(descriptor, target), report);
}

}  // namespace

// Other strides are packed for the contiguous kernel. Whether rows are split depends on the
// threads, and so may differ from what was recorded.
constinit const KernelSet kCpuSweepKernels = {
    .layouts = {Layout::contiguous, Layout::strided, Layout::split},
    .always_warmed = {Layout::contiguous, Layout::split},
    .size_class = class_on_cpu,
    .exact = ExactKernels::kWhenEarned,
    .least_split_cols = kLeastSplitColumns,
    .takes_f64 = true};

const KernelSet& CpuBackend::kernels_of(const ir::Op& op) const {
  if (op.is_keyed()) return kCpuKeyedKernels;
  if (op.orders()) return kCpuOrderKernels;
  return op.ranks() ? kCpuRankKernels : kCpuSweepKernels;
}

std::string CpuBackend::layout_fault(const Descriptor& descriptor, Target target) const {
  if (descriptor.op->is_keyed()) return "expected contiguous or general for the rows of keys";
  return formatted("expected contiguous, strided or split for {}, got general", target.name());
}

// To write the code to a store would cost as much as to compile it again.
Backend::Compiled CpuBackend::compile(const Descriptor& descriptor, Target target) const {
  return {std::make_shared<const Executable>(descriptor, cpu_plan(descriptor, target))};
}

std::string CpuBackend::compile_for_store(const Descriptor& descriptor, Target target) const {
  return save_code(cpu_plan(descriptor, target));
}

// The target is in the entry's name, and nothing else decides whether its code runs.
std::string CpuBackend::code_fault(std::string_view /*code*/) const { return {}; }

SharedKernel CpuBackend::restore(const Descriptor& descriptor, Target target,
                                 std::string_view code) const {
  return std::make_shared<const Executable>(
      descriptor, jit::cpu::restore(program_of(descriptor), cpu_variant(descriptor, target), code));
}

void CpuBackend::list(const Descriptor& descriptor, Target target, ListingDepth /*depth*/,
                      Listing& listing) const {
  const jit::cpu::Plan plan = cpu_plan(descriptor, target, &listing.plan);
  for (std::size_t stage = 0; stage < plan.stages.size(); ++stage) {
    const std::vector<jit::cpu::FunctionCode>& functions = plan.stage_code[stage].functions;
    for (std::size_t i = 0; i < functions.size(); ++i) {
      const auto [start, entry, end, frame_bytes] = functions[i];
      listing.functions.push_back({function_name(plan, stage, i),
                                   {plan.code.data() + start, plan.code.data() + end},
                                   entry - start});
    }
  }
}

}  // namespace rowjit::runtime
