#include "runtime/kernels/listing.hpp"

#include "base/format.hpp"
#include "ir/text.hpp"
#include "jit/cuda/tiling.hpp"
#include "runtime/kernels/backend.hpp"

namespace rowjit::runtime {

Listing compile_listing(std::string_view descriptor, Target target, ListingDepth depth) {
  Descriptor kernel = parse_descriptor(descriptor);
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
