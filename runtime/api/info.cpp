// What the library has: its version, its names, its ops and its back ends.

#include "runtime/api/info.hpp"

#include <algorithm>

#include "runtime/api/settings.hpp"
#include "runtime/cpu/features.hpp"
#include "runtime/cuda/dispatch.hpp"
#include "runtime/kernels/dispatcher.hpp"
#include "runtime/kernels/store/kernels.hpp"

namespace rowjit::detail {

std::string_view version() { return ROWJIT_VERSION; }

std::vector<OpSummary> list_ops() {
  std::vector<OpSummary> ops;
  for (const ir::Op* op : ir::all_ops()) ops.push_back(AnyOp(op->name).summary());
  return ops;
}

std::vector<std::pair<std::string, std::string>> describe(const Context& context) {
  const std::string& features = runtime::host_cpu().features;
  std::vector<std::pair<std::string, std::string>> lines = {
      {"cpu features", features.empty() ? "none that rowjit uses" : features},
      {"back end", describe_back_end(*ContextAccess::dispatcher(context))},
      {"build", runtime::build_id()}};
  std::ranges::move(runtime::cuda::describe(context.config().jit != Jit::cache_only),
                    std::back_inserter(lines));
  Config config = context.config();
  config.num_threads = ContextAccess::dispatcher(context)->threads().count();
  std::ranges::move(runtime::variables_of(config), std::back_inserter(lines));
  return lines;
}

}  // namespace rowjit::detail
