#include "request.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <set>
#include <string_view>

#include "base/home.hpp"
#include "base/words.hpp"
#include "failure.hpp"
#include "ir/ops/list.hpp"

namespace rowjit::tools {
namespace {

using ir::OptionKind;
using Names = std::vector<std::string_view>;

constexpr std::string_view kPadded = "padded";

bool contains(const Names& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

bool is_per_key(const ir::Parameter& parameter) { return (parameter.axes & ir::kPerKey) != 0; }
bool takes_padded(const ir::Op& op) { return std::ranges::any_of(op.parameters, is_per_key); }

std::string list_inputs(const ir::Op& op) {
  std::vector<std::string> names;
  for (const ir::Parameter& parameter : op.parameters) {
    if (parameter.is_written() || op.option_named(parameter.name) >= 0) continue;
    names.push_back(parameter.is_required() ? std::string(parameter.name)
                                            : fmt::format("[{}]", parameter.name));
  }
  return fmt::format("{}", fmt::join(names, " "));
}

std::string list_outputs(const ir::Op& op) {
  Names names;
  for (const ir::Parameter& parameter : op.parameters) {
    if (parameter.is_written()) names.push_back(parameter.name);
  }
  if (std::ranges::count(op.parameters, ir::Use::kUpdate, &ir::Parameter::use) > 0)
    names.emplace_back("(updated in place)");
  return fmt::format("{}", fmt::join(names, " "));
}

std::string list_options(const ir::Op& op) {
  std::vector<std::string> names;
  for (const OptionKind kind :
       {OptionKind::kNumber, OptionKind::kInteger, OptionKind::kFlag, OptionKind::kChoice}) {
    for (const ir::Option& option : op.options) {
      if (option.kind != kind || option.is_implied()) continue;
      names.emplace_back(option.name);
      if (kind == OptionKind::kChoice)
        names.back() += fmt::format("={}", fmt::join(split_words(option.words), "|"));
    }
    if (kind == OptionKind::kNumber && op.has_axis()) names.emplace_back("axis");
    if (kind == OptionKind::kFlag && takes_padded(op)) names.emplace_back(kPadded);
  }
  return fmt::format("{}", fmt::join(names, " "));
}

std::string list_arguments(const ir::Op& op) {
  return fmt::format("inputs: {}; outputs: {}; options: {}", list_inputs(op), list_outputs(op),
                     list_options(op));
}

/// Nothing unless all of `text` is such a number.
template <class Number>
std::optional<Number> read_number(std::string_view text, std::string_view type) {
  const bool plus = text.starts_with('+') && !text.starts_with("+-");
  const char* const end = text.data() + text.size();
  Number value = 0;
  const auto [stop, error] = std::from_chars(text.data() + (plus ? 1 : 0), end, value);
  if (stop != end || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) fail("expected a number within the range of {}", type);
  return value;
}

std::int64_t parse_integer(std::string_view text) {
  const auto value = read_number<std::int64_t>(text, "int64");
  if (!value) fail("expected a whole number in digits, such as 300000");
  return *value;
}

bool parse_flag(std::string_view text) {
  if (contains({"1", "true", "True"}, text)) return true;
  if (!contains({"0", "false", "False"}, text)) fail("expected 0, 1, false or true");
  return false;
}

bool looks_like_a_file(const std::string& text) {
  std::error_code ignored;
  return text == "-" || text.ends_with(".npy") || std::filesystem::exists(text, ignored);
}

Contents contents_of(const ir::Op& op, const ir::Parameter& parameter) {
  if (parameter.holds_integers()) return op.is_keyed() ? Contents::keys : Contents::integers;
  if (parameter.precision == ir::Precision::kReal) return Contents::numbers;
  return parameter.precision == ir::Precision::kBoolean ? Contents::booleans : Contents::floats;
}

void add_option(const ir::Op& op, OptionKind kind, const std::string& name,
                const std::string& value, Request& request) {
  const bool may_be_tensor = op.parameter_named(name) >= 0;
  if (kind == OptionKind::kChoice) {
    request.options[name] = value;
  } else if (kind != OptionKind::kNumber) {
    request.options[name] = kind == OptionKind::kFlag ? parse_flag(value) : parse_integer(value);
  } else if (const auto number = read_number<double>(value, "float64")) {
    request.options[name] = *number;
  } else if (may_be_tensor && looks_like_a_file(value)) {
    request.inputs.push_back({name, value, Contents::numbers});
  } else {
    fail("expected a number such as -1, 0.5 or 1e-6{}", may_be_tensor ? ", or a .npy file" : "");
  }
}

/// False if the op has no such argument.
bool add_argument(const ir::Op& op, const std::string& name, const std::string& value,
                  Request& request) {
  if (const int option = op.option_named(name); option >= 0 || (name == "axis" && op.has_axis())) {
    add_option(op, option >= 0 ? op.options[option].kind : OptionKind::kNumber, name, value,
               request);
  } else if (const int index = op.parameter_named(name); index >= 0) {
    const ir::Parameter& parameter = op.parameters[index];
    const FileArgument file = {name, value, contents_of(op, parameter),
                               parameter.use == ir::Use::kUpdate, is_per_key(parameter)};
    if (parameter.use != ir::Use::kOutput) request.inputs.push_back(file);
    if (parameter.is_written()) request.outputs.push_back(file);
  } else if (name == kPadded && takes_padded(op)) {
    request.padded = parse_flag(value);
  } else {
    return false;
  }
  return true;
}

}  // namespace

Request parse_request(const ir::Op& op, const std::vector<std::string>& arguments) {
  Request request;
  std::set<std::string, std::less<>> seen;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == argument.size()) {
      fail("expected NAME=FILE.npy or NAME=NUMBER, without spaces around '=', got '{}' ({})",
           argument, list_arguments(op));
    }
    const std::string name = argument.substr(0, equals);
    // Not every shell expands a ~ after a =.
    const std::string value = expand_home(argument.substr(equals + 1));
    if (!seen.insert(name).second) fail("argument '{}' is given twice", name);
    if (!about(argument, [&] { return add_argument(op, name, value, request); })) {
      fail("unknown argument '{}' ({})", name, list_arguments(op));
    }
  }

  for (const ir::Parameter& operand : op.parameters) {
    if (operand.is_required() && !seen.contains(operand.name)) {
      fail("missing {}=FILE.npy ({})", operand.name, list_arguments(op));
    }
  }
  if (request.outputs.empty()) {
    fail("no output: expected NAME=FILE.npy for at least one of: {}", list_outputs(op));
  }
  return request;
}

std::string describe_ops() {
  std::string text =
      "Ops, each with its INPUTS [OPTIONAL] -> OUTPUTS, and below them its options:\n";
  for (const ir::Op* op : ir::all_ops()) {
    text += fmt::format("  {}: {} -> {}\n      {}\n", op->name, list_inputs(*op), list_outputs(*op),
                        list_options(*op));
  }
  return text;
}

}  // namespace rowjit::tools
