#include "runtime/kernels/steps/needs.hpp"

#include <algorithm>
#include <ranges>

#include "base/elements.hpp"
#include "ir/ops/list.hpp"

namespace rowjit::runtime {
namespace {

using ir::Length;
using ir::Place;

Place temporary_place(int number) { return {Place::Kind::kTemporary, number}; }

jit::SizeClass lengths_of(const Descriptor& whole, const Length& length, jit::SizeClass ranks) {
  if (length.kind == Length::Kind::kUniform) return {1, 1};  // No other is a step's own length.
  const Length::Kind kind = length.kind == Length::Kind::kLongest ? length.within : length.kind;
  return kind == Length::Kind::kColumns ? whole.cols : ranks;
}

std::vector<StepKernel> kernels_of_steps(const Descriptor& whole, bool on_gpu,
                                         jit::SizeClass ranks) {
  const bool has_f64 = std::ranges::count(whole.signature.dtypes, DType::f64) > 0;
  const StepNeeds needs(*whole.op, whole.signature, {}, has_f64 && !on_gpu);
  const ir::Steps& steps = whole.op->user->steps;
  std::vector<StepKernel> kernels;
  for (const ir::Step& step : steps.list) {
    const std::optional<StepNeeds::Form> form = needs.form_of(step);
    if (!form || (form->op == &ir::kSpread && !on_gpu)) continue;
    const ir::Place data = form->places[form->op->data];
    const auto* const formula = std::get_if<ir::FormulaStep>(&step);
    const Length& length =
        formula != nullptr ? formula->length : steps.temporaries[data.index].length;
    const bool is_like_the_call =
        formula != nullptr && length.kind == Length::Kind::kColumns && !formula->row_for_each_rank;
    kernels.push_back(
        {{form->op, form->signature, is_like_the_call ? whole.layout : jit::Layout::contiguous,
          lengths_of(whole, length, ranks)},
         !is_like_the_call &&
             (data.kind == Place::Kind::kNone || whole.layout != jit::Layout::contiguous)});
  }
  return kernels;
}

}  // namespace

StepNeeds::StepNeeds(const ir::Op& op, const ir::Signature& signature, Operands apart, bool in_f64)
    : op_(op), signature_(signature) {
  const ir::Steps& steps = op.user->steps;
  const auto settle = [&](int number, DType dtype) {
    const ir::Temporary& temporary = steps.temporaries[number];
    const int operand = temporary.operand;
    const bool is_given = operand >= 0 && !apart[operand] && signature[operand];
    const DType given = is_given ? signature[operand].value_or(dtype) : dtype;
    replaced_[number] = is_given && (given == dtype || (temporary.any_float && is_float(given)));
    dtypes_[number] = replaced_[number] ? given : dtype;
  };
  for (int number = 0; number < std::ssize(steps.temporaries); ++number) {
    const DType dtype = steps.temporaries[number].dtype;
    settle(number, in_f64 && dtype == DType::f32 ? DType::f64 : dtype);
  }
  for (const ir::Step& step : steps.list) {
    if (const auto* const select = std::get_if<ir::SelectStep>(&step))
      settle(select->values, dtypes_[select->x]);
  }
  for (int number = 0; number < std::ssize(steps.temporaries); ++number) {
    const int operand = steps.temporaries[number].operand;
    if (replaced_[number] && op.parameters[operand].is_written())
      needed_[number] = filled_[operand] = true;
  }
  for (const ir::Step& step : std::views::reverse(steps.list)) {
    const std::optional<Form> form = form_of(step);
    for (std::size_t i = 0; form && i < form->op->parameters.size(); ++i) {
      const auto [kind, index] = form->places[i];
      if (kind >= Place::Kind::kTemporary && !form->op->parameters[i].is_written())
        needed_[index] = true;
    }
  }
}

std::optional<DType> StepNeeds::dtype_at(Place place, bool output) const {
  const auto [kind, index] = place;
  if (kind == Place::Kind::kNone) return signature_[op_.data];
  if (kind == Place::Kind::kOperand)
    return output && filled_[index] ? std::nullopt : signature_[index];
  const bool is_an_input =
      replaced_[index] && !op_.parameters[op_.user->steps.temporaries[index].operand].is_written();
  if (output && (!needed_[index] || is_an_input)) return std::nullopt;
  return dtypes_[index];
}

std::optional<StepNeeds::Form> StepNeeds::form_of(const ir::Step& step) const {
  Form form = {};
  if (const auto* const select = std::get_if<ir::SelectStep>(&step)) {
    form.op = &ir::kTopK;
    form.places = {temporary_place(select->x), temporary_place(select->values),
                   temporary_place(select->indices)};
  } else if (const auto* const spread = std::get_if<ir::SpreadStep>(&step)) {
    form.op = &ir::kSpread;
    form.places = {temporary_place(spread->values), temporary_place(spread->positions),
                   temporary_place(spread->result)};
  } else {
    const auto& formula = std::get<ir::FormulaStep>(step);
    form.op = &formula.op->op;
    std::ranges::copy(formula.places, form.places.begin());
  }
  bool writes = false;
  for (std::size_t i = 0; i < form.op->parameters.size(); ++i) {
    const bool output = form.op->parameters[i].is_written();
    form.signature[i] = dtype_at(form.places[i], output);
    writes = writes || (output && form.signature[i]);
  }
  return writes ? std::optional(form) : std::nullopt;
}

std::vector<StepKernel> step_kernels(const Descriptor& whole, bool on_gpu) {
  const std::int64_t k = whole.op->fixed_ranks;
  return kernels_of_steps(whole, on_gpu,
                          k >= 0 ? jit::SizeClass{k, k} : jit::SizeClass{1, whole.cols.max});
}

std::vector<Descriptor> typical_step_kernels(const Descriptor& whole, bool on_gpu) {
  const int option = whole.op->option_for(ir::Role::kRanks);
  const double usual =
      option < 0 ? static_cast<double>(whole.op->fixed_ranks) : whole.op->options[option].usual;
  const std::int64_t k = usual >= 1 ? static_cast<std::int64_t>(usual) : 1;
  std::vector<Descriptor> kernels;
  for (const StepKernel& kernel : kernels_of_steps(whole, on_gpu, {k, k}))
    kernels.push_back(kernel.descriptor);
  return kernels;
}

}  // namespace rowjit::runtime
