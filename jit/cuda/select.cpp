#include "jit/cuda/select.hpp"

#include "base/elements.hpp"
#include "jit/cuda/prelude.hpp"
#include "jit/cuda/source_text.hpp"

namespace rowjit::jit::cuda {

void generate_select(Plan& plan) {
  const ir::Selection& selection = *plan.selection;
  Stage& stage = plan.stages.emplace_back();
  stage.tiling.threads = kSelectThreads;
  SourceText out;
  out.line(
      "static_assert(sizeof(SelectCall) == {} && kThreads == {} && kTile == {}, \"as on the "
      "host\");",
      sizeof(SelectArguments), kSelectThreads, kSiftTile);
  out.line("using Program = Selection<{}, /*kLeast=*/{}, /*kValues=*/{}, /*kIndices=*/{}>;",
           name_of(selection.dtype), selection.least, selection.values >= 0,
           selection.indices >= 0);
  for (const std::string_view name : {"take_turns", "sift", "merge"}) {
    stage.kernels.push_back({formatted("rowjit_{}", name), Access::kGeneral, 0});
    out.blank();
    out.open_kernel(stage.kernels.back().name, "kThreads", "SelectCall call");
    out.line("Program{{call}}.{}();", name);
    out.close();
  }
  plan.source += kSelectPrelude;
  plan.source += out.release();
}

}  // namespace rowjit::jit::cuda
