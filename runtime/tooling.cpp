
#include <algorithm>
#include <cmath>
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
#include "runtime/keyed/call.hpp"
#include "runtime/settings.hpp"
#include "runtime/store/kernels.hpp"

namespace rowjit::detail {
namespace {

void set_option(runtime::Call& call, std::string_view name, double value, bool whole) {
  const ir::Op& op = *call.op;
  const auto option = std::ranges::find(op.options, name, &ir::Option::name);
  if (option != op.options.end() && option->whole == whole) {
    call.scalars[option - op.options.begin()] = value;
    const auto mark = std::ranges::find(op.parameters, name, &ir::Parameter::name);
    if (mark != op.parameters.end() && mark->is_by_value())
      call.tensors[mark - op.parameters.begin()] = runtime::by_value(value != option->usual);
  } else if (name != "axis" || !op.has_axis()) {
    runtime::refuse(op, name, "there is no such option");
  } else if (value != std::trunc(value) || std::abs(value) > 1e9) {
    runtime::refuse(op, name, formatted("expected the number of an axis, got {}", value));
  } else {
    call.axis = static_cast<int>(value);
  }
}

void set_integer(runtime::Call& call, std::string_view name, std::int64_t value) {
  const ir::Op& op = *call.op;
  const auto found = std::ranges::find(op.parameters, name, &ir::Parameter::name);
  if (found == op.parameters.end() ||
      (found->use != ir::Use::kFlag && found->use != ir::Use::kInteger))
    return set_option(call, name, static_cast<double>(value), true);
  const bool is_flag = found->use == ir::Use::kFlag;
  if (is_flag && value != 0 && value != 1)
    runtime::refuse(op, name, formatted("expected 0 or 1, got {}", value));
  call.tensors[found - op.parameters.begin()] = runtime::by_value(!is_flag || value == 1);
  if (is_flag) return;
  call.integers[std::ranges::count(op.parameters.begin(), found, ir::Use::kInteger,
                                   &ir::Parameter::use)] = value;
}

/// The result points into `named`.
runtime::Call resolve(const NamedCall& named) {
  const ir::Op& op = runtime::find_op(named.op);
  runtime::Call call = {&op, {}, {}, -1};
  call.tensors.fill(runtime::by_value(false));
  std::ranges::transform(op.options, call.scalars.begin(), [&](const ir::Option& option) {
    return named.tensors.contains(std::string(option.name)) ? ir::kNoDefault : option.usual;
  });
  for (const auto& [name, tensor] : named.tensors) {
    const int index = runtime::find_parameter(op, name);
    if (op.parameters[index].is_by_value())
      runtime::refuse(op, name, "expected a number, got a tensor");
    call.tensors[index] = &tensor;
  }
  for (const auto& [name, value] : named.integers) set_integer(call, name, value);
  for (const auto& [name, value] : named.options) set_option(call, name, value, false);
  for (const auto& [name, word] : named.choices) {
    const int index = runtime::find_parameter(op, name);
    if (op.parameters[index].use != ir::Use::kChoice)
      runtime::refuse(op, name, "there is no such option");
    call.tensors[index] = runtime::chosen(op, runtime::find_word(op, op.parameters[index], word));
  }
  return call;
}

}  // namespace

std::string_view version() { return ROWJIT_VERSION; }
std::string_view name_of(DType dtype) { return ir::name_of(dtype); }
std::string_view name_of(Isa isa) { return runtime::name_of(isa); }
std::optional<DType> parse_dtype(std::string_view text) { return ir::parse_dtype(text); }
std::optional<Isa> parse_isa(std::string_view text) { return runtime::parse_isa(text); }

OpSummary summarize_op(std::string_view name) {
  const ir::Op* const op = &runtime::find_op(name);
  OpSummary summary;
  summary.name = op->name;
  for (const ir::Parameter& parameter : op->parameters) {
    const ir::Precision precision = parameter.precision;
    if (parameter.use == ir::Use::kFlag) summary.flags.push_back(parameter.name);
    if (parameter.use == ir::Use::kInteger) summary.integers.push_back(parameter.name);
    if (parameter.use == ir::Use::kChoice)
      summary.choices.push_back({parameter.name, words_of(parameter)});
    if (parameter.is_by_value()) continue;
    summary.operands.push_back(
        {parameter.name, parameter.use == ir::Use::kOutput, parameter.is_required(),
         parameter.use == ir::Use::kUpdate, (parameter.axes & ir::kPerKey) != 0,
         precision == ir::Precision::kBoolean,
         precision >= ir::Precision::kKey && precision <= ir::Precision::kIndex});
  }
  for (const ir::Option& option : op->options)
    (option.whole ? summary.integers : summary.options).push_back(option.name);
  summary.keyed = op->is_keyed();
  if (op->has_axis()) summary.options.emplace_back("axis");
  return summary;
}

std::vector<OpSummary> list_ops() {
  std::vector<OpSummary> ops;
  for (const ir::Op* op : ir::all_ops()) ops.push_back(summarize_op(op->name));
  return ops;
}

OutputType infer_output(const NamedCall& call, std::string_view output) {
  const runtime::Call resolved = resolve(call);
  const runtime::Checked checked = check(resolved, runtime::Outputs::kOptional);
  const int index = runtime::find_parameter(*resolved.op, output);
  const ir::Parameter& parameter = resolved.op->parameters[index];
  const bool like_keys = parameter.precision == ir::Precision::kLikeKeys;
  const Tensor& deciding =
      like_keys ? *resolved.tensors[runtime::keyed::keys_of(*resolved.op)] : resolved.data();
  return {runtime::usual_dtype(parameter, deciding.dtype()),
          expected_shape(resolved, checked, index)};
}

void run(const NamedCall& call, const Exec& exec) { runtime::run(resolve(call), exec); }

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
