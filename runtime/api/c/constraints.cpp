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

Constraints::Constraints(const ir::Op& op, std::span<const std::string_view> words) : op_(&op) {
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
    const int index = name == "dtype" ? op.data : find_parameter(op, name);
    const std::optional<DType> held = descriptor.signature[index];
    const ir::Parameter& parameter = op.parameters[index];
    // A kernel for any `scale` is also one for a scale of 1.
    if (held && parameter.use == ir::Use::kOption) continue;
    terms_.push_back({index, held, name == word,
                      parameter.use == ir::Use::kChoice ? word_of(parameter, held) : ""});
  }
}

void Constraints::preset(detail::DynamicCall& call) const {
  for (const Term& term : terms_) {
    const ir::Parameter& parameter = op_->parameters[term.parameter];
    if (parameter.use == ir::Use::kFlag) call.set_integer(parameter.name, term.held ? 1 : 0);
    if (parameter.use == ir::Use::kChoice) call.set_word(parameter.name, term.word);
  }
}

std::optional<DType> Constraints::dtype_of(int parameter) const {
  const auto term = std::ranges::find(terms_, parameter, &Term::parameter);
  return term == terms_.end() || term->any_dtype ? std::nullopt : term->held;
}

void Constraints::check(const Call& call, Outputs outputs) const {
  for (const auto& [index, held, any_dtype, word] : terms_) {
    const ir::Parameter& parameter = call.op->parameters[index];
    const std::optional<DType> given = call.dtype(index);
    if (any_dtype ? given.has_value() : given == held) continue;
    if (!given && parameter.use == ir::Use::kOutput && outputs == Outputs::kOptional) continue;
    refuse(*call.op, parameter.name,
           formatted("expected {}, as in the descriptor, got {}",
                     text_of(parameter, held, any_dtype), text_of(parameter, given)));
  }
  if (!cols_) return;
  const std::int64_t cols = runtime::check(call, outputs).cols;
  if (cols >= cols_->min && cols <= cols_->max) return;
  refuse(*call.op, call.op->parameters[call.op->data].name,
         formatted("expected rows of {} elements, as in the descriptor, got {}",
                   text_of_cols(*cols_), cols));
}

}  // namespace rowjit::runtime::c_api
