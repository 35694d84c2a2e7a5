// What the library has: its version, its names, its ops and its back ends.

#include <algorithm>
#include <rowjit/detail/tooling.hpp>

#include "ir/storage.hpp"
#include "runtime/cpu.hpp"
#include "runtime/cuda/dispatch.hpp"
#include "runtime/engine.hpp"
#include "runtime/home.hpp"
#include "runtime/process_cpus.hpp"
#include "runtime/settings.hpp"
#include "runtime/store/kernels.hpp"

namespace rowjit::detail {

std::string_view version() { return ROWJIT_VERSION; }
std::string_view name_of(DType dtype) { return ir::name_of(dtype); }
std::string_view name_of(Isa isa) { return runtime::name_of(isa); }
std::optional<DType> parse_dtype(std::string_view text) { return ir::parse_dtype(text); }
std::optional<Isa> parse_isa(std::string_view text) { return runtime::parse_isa(text); }

double load_element(DType dtype, const std::byte* from) { return ir::load_element(dtype, from); }
void store_element(DType dtype, std::byte* to, double value) {
  ir::store_element(dtype, to, value);
}

int usable_cpus() { return runtime::usable_cpus(); }
std::string expand_home(std::string_view path) { return runtime::expand_home(path); }

std::vector<OpSummary> list_ops() {
  std::vector<OpSummary> ops;
  for (const ir::Op* op : ir::all_ops()) ops.push_back(AnyOp(op->name).summary());
  return ops;
}

std::vector<std::pair<std::string, std::string>> describe(const Context& context) {
  const std::string& features = runtime::host_cpu().features;
  std::vector<std::pair<std::string, std::string>> lines = {
      {"cpu features", features.empty() ? "none that rowjit uses" : features},
      {"back end", describe_back_end(*ContextAccess::engine(context))},
      {"build", runtime::build_id()}};
  std::ranges::move(runtime::cuda::describe(context.config().jit != Jit::cache_only),
                    std::back_inserter(lines));
  Config config = context.config();
  config.num_threads = ContextAccess::engine(context)->threads().count();
  std::ranges::move(runtime::variables_of(config), std::back_inserter(lines));
  return lines;
}

}  // namespace rowjit::detail
