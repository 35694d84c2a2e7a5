#include "tests/support/cases/op_cases.hpp"

#include <algorithm>
#include <iterator>
#include <stdexcept>

#include "ir/ops/list.hpp"

namespace rowjit::cases {

std::span<const OpCases> all_op_cases() {
  static const std::vector<OpCases> kAll = [] {
    std::vector<OpCases> all;
    for (const auto list :
         {norm_cases, softmax_cases, loss_cases, rank_cases, sample_cases, key_cases})
      std::ranges::move(list(), std::back_inserter(all));
    return all;
  }();
  return kAll;
}

const OpCases& cases_of(std::string_view op) {
  const auto found = std::ranges::find(all_op_cases(), op, &OpCases::name);
  if (found == all_op_cases().end()) throw std::logic_error("no op is called " + std::string(op));
  return *found;
}

const ir::Op& table_of(std::string_view op) {
  for (const ir::Op* table : ir::all_ops()) {
    if (table->name == op) return *table;
  }
  throw std::logic_error("no op is called " + std::string(op));
}

bool has_option(const ir::Op& op, std::string_view name) {
  return name == "axis" ? op.has_axis()
                        : std::ranges::count(op.options, name, &ir::Option::name) > 0;
}

std::vector<Case> usual_cases(const OpCases& op) {
  std::vector<Case> all;
  all.reserve(op.usual.size());
  for (const std::string_view words : op.usual)
    all.push_back(parse_case(std::string(op.name) + " " + std::string(words)));
  return all;
}

}  // namespace rowjit::cases
