#include "tests/support/ops.hpp"

#include <algorithm>
#include <utility>

namespace rowjit::test {
namespace {

template <class Test>
Names names_where(std::string_view op, Test test) {
  Names names;
  for (const Operand& operand : operands_of({std::string(op), {1, 1}})) {
    if (test(operand)) names.push_back(operand.name);
  }
  return names;
}

}  // namespace

std::int64_t index_of(std::string_view op) {
  const auto* const plain = std::ranges::find(kPlainOps, op);
  return plain != kPlainOps.end() ? plain - kPlainOps.begin()
                                  : std::ranges::find(kKeyedOps, op) - kKeyedOps.begin();
}

Names inputs_of(std::string_view op) { return names_where(op, std::not_fn(&Operand::is_output)); }
Names outputs_of(std::string_view op) { return names_where(op, std::mem_fn(&Operand::is_output)); }
Names args_of(std::string_view op) {
  return names_where(op, [](const Operand&) { return true; });
}

bool is_norm(std::string_view op) { return table_of(op).reduces == ir::Reduces::kTrailingAxes; }
bool is_backward(std::string_view op) { return inputs_of(op).front() == "dy"; }
bool is_optimizer(std::string_view op) { return outputs_of(op).empty(); }

std::string_view rows_name(std::string_view op) {
  return names_where(op, [](const Operand& operand) { return operand.span == Span::element; })
      .at(0);
}

bool is_plain(const Problem& problem) {
  const Names usual = args_of(problem.op());
  const auto is_usual = [&](const Operand& own) { return std::ranges::count(usual, own.name) > 0; };
  const auto is_basic = [](const auto& own) { return own.first == "axis" || own.first == "eps"; };
  return std::ranges::count(kPlainOps, problem.op()) > 0 &&
         std::ranges::all_of(problem.operands, is_usual) &&
         std::ranges::all_of(problem.options, is_basic);
}

Problem with_all_inputs(std::string_view op, const Dims& shape, DType dtype, const Options& options,
                        std::uint64_t seed) {
  Case form = {std::string(op), shape, dtype, options, Data::varied};
  form.seed = seed;
  for (const ir::Parameter& parameter : table_of(op).parameters) {
    if (parameter.shape == ir::Shape::kBroadcast || options.contains(parameter.name))
      form.with.emplace_back(parameter.name);
  }
  return Problem(form);
}

Problem with_keys(std::string_view op, Integers keys, std::int64_t entries, std::int64_t width,
                  DType dtype) {
  Case form = {std::string(op), {keys.size()}, dtype, {}, Data::varied, entries};
  if (!names_where(op, [](const Operand& own) { return own.span == Span::element; }).empty())
    form.shape.push_back(width);
  Problem problem(form);
  problem.keys() = std::move(keys);
  return problem;
}

}  // namespace rowjit::test
