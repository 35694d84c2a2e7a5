#include "runtime/api/info.hpp"

#include <algorithm>

#include "runtime/api/settings.hpp"
#include "runtime/cpu/features.hpp"
#include "runtime/cuda/backend.hpp"
#include "runtime/kernels/dispatcher.hpp"
#include "runtime/kernels/store/kernels.hpp"

namespace rowjit::runtime {

std::string_view version() { return ROWJIT_VERSION; }

std::vector<std::pair<std::string, std::string>> describe(const Context& context) {
  const std::string& features = host_cpu().features;
  std::vector<std::pair<std::string, std::string>> lines = {
      {"cpu features", features.empty() ? "none that rowjit uses" : features},
      {"back end", describe_back_end(*detail::ContextAccess::dispatcher(context))},
      {"build", build_id()}};
  std::ranges::move(cuda::describe(context.config().jit != Jit::cache_only),
                    std::back_inserter(lines));
  Config config = context.config();
  config.num_threads = detail::ContextAccess::dispatcher(context)->threads().count();
  std::ranges::move(variables_of(config), std::back_inserter(lines));
  return lines;
}

}  // namespace rowjit::runtime
