#include "runtime/api/c/constraints.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/words.hpp"
#include "runtime/call/names.hpp"
#include "runtime/kernels/descriptor.hpp"

namespace rowjit::runtime::c_api {
namespace {

std::string text_of_cols(jit::SizeClass cols) {
  if (cols.exact()) return std::to_string(cols.min);
  if (cols.max == jit::kAnyLength) return formatted("at least {}", cols.min);
  return formatted("{} to {}", cols.min, cols.max);
}

}  // namespace

Constraints::Constraints(const ir::Op& op, std::span<const std::string_view> words) {
  std::string text;
  bool names_cols = false, bounds_cols = false;
  for (const std::string_view word : words) {
    const std::string lower = lower_case(word);
    names_cols |= lower == "cols" || lower.starts_with("cols=");
    bounds_cols |= lower.starts_with("cols=") && lower != "cols=any";
    text += lower == "cols=any" ? "cols=1.. " : lower + ' ';
  }
  const Descriptor descriptor =
      parse_descriptor(op, text + (has_columns(op) && !names_cols ? "cols=1.." : ""), 1);
  if (bounds_cols) cols_ = descriptor.cols;

  for (const std::string_view word : split_words(text)) {
    const std::string_view name = word.substr(0, word.find('='));
    if (name == "cols" || name == "layout") continue;
    if (const int option = op.option_named(name); option >= 0 && op.options[option].in_key) {
      // A kernel for any `scale` is also one for a scale of 1.
      const int state = descriptor.signature.options[option];
      if (state == 0 || op.options[option].fixed) options_.push_back({option, state});
      continue;
    }
    const int index = name == "dtype" ? op.data : find_parameter(op, name);
    tensors_.push_back({index, descriptor.signature[index], name == word});
  }
}

void Constraints::preset(Call& call) const {
  for (const auto [option, state] : options_) {
    const ir::OptionKind kind = call.op->options[option].kind;
    if (kind == ir::OptionKind::kFlag || kind == ir::OptionKind::kChoice)
      call.scalars[option] = state;
  }
}

std::optional<DType> Constraints::dtype_of(int parameter) const {
  const auto found = std::ranges::find(tensors_, parameter, &OfTensor::parameter);
  return found == tensors_.end() || found->any_dtype ? std::nullopt : found->held;
}

void Constraints::check(const Call& call, Outputs outputs) const {
  const auto fail = [&](std::string_view name, const std::string& stated,
                        const std::string& given) {
    refuse(*call.op, name, formatted("expected {}, as in the descriptor, got {}", stated, given));
  };
  for (const auto& [index, held, any_dtype] : tensors_) {
    const ir::Parameter& parameter = call.op->parameters[index];
    const std::optional<DType> given = call.dtype(index);
    if (any_dtype ? given.has_value() : given == held) continue;
    if (!given && parameter.use == ir::Use::kOutput && outputs == Outputs::kOptional) continue;
    fail(parameter.name, text_of(held, any_dtype), text_of(given));
  }
  for (const auto [index, state] : options_) {
    const ir::Option& option = call.op->options[index];
    const int given = option_state(call, index);
    if (given != state) fail(option.name, text_of(option, state), text_of(option, given));
  }
  if (!cols_) return;
  const std::int64_t cols = runtime::check(call, outputs).cols;
  if (cols >= cols_->min && cols <= cols_->max) return;
  refuse(*call.op, call.op->parameters[call.op->data].name,
         formatted("expected rows of {} elements, as in the descriptor, got {}",
                   text_of_cols(*cols_), cols));
}

}  // namespace rowjit::runtime::c_api
