#include "runtime/kernels/store/manifest_entry.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/kernels/backend.hpp"
#include "runtime/kernels/steps/needs.hpp"

namespace rowjit::runtime {
namespace {

using jit::Layout;

bool sums_rows(const Descriptor& descriptor) {
  for (std::size_t i = 0; i < descriptor.op->parameters.size(); ++i) {
    const ir::Parameter& parameter = descriptor.op->parameters[i];
    if (descriptor.signature[i] && parameter.is_written() && parameter.axes == ir::kPerColumn)
      return true;
  }
  return descriptor.op->sums_rows;
}

/// A layout that was recorded on one kind of device stands for the nearest of the other.
std::vector<Layout> layouts_for(const ManifestEntry& entry, const KernelSet& set) {
  if (!has_columns(*entry.descriptor.op)) return {Layout::contiguous};
  const Layout recorded = entry.descriptor.layout;
  const bool strided = set.layouts.has(Layout::strided) &&
                       (entry.any_layout || recorded == Layout::strided) &&
                       !sums_rows(entry.descriptor);
  const bool dense = recorded == Layout::contiguous || recorded == Layout::split;
  const Layout nearest = strided ? Layout::strided : dense ? Layout::contiguous : set.any_strides;
  std::vector<Layout> layouts;
  if (strided) layouts.push_back(Layout::strided);
  for (const Layout layout : {Layout::contiguous, Layout::split, Layout::general}) {
    if (set.layouts.has(layout) &&
        (layout == nearest || entry.any_layout || set.always_warmed.has(layout)))
      layouts.push_back(layout);
  }
  return layouts;
}

}  // namespace

ManifestEntry at_any_length(ManifestEntry entry) {
  if (has_columns(*entry.descriptor.op)) entry.descriptor.cols = {0, jit::kAnyLength};
  entry.any_layout = true;
  entry.of_this_build = false;
  return entry;
}

std::vector<Descriptor> kernels_for(const ManifestEntry& entry, Target target) {
  const auto& [op, signature, given_layout, cols] = entry.descriptor;
  if (entry.of_this_build && entry.target->number() == target.number()) return {entry.descriptor};
  std::vector<Descriptor> kernels;
  if (op->has_steps) {
    for (const auto& [descriptor, has_any_strides] :
         step_kernels(entry.descriptor, target.is_gpu())) {
      const ManifestEntry step = {descriptor, entry.op, entry.any_layout || has_any_strides};
      std::ranges::copy(kernels_for(step, target), back_inserter(kernels));
    }
    return kernels;
  }
  const KernelSet& set = backend_of(target).kernels_of(*op);
  if (!set.takes(*op, signature)) return kernels;
  const auto add = [&](Layout layout, jit::SizeClass lengths) {
    kernels.push_back({entry.descriptor.op, entry.descriptor.signature, layout, lengths});
  };
  if (cols.min == 0 && set.has_empty_rows) add(set.any_strides, {0, 0});
  for (const Layout layout : layouts_for(entry, set)) {
    std::int64_t next =
        std::max<std::int64_t>(cols.min, layout == Layout::split ? set.least_split_cols : 1);
    if (next > cols.max) continue;
    if (cols.exact() && set.has_exact()) add(layout, cols);
    for (jit::SizeClass last = {0, 0}; last.max < cols.max; next = last.max + (last.max < cols.max))
      add(layout, last = set.size_class(target, layout, next));
  }
  // A prepared call also holds the kernel for any strides.
  if (cols.exact() && !set.always_warmed.has(set.any_strides))
    add(set.any_strides, set.size_class(target, set.any_strides, cols.max));
  // A scale that was recorded may pass through 1, for which there are separate kernels.
  for (int i = 0; i < std::ssize(op->options); ++i) {
    if (signature.options[i] == 0 || op->options[i].kind != ir::OptionKind::kNumber) continue;
    ManifestEntry usual = entry;
    usual.descriptor.signature.options.set(i, 0);
    std::ranges::copy(kernels_for(usual, target), back_inserter(kernels));
  }
  return kernels;
}

}  // namespace rowjit::runtime
