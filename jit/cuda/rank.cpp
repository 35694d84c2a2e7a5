#include "jit/cuda/rank.hpp"

#include <string_view>
#include <vector>

#include "jit/cuda/arguments.hpp"
#include "jit/cuda/expression.hpp"
#include "jit/cuda/source_text.hpp"

namespace rowjit::jit::cuda {

std::string generate_rank(const RankStage& stage, StageCode& code) {
  code.tiling.threads = kRankThreads;
  SourceText out;
  out.line("static_assert(sizeof(RankArguments) == {}, \"as on the host\");",
           sizeof(RankArguments));
  out.line("using Program = Ranking<{}, /*kLeast=*/{}, /*kValues=*/{}, /*kIndices=*/{}>;",
           type_name(stage.dtype), stage.least, stage.values >= 0, stage.indices >= 0);
  using Names = std::vector<std::string_view>;
  for (const std::string_view name :
       stage.spreads ? Names{"spread"} : Names{"take_turns", "sift", "merge"}) {
    code.kernels.push_back({formatted("rowjit_{}", name), Access::kGeneral, 0});
    out.blank();
    out.open_kernel(code.kernels.back().name, "kThreads", "RankArguments call");
    out.line("Program{{call}}.{}();", name);
    out.close();
  }
  return out.release();
}

}  // namespace rowjit::jit::cuda
