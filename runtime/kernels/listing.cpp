#include "runtime/kernels/listing.hpp"

#include "base/format.hpp"
#include "ir/text.hpp"
#include "jit/compile.hpp"
#include "jit/x86/keyed.hpp"
#include "jit/x86/select.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/call/call.hpp"
#include "runtime/cuda/nvrtc/compile.hpp"
#include "runtime/cuda/tooling.hpp"
#include "runtime/kernels/descriptor.hpp"
#include "runtime/kernels/target.hpp"

namespace rowjit::runtime {

namespace {

Listing list_for_cpu(std::string_view descriptor, Isa target) {
  Descriptor name = parse_descriptor(descriptor);
  const auto& [op, signature, layout, cols] = name;
  const ir::Program program = program_of(name);
  Listing listing;
  listing.ir = ir::print(program);
  if (target == Isa::portable) return listing;
  if (op->is_keyed() && layout != jit::Layout::contiguous && layout != jit::Layout::general) {
    refuse(*op, "layout", "expected contiguous or general for the rows of keys");
  }
  if (!op->is_keyed() && layout == jit::Layout::general) {
    refuse(*op, "layout",
           formatted("expected contiguous, strided or split for {}, got general", name_of(target)));
  }
  widen_to_class(name, jit::size_class(target, layout, cols.min), name_of(target));
  listing.plan = formatted("{} for {}\n", print(name), name_of(target));
  const jit::Plan plan = jit::compile(program, {target, layout, cols}, &listing.plan);
  for (std::size_t stage = 0; stage < plan.stages.size(); ++stage) {
    const std::vector<jit::Stage::Function>& functions = plan.stages[stage].functions;
    for (std::size_t i = 0; i < functions.size(); ++i) {
      const auto [start, entry, end, frame_bytes] = functions[i];
      std::string part;
      if (plan.keyed) {
        part = formatted(
            "_{}", stage == 0 ? jit::x86::kKeyFunctionNames[i] : jit::x86::kRowFunctionNames[i]);
      } else if (plan.selection) {
        part = formatted("_{}", jit::x86::kSelectFunctionNames[i]);
      } else if (functions.size() > 1) {
        part = formatted("_{}{}", i % 2 == 0 ? "step" : "sweep", i / 2);
      }
      listing.functions.push_back({formatted("stage{}{}", stage, part),
                                   {plan.code.data() + start, plan.code.data() + end},
                                   entry - start});
    }
  }
  return listing;
}

Listing list_for_gpu(std::string_view descriptor, int arch, ListingDepth depth) {
  Descriptor name = parse_descriptor(descriptor);
  const std::string target = formatted("sm_{}", arch);
  if (name.layout == jit::Layout::split) {
    refuse(*name.op, "layout",
           formatted("expected contiguous, strided or general for {}, got split", target));
  }
  const bool keyed = name.op->is_keyed();
  if (keyed && name.layout != jit::Layout::contiguous) {
    refuse(*name.op, "layout",
           formatted("expected none for {}, where the rows of keys may have any strides", target));
  }
  const jit::SizeClass size_class = class_of(*name.op, {.arch = arch}, name.layout, name.cols.min);
  widen_to_class(name, size_class, target);
  if (!has_exact_kernels(*name.op, {.arch = arch})) name.cols = size_class;
  const ir::Program program = program_of(name);
  Listing listing;
  listing.ir = ir::print(program);
  listing.plan = formatted("{} for {}\n", print(name), target);
  const jit::cuda::Plan plan =
      jit::cuda::compile(program, {arch, name.layout, name.cols}, &listing.plan);
  listing.source = plan.source;
  for (const jit::cuda::Stage& part : plan.stages) {
    for (const jit::cuda::Kernel& kernel : part.kernels) {
      listing.kernels.push_back({kernel.name, part.across_rows,
                                 kernel.access == jit::cuda::Access::kAligned, part.tiling.threads,
                                 part.tiling.blocks, part.tiling.shared_row_bytes, part.batch_bytes,
                                 part.tiling.slots, part.mask_bytes});
    }
  }
  if (depth == ListingDepth::kSource) return listing;
  cuda::Binary binary = cuda::compile_binary(plan, 0, true);
  listing.ptx = std::move(binary.ptx);
  listing.log = std::move(binary.log);
  listing.cubin = std::move(binary.cubin);
  return listing;
}

}  // namespace

Listing compile_listing(std::string_view descriptor, Target target, ListingDepth depth) {
  return target.is_gpu() ? list_for_gpu(descriptor, target.arch, depth)
                         : list_for_cpu(descriptor, target.isa);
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
