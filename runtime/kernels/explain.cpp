#include <rowjit/warm.hpp>
#include <system_error>

#include "base/format.hpp"
#include "runtime/cuda/tooling.hpp"
#include "runtime/kernels/backend.hpp"
#include "runtime/kernels/dispatcher.hpp"
#include "runtime/kernels/steps/needs.hpp"
#include "runtime/kernels/store/kernels.hpp"

namespace rowjit {
namespace {

using runtime::Descriptor;
using runtime::KernelChoice;
using runtime::Target;

cache::Key key_of(const Descriptor& descriptor, Target target) {
  std::uint64_t dtypes = 0;
  for (std::size_t i = 0; i < descriptor.op->parameters.size(); ++i) {
    if (const std::optional<DType> dtype = descriptor.signature[i])
      dtypes |= runtime::dtype_bits(*dtype, static_cast<int>(i));
  }
  return key_of(*descriptor.op, dtypes, descriptor.signature.options, target, descriptor.layout,
                descriptor.cols);
}

struct Origin {
  bool exists;
  std::string text;
};

Origin origin_of(const detail::Dispatcher& dispatcher, const Descriptor& descriptor,
                 Target target) {
  if (const cache::Lru::Value held = dispatcher.kernels().peek(key_of(descriptor, target))) {
    const int error = runtime::from_cache(held)->memory_error;
    if (error == 0) return {true, "memory"};
    return {true, formatted("nowhere: executable memory was refused ({}), so the interpreter runs",
                            std::generic_category().message(error))};
  }
  const Config& config = dispatcher.config();
  std::string why = "there is no store";
  try {
    if (config.cache_dir) {
      const cache::Store store(*config.cache_dir);
      if (runtime::find_code(store, entry_for(descriptor, target)))
        return {true, "the store " + store.path()};
      why = runtime::why_absent(store);
    }
  } catch (const Error& error) {
    why = error.what();
  }
  return {false, (config.jit == Jit::cache_only ? "nowhere, which is an error under cache-only: "
                                                : "the compiler: ") +
                     why};
}

/// Gives why, and makes `descriptor` that of the kernel.
std::string choose_kernel(detail::Dispatcher& dispatcher, Descriptor& descriptor,
                          const runtime::KernelSet& kernels, Target target) {
  const Config& config = dispatcher.config();
  const jit::SizeClass size_class =
      kernels.size_class(target, descriptor.layout, descriptor.cols.min);
  if (!descriptor.cols.exact() || size_class.exact() || !kernels.has_exact()) {
    widen_to_class(descriptor, size_class, target.name());
    descriptor.cols = size_class;
    return "it is the kernel of that size class";
  }
  const std::optional<KernelChoice> fixed = dispatcher.fixed_choice(kernels);
  const bool is_hot =
      dispatcher.heat().state(key_of(descriptor, target)) == cache::Heat::State::kHot;
  const bool exists = origin_of(dispatcher, descriptor, target).exists;
  const bool can_have = exists || (config.jit == Jit::on &&
                                   (fixed || kernels.exact == runtime::ExactKernels::kWhenEarned));
  if (can_have && fixed == KernelChoice::kExact)
    return config.specialize == Specialize::always ? "ROWJIT_SPECIALIZE is always"
                                                   : "each width of embedding gets an exact kernel";
  if (exists && !fixed && is_hot) return "this length has done enough work to earn an exact kernel";
  descriptor.cols = size_class;
  if (config.specialize == Specialize::never) return "ROWJIT_SPECIALIZE is never";
  if (can_have && !fixed) {
    return formatted("this length gets an exact kernel after {} rows, or from prepare",
                     runtime::kRowsToSpecialize);
  }
  return config.jit == Jit::cache_only
             ? "the store has no exact kernel for this length"
             : "this length gets an exact kernel only from prepare or a warm-up";
}

std::string explain_kernel(detail::Dispatcher& dispatcher, Descriptor kernel, Target target) {
  const runtime::KernelSet& kernels = backend_of(target).kernels_of(*kernel.op);
  const bool has_f64 = !kernels.takes(*kernel.op, kernel.signature);
  if (has_f64 || dispatcher.config().jit == Jit::off || target.number() == Target().number()) {
    const bool fails = target.is_gpu() || dispatcher.config().jit == Jit::cache_only;
    return formatted("kernel    none: {}\nwhy       {}\n",
                     fails ? "the call is an error" : "the interpreter runs",
                     has_f64 ? "f64 has no kernels on a GPU"
                             : "no code is generated with this back end and ROWJIT_JIT");
  }
  // A CPU packs such rows, and a GPU splits rows without a layout for it.
  if (!kernels.layouts.has(kernel.layout)) kernel.layout = jit::Layout::contiguous;
  const std::string why = choose_kernel(dispatcher, kernel, kernels, target);
  return formatted("kernel    {}\nwhy       {}\nfrom      {}\n", print(kernel), why,
                   origin_of(dispatcher, kernel, target).text);
}

}  // namespace

std::string explain(std::string_view descriptor, Device device, const Exec& exec) {
  detail::Dispatcher& dispatcher = *detail::ContextAccess::dispatcher(exec);
  const Descriptor kernel = runtime::parse_descriptor(descriptor);
  const ir::Op& op = *kernel.op;
  // It refuses what does not go together.
  if (!op.has_steps) static_cast<void>(program_of(kernel));
  Target target = {dispatcher.isa()};
  std::string back_end = describe_back_end(dispatcher);
  if (device.kind == Device::Kind::cuda) {
    const std::vector<runtime::GpuSummary> gpus = runtime::list_gpus();
    if (device.index < 0 || device.index >= std::ssize(gpus))
      runtime::refuse(op, runtime::name_of(device), "there is no such GPU", ErrorCode::unsupported);
    target = {.arch = gpus[device.index].arch};
    back_end = formatted("{} ({})", target.name(), gpus[device.index].name);
  }
  std::string text = formatted("back end  {}\n", back_end);
  if (!op.has_steps) return text + explain_kernel(dispatcher, kernel, target);
  for (const Descriptor& step : typical_step_kernels(kernel, target.is_gpu()))
    text += explain_kernel(dispatcher, step, target);
  return text;
}

}  // namespace rowjit
