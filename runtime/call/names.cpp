#include "runtime/call/names.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "base/words.hpp"
#include "runtime/api/program.hpp"
#include "runtime/call/call.hpp"

namespace rowjit::runtime {
namespace {

/// How many letters must be added, dropped or changed.
std::size_t distance(std::string_view word, std::string_view name) {
  std::vector<std::size_t> row(name.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : word) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t changed = diagonal + (letter == name[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({changed, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string listed(std::span<const std::string_view> names) {
  std::string text;
  for (const std::string_view name : names) (text += text.empty() ? "" : ", ") += name;
  return text;
}

std::string suggestion(std::string_view word, std::span<const std::string_view> names) {
  std::string text;
  std::size_t nearest = std::min<std::size_t>((word.size() + 1) / 2, 3) + 1;
  for (const std::string_view name : names) {
    const std::size_t own = distance(word.substr(0, 100), name);
    if (own >= nearest || own >= word.size()) continue;
    nearest = own;
    text = formatted("; did you mean '{}'?", name);
  }
  return text;
}

const ir::Op& find_op(std::string_view name) {
  if (name.starts_with('@')) return open_op(name.substr(1));
  std::vector<std::string_view> names;
  if (name == ir::kSpread.name) return ir::kSpread;
  for (const ir::Op* op : ir::all_ops()) {
    if (op->name == name) return *op;
    names.push_back(op->name);
  }
  throw Error(ErrorCode::invalid_argument, formatted("op: expected one of {}, got '{}'{}",
                                                     listed(names), name, suggestion(name, names)));
}

int find_parameter(const ir::Op& op, std::string_view name) {
  const int index = op.parameter_named(name);
  if (index < 0) refuse_name(op, name, {});
  return index;
}

int find_word(const ir::Op& op, const ir::Option& choice, std::string_view word) {
  const std::string wanted = word == "1" ? "true" : word == "0" ? "false" : lower_case(word);
  const std::vector<std::string_view> words = split_words(choice.words);
  if (const int number = ir::index_of(words, wanted); number >= 0) return number;
  refuse(
      op, choice.name,
      formatted("expected one of {}, got '{}'{}", listed(words), word, suggestion(wanted, words)));
}

void refuse_name(const ir::Op& op, std::string_view name, std::vector<std::string_view> others) {
  std::vector<std::string_view> names;
  op.for_each_argument([&](int index) { names.push_back(op.parameters[index].name); },
                       [&](int index) {
                         if (op.options[index].in_key) names.push_back(op.options[index].name);
                       });
  others.insert(others.end(), names.begin(), names.end());
  std::string hint = suggestion(name, others);
  if (parse_dtype(name)) hint = formatted("; did you mean 'dtype={}'?", name);
  if (parse_number<int>(name)) hint = formatted("; did you mean 'cols={}'?", name);
  if (name == "rows") hint = "; one kernel serves any number of rows";
  if (name.find(',') != std::string_view::npos) hint = "; blanks part the names, not commas";
  refuse(op, name, "there is no such tensor; expected one of " + listed(names) + hint);
}

}  // namespace rowjit::runtime
