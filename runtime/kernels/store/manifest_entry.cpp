#include "runtime/kernels/store/manifest_entry.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/cpu/launch.hpp"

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
std::vector<Layout> layouts_for(const ManifestEntry& entry, Target target) {
  const auto& [op, signature, layout, cols] = entry.descriptor;
  if (op->ranks() || !has_columns(*op)) return {Layout::contiguous};
  if (op->is_keyed() && target.is_gpu()) return {Layout::contiguous};
  if (op->is_keyed()) return {Layout::contiguous, Layout::general};
  const bool strided =
      (entry.any_layout || layout == Layout::strided) && !sums_rows(entry.descriptor);
  std::vector<Layout> layouts;
  if (strided) layouts.push_back(Layout::strided);
  if (!target.is_gpu()) {
    layouts.insert(layouts.end(), {Layout::contiguous, Layout::split});
  } else if (entry.any_layout) {
    layouts.insert(layouts.end(), {Layout::contiguous, Layout::general});
  } else if (!strided) {
    const bool dense = layout == Layout::contiguous || layout == Layout::split;
    layouts.push_back(dense ? Layout::contiguous : Layout::general);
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
  if (is_for_the_interpreter(entry.descriptor, target.is_gpu())) return kernels;
  const auto add = [&](Layout layout, jit::SizeClass lengths) {
    kernels.push_back({entry.descriptor.op, entry.descriptor.signature, layout, lengths});
  };
  const bool is_dense = !op->is_keyed() && !op->ranks();
  if (cols.min == 0 && target.is_gpu() && has_exact_kernels(*op, target))
    add(is_dense ? Layout::general : Layout::contiguous, {0, 0});
  for (const Layout layout : layouts_for(entry, target)) {
    std::int64_t next =
        std::max<std::int64_t>(cols.min, layout == Layout::split ? kLeastSplitColumns : 1);
    if (next > cols.max) continue;
    if (cols.exact() && has_exact_kernels(*op, target)) add(layout, cols);
    for (jit::SizeClass last = {0, 0}; last.max < cols.max; next = last.max + (last.max < cols.max))
      add(layout, last = class_of(*op, target, layout, next));
  }
  // A prepared call on a GPU also holds the kernel for any strides.
  if (target.is_gpu() && is_dense && cols.exact())
    add(Layout::general, class_of(*op, target, Layout::general, cols.max));
  // A scale that was recorded may pass through 1, which has kernels of its own.
  for (int i = 0; i < std::ssize(op->options); ++i) {
    if (signature.options[i] == 0 || op->options[i].kind != ir::OptionKind::kNumber) continue;
    ManifestEntry usual = entry;
    usual.descriptor.signature.options.set(i, 0);
    std::ranges::copy(kernels_for(usual, target), back_inserter(kernels));
  }
  return kernels;
}

}  // namespace rowjit::runtime
