#include "request.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <set>
#include <string_view>

#include "base/home.hpp"
#include "failure.hpp"
#include "runtime/api/info.hpp"

namespace rowjit::tools {
namespace {

using detail::OpSummary;
using Names = std::vector<std::string_view>;

constexpr std::string_view kPadded = "padded";

bool contains(const Names& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

/// The op's own, and the command's.
Names flags_of(const OpSummary& op) {
  Names flags = op.flags;
  if (std::ranges::any_of(op.operands, &OpSummary::Operand::per_key)) flags.push_back(kPadded);
  return flags;
}

std::string list_inputs(const OpSummary& op) {
  std::vector<std::string> names;
  for (const OpSummary::Operand& operand : op.operands) {
    if (operand.output || operand.updated || contains(op.options, operand.name)) continue;
    names.push_back(operand.required ? std::string(operand.name)
                                     : fmt::format("[{}]", operand.name));
  }
  return fmt::format("{}", fmt::join(names, " "));
}

std::string list_outputs(const OpSummary& op) {
  Names names;
  for (const OpSummary::Operand& operand : op.operands) {
    if (operand.output || operand.updated) names.push_back(operand.name);
  }
  if (std::ranges::any_of(op.operands, &OpSummary::Operand::updated)) {
    names.emplace_back("(updated in place)");
  }
  return fmt::format("{}", fmt::join(names, " "));
}

std::string list_options(const OpSummary& op) {
  std::vector<std::string> names;
  for (const Names& kind : {op.options, op.integers, flags_of(op)}) {
    names.insert(names.end(), kind.begin(), kind.end());
  }
  for (const auto& [name, words] : op.choices) {
    names.push_back(fmt::format("{}={}", name, fmt::join(words, "|")));
  }
  return fmt::format("{}", fmt::join(names, " "));
}

std::string list_arguments(const OpSummary& op) {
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

Contents contents_of(const OpSummary& op, const OpSummary::Operand& operand) {
  if (operand.integer) return op.keyed ? Contents::keys : Contents::integers;
  return operand.boolean ? Contents::booleans : Contents::floats;
}

/// False if the op has no such argument.
bool add_argument(const OpSummary& op, const std::string& name, const std::string& value,
                  Request& request) {
  const auto operand = std::ranges::find(op.operands, name, &OpSummary::Operand::name);
  const bool is_operand = operand != op.operands.end();
  if (contains(op.options, name)) {
    if (const auto number = read_number<double>(value, "float64")) {
      request.options[name] = *number;
    } else if (is_operand && looks_like_a_file(value)) {
      request.inputs.push_back({name, value, Contents::numbers});
    } else {
      fail("expected a number such as -1, 0.5 or 1e-6{}", is_operand ? ", or a .npy file" : "");
    }
  } else if (is_operand) {
    const FileArgument file = {name, value, contents_of(op, *operand), operand->updated,
                               operand->per_key};
    if (!operand->output) request.inputs.push_back(file);
    if (operand->output || operand->updated) request.outputs.push_back(file);
  } else if (contains(op.integers, name)) {
    request.integers[name] = parse_integer(value);
  } else if (std::ranges::count(op.choices, name, &OpSummary::Choice::name) > 0) {
    request.choices[name] = value;
  } else if (!contains(flags_of(op), name)) {
    return false;
  } else if (name == kPadded) {
    request.padded = parse_flag(value);
  } else {
    request.integers[name] = parse_flag(value);
  }
  return true;
}

}  // namespace

Request parse_request(const OpSummary& op, const std::vector<std::string>& arguments) {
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

  for (const OpSummary::Operand& operand : op.operands) {
    if (operand.required && !seen.contains(operand.name)) {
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
  for (const OpSummary& op : detail::list_ops()) {
    text += fmt::format("  {}: {} -> {}\n      {}\n", op.name, list_inputs(op), list_outputs(op),
                        list_options(op));
  }
  return text;
}

}  // namespace rowjit::tools
