#include "tests/support/cases/case.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>
#include <stdexcept>

#include "tests/support/cases/op_cases.hpp"

namespace rowjit::cases {
namespace {

constexpr auto kOrderNames = std::to_array<std::string_view>(
    {"dense", "gapped", "padded", "transposed", "channels-last", "scattered", "reversed"});
constexpr auto kDataNames =
    std::to_array<std::string_view>({"normal", "varied", "sorted", "equal", "descending", "masked",
                                     "underflowing", "zipf", "half", "i*2^16", "i*2^32"});

template <class Number>
bool parse_number(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

std::int64_t parse_size(std::string_view text) {
  std::int64_t size = 0;
  if (parse_number(text, size) && size >= 0) return size;
  throw std::invalid_argument(fmt::format("expected a size, got '{}'", text));
}

Dims parse_shape(const std::string& text) {
  Dims shape;
  std::istringstream sizes(text.empty() ? text : text + "x");
  for (std::string size; std::getline(sizes, size, 'x');) shape.push_back(parse_size(size));
  return shape;
}

OptionValue parse_value(const std::string& text) {
  if (std::int64_t integer = 0; parse_number(text, integer)) return integer;
  if (double number = 0; parse_number(text, number)) return number;
  return text.c_str();
}

void add_word(Case& form, const std::string& word) {
  const ir::Op& op = table_of(form.op);
  const auto operand = [&](const std::string& name) {
    if (std::ranges::count(op.parameters, name, &ir::Parameter::name) > 0) return name;
    throw std::invalid_argument(fmt::format("there is no operand '{}'", name));
  };
  const auto* const order = std::ranges::find(kOrderNames, word);
  const auto* const data = std::ranges::find(kDataNames, word);
  const std::size_t mark = word.find_first_of("=:[");
  const std::string name = word.substr(0, mark), rest = word.substr(mark + 1);
  if (word[0] >= '0' && word[0] <= '9') {
    form.shape = parse_shape(word);
  } else if (word[0] == '+' || word[0] == '-' || word[0] == '=') {
    auto& names = word[0] == '+' ? form.with : (word[0] == '-' ? form.without : form.outputs);
    names.push_back(operand(word.substr(1)));
  } else if (order != kOrderNames.end()) {
    form.placement.order = static_cast<Order>(order - kOrderNames.begin());
  } else if (data != kDataNames.end()) {
    form.data = static_cast<Data>(data - kDataNames.begin());
  } else if (word == "unaligned") {
    form.placement = form.placement.misaligned();
  } else if (word == "in-place") {
    form.placement = form.placement.overwriting();
  } else if (const auto dtype = parse_dtype(rest); dtype && (name == word || word[mark] == ':')) {
    (name == word ? form.dtype : form.dtypes[operand(name)]) = *dtype;
  } else if (name != word && word[mark] == '[' && rest.ends_with(']')) {
    form.shapes[operand(name)] = parse_shape(rest.substr(0, rest.size() - 1));
  } else if (name != word && word[mark] == '=' && has_option(op, name)) {
    form.options[name] = parse_value(rest);
  } else {
    throw std::invalid_argument(fmt::format("expected a word of a case, got '{}'", word));
  }
}

}  // namespace

Placement Placement::misaligned() const {
  Placement placement = *this;
  placement.edge = Edge::start;
  placement.shift = 1;
  return placement;
}

Placement Placement::overwriting() const {
  Placement placement = *this;
  placement.in_place = 1;
  return placement;
}

std::string_view name_of(Order order) { return kOrderNames[static_cast<std::size_t>(order)]; }

std::string name_of(const Options& options) {
  std::string text;
  for (const auto& [name, value] : options) {
    const bool is_whole = value.number == static_cast<double>(value.integer);
    const std::string number =
        is_whole ? std::to_string(value.integer) : fmt::format("{}", value.number);
    text += fmt::format(" {}={}", name, value.word.empty() ? number : value.word);
  }
  return text;
}

std::string name_of(const Case& form) {
  std::string text = fmt::format("{} {}", form.op, fmt::join(form.shape, "x"));
  if (form.entries != 0) text += fmt::format(" of {}", form.entries);
  if (form.dtype != DType::f32) text += fmt::format(" {}", name_of(form.dtype));
  if (form.data != Data::normal)
    text += fmt::format(" {}", kDataNames[static_cast<std::size_t>(form.data)]);
  text += name_of(form.options);
  for (const std::string& name : form.with) text += " +" + name;
  for (const std::string& name : form.without) text += " -" + name;
  for (const std::string& name : form.outputs) text += " =" + name;
  for (const auto& [name, dtype] : form.dtypes) text += fmt::format(" {}:{}", name, name_of(dtype));
  for (const auto& [name, shape] : form.shapes)
    text += fmt::format(" {}[{}]", name, fmt::join(shape, "x"));
  if (form.placement.order != Order::dense)
    text += fmt::format(" {}", name_of(form.placement.order));
  if (form.placement.shift != 0) text += " unaligned";
  if (form.placement.in_place != 0) text += " in-place";
  return text;
}

Case parse_case(std::string_view text) {
  std::istringstream words{std::string(text)};
  Case form;
  words >> form.op;
  try {
    cases_of(form.op);
    for (std::string word; words >> word;) {
      if (word == "of" && words >> word) {
        form.entries = parse_size(word);
      } else {
        add_word(form, word);
      }
    }
  } catch (const std::exception& error) {
    throw std::invalid_argument(fmt::format("case '{}': {}", text, error.what()));
  }
  return form;
}

}  // namespace rowjit::cases
