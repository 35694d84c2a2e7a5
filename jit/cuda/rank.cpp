#include "jit/cuda/rank.hpp"

#include <string_view>

#include "jit/cuda/arguments.hpp"
#include "jit/cuda/expression.hpp"
#include "jit/cuda/source_text.hpp"

namespace rowjit::jit::cuda {

std::string generate_rank(const Plan& plan, StageCode& code) {
  const RankStage& stage = *plan.find<RankStage>();
  code.tiling.threads = kRankThreads;
  SourceText out;
  out.line("static_assert(sizeof(RankArguments) == {}, \"as on the host\");",
           sizeof(RankArguments));
  out.line(
      "using Program = Ranking<{}, /*kLeastFirst=*/{}, /*kFlushed=*/{}, /*kValues=*/{}, "
      "/*kIndices=*/{}>;",
      type_name(stage.dtype), stage.least, plan.flush_subnormals, stage.values >= 0,
      stage.indices >= 0);
  // Left to choose its registers, the compiler spills on sm_120.
  const auto add_kernel = [&](std::string_view name, int resident_blocks, std::string_view body) {
    code.kernels.push_back({formatted("rowjit_{}", name), Access::kGeneral, resident_blocks});
    out.blank();
    out.open_kernel(code.kernels.back().name, formatted("kRankThreads, {}", resident_blocks),
                    "RankArguments call");
    out.line("{}", body);
    out.close();
  };
  if (stage.spreads) {
    add_kernel("spread", 4, "Program{call}.spread();");
  } else {
    add_kernel("take_one", 4, "Turns<Program, 1>{{call}}.run();");
    add_kernel("take_few", size_of(stage.dtype) == 2 ? 4 : 3,
               "Turns<Program, kFewRanks>{{call}}.run();");
    add_kernel("take_many", 2, "Turns<Program, kManyRanks>{{call}}.run();");
    add_kernel("sift", 4, "Sieve<Program>{{call}}.run();");
    add_kernel("merge", 4, "Program{call}.merge();");
  }
  return out.release();
}

}  // namespace rowjit::jit::cuda
