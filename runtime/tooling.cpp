
#include <algorithm>
#include <rowjit/detail/tooling.hpp>

#include "ir/format.hpp"
#include "ir/storage.hpp"
#include "ir/text.hpp"
#include "jit/compile.hpp"
#include "jit/x86/keyed.hpp"
#include "jit/x86/select.hpp"
#include "runtime/cpu.hpp"
#include "runtime/cuda/dispatch.hpp"
#include "runtime/dispatch.hpp"
#include "runtime/settings.hpp"
#include "runtime/store/kernels.hpp"

namespace rowjit::detail {
namespace {

void set_arguments(DynamicCall& call, const NamedCall& named) {
  for (const auto& [name, tensor] : named.tensors) call.set_tensor(name, tensor);
  for (const auto& [name, value] : named.integers) call.set_integer(name, value);
  for (const auto& [name, value] : named.options) call.set_number(name, value);
  for (const auto& [name, word] : named.choices) call.set_word(name, word);
}

}  // namespace

std::string_view version() { return ROWJIT_VERSION; }
std::string_view name_of(DType dtype) { return ir::name_of(dtype); }
std::string_view name_of(Isa isa) { return runtime::name_of(isa); }
std::optional<DType> parse_dtype(std::string_view text) { return ir::parse_dtype(text); }
std::optional<Isa> parse_isa(std::string_view text) { return runtime::parse_isa(text); }

OpSummary summarize_op(std::string_view name) { return AnyOp(name).summary(); }

std::vector<OpSummary> list_ops() {
  std::vector<OpSummary> ops;
  for (const ir::Op* op : ir::all_ops()) ops.push_back(summarize_op(op->name));
  return ops;
}

OutputType infer_output(const NamedCall& call, std::string_view output) {
  const AnyOp op(call.op);
  DynamicCall dynamic(op);
  set_arguments(dynamic, call);
  return dynamic.infer_output(output);
}

void run(const NamedCall& call, const Exec& exec) {
  const AnyOp op(call.op);
  DynamicCall dynamic(op);
  set_arguments(dynamic, call);
  dynamic.run(exec);
}

Listing compile_listing(std::string_view descriptor, Isa target) {
  runtime::Descriptor name = runtime::parse_descriptor(descriptor);
  const auto& [op, signature, layout, cols] = name;
  const ir::Program program = build_program(*op, signature);
  Listing listing = {ir::print(program), {}, {}};
  if (target == Isa::portable) return listing;
  if (op->is_keyed() && layout != jit::Layout::contiguous && layout != jit::Layout::general) {
    runtime::refuse(*op, "layout", "expected contiguous or general for the rows of keys");
  }
  if (!op->is_keyed() && layout == jit::Layout::general) {
    runtime::refuse(
        *op, "layout",
        formatted("expected contiguous, strided or split for {}, got general", name_of(target)));
  }
  widen_to_class(name, jit::size_class(target, layout, cols.min), name_of(target));
  listing.plan = formatted("{} for {}\n", print(name), name_of(target));
  const jit::Plan plan = jit::compile(program, {target, layout, cols}, &listing.plan);
  for (std::size_t stage = 0; stage < plan.stages.size(); ++stage) {
    const std::vector<jit::Stage::Function>& functions = plan.stages[stage].functions;
    for (std::size_t i = 0; i < functions.size(); ++i) {
      const auto [start, entry, end] = functions[i];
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
