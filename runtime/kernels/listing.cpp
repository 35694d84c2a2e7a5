#include "runtime/kernels/listing.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/format.hpp"
#include "ir/text.hpp"
#include "jit/cuda/tiling.hpp"
#include "runtime/kernels/backend.hpp"
#include "runtime/kernels/steps/needs.hpp"

namespace rowjit::runtime {

namespace {

Listing list_kernel(Descriptor kernel, Target target, ListingDepth depth) {
  Listing listing;
  listing.ir = ir::print(program_of(kernel));
  if (!target.is_gpu() && target.isa == Isa::portable) return listing;
  const Backend& backend = backend_of(target);
  const KernelSet& kernels = backend.kernels_of(*kernel.op);
  if (!kernels.layouts.has(kernel.layout))
    refuse(*kernel.op, "layout", backend.layout_fault(kernel, target));
  const jit::SizeClass size_class = kernels.size_class(target, kernel.layout, kernel.cols.min);
  widen_to_class(kernel, size_class, target.name());
  if (!kernels.has_exact()) kernel.cols = size_class;
  listing.plan = formatted("{} for {}\n", print(kernel), target.name());
  backend.list(kernel, target, depth, listing);
  return listing;
}

}  // namespace

Listing compile_listing(std::string_view descriptor, Target target, ListingDepth depth) {
  const Descriptor whole = parse_descriptor(descriptor);
  if (!whole.op->has_steps) return list_kernel(whole, target, depth);
  Listing listing;
  int number = 0;
  for (const Descriptor& kernel : typical_step_kernels(whole, target.is_gpu())) {
    Listing step = list_kernel(kernel, target, depth);
    const std::string title = formatted("step {}", number++);
    listing.ir += formatted("# {}\n{}", title, step.ir);
    if (!step.plan.empty()) listing.plan += formatted("{}: {}", title, step.plan);
    if (!step.source.empty()) listing.source += formatted("// {}\n{}", title, step.source);
    if (!step.ptx.empty()) listing.ptx += formatted("// {}\n{}", title, step.ptx);
    listing.log += step.log;
    std::ranges::move(step.kernels, back_inserter(listing.kernels));
    for (Listing::Function& function : step.functions) {
      function.name = formatted("step{}_{}", number - 1, function.name);
      listing.functions.push_back(std::move(function));
    }
  }
  return listing;
}

std::vector<std::int64_t> gpu_size_classes(std::string_view layout) {
  const jit::Layout kind = layout == "strided" ? jit::Layout::strided : jit::Layout::contiguous;
  std::vector<std::int64_t> ends;
  for (std::int64_t end = jit::cuda::size_class(kind, 1).max; end != jit::kAnyLength;
       end = jit::cuda::size_class(kind, end + 1).max) {
    ends.push_back(end);
  }
  return ends;
}

}  // namespace rowjit::runtime
