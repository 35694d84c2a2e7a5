#include "run.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <list>
#include <map>
#include <rowjit/detail/tooling.hpp>
#include <set>
#include <string_view>

#include "device.hpp"
#include "failure.hpp"
#include "npy.hpp"
#include "output_files.hpp"

namespace tools {
namespace {

using rowjit::DType;
using rowjit::detail::OpSummary;

struct FileArgument {
  std::string name;
  std::string path;

  [[nodiscard]] std::string label() const { return name + "=" + path; }
};

struct Request {
  std::vector<FileArgument> inputs;
  std::vector<FileArgument> outputs;
  std::map<std::string, double> options;
};

std::string list_operands(const OpSummary& op, bool outputs) {
  std::vector<std::string> names;
  for (const OpSummary::Operand& operand : op.operands) {
    if (operand.output != outputs) continue;
    const bool bracketed = !outputs && !operand.required;
    names.push_back(bracketed ? fmt::format("[{}]", operand.name) : std::string(operand.name));
  }
  return fmt::format("{}", fmt::join(names, " "));
}

std::string list_arguments(const OpSummary& op) {
  return fmt::format("inputs: {}; outputs: {}; options: {}", list_operands(op, false),
                     list_operands(op, true), fmt::join(op.options, " "));
}

double parse_number(std::string_view text) {
  const bool plus = text.starts_with('+') && !text.starts_with("+-");
  const char* const end = text.data() + text.size();
  double value = 0;
  const auto [stop, error] = std::from_chars(text.data() + (plus ? 1 : 0), end, value);
  if (stop != end || error == std::errc::invalid_argument) {
    fail("expected a number such as -1, 0.5 or 1e-6");
  }
  if (error != std::errc()) fail("expected a number within the range of float64");
  return value;
}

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
    const std::string value = argument.substr(equals + 1);
    if (!seen.insert(name).second) fail("argument '{}' is given twice", name);

    const auto operand = std::ranges::find(op.operands, name, &OpSummary::Operand::name);
    if (operand != op.operands.end()) {
      (operand->output ? request.outputs : request.inputs).push_back({name, value});
    } else if (std::ranges::find(op.options, name) != op.options.end()) {
      request.options[name] = about(argument, [&] { return parse_number(value); });
    } else {
      fail("unknown argument '{}' ({})", name, list_arguments(op));
    }
  }

  for (const OpSummary::Operand& operand : op.operands) {
    if (operand.required && !seen.contains(operand.name)) {
      fail("missing {}=FILE.npy ({})", operand.name, list_arguments(op));
    }
  }
  if (request.outputs.empty()) {
    fail("no output: expected NAME=FILE.npy for at least one of: {}", list_operands(op, true));
  }
  return request;
}

std::vector<OutputFile> locate_outputs(const std::vector<FileArgument>& outputs) {
  std::vector<OutputFile> files;
  for (const FileArgument& output : outputs) {
    const Destination destination = about(output.label(), [&] { return Destination(output.path); });
    for (const OutputFile& earlier : files) {
      if (destination.collides_with(earlier.destination)) {
        fail("{} and {} are the same file; expected one for each output", earlier.label,
             output.label());
      }
    }
    files.push_back({output.label(), destination});
  }
  return files;
}

bool is_weight_or_statistic(std::string_view name) {
  return name == "weight" || name == "bias" || name == "mean" || name == "rstd";
}

// np.ones and np.random give float64 whatever the data is. So weights and statistics are brought to
// the type that the op computes in, which loses nothing it would have used. Data is left as it is.
std::map<std::string, Array> read_inputs(const std::vector<FileArgument>& inputs) {
  std::map<std::string, Array> arrays;
  for (const FileArgument& input : inputs) {
    arrays[input.name] = about(input.label(), [&] { return read_npy(input.path); });
  }
  const bool wide = arrays.contains("x") && arrays.at("x").header.dtype == DType::f64;
  const DType arithmetic = wide ? DType::f64 : DType::f32;
  for (const FileArgument& input : inputs) {
    Array& array = arrays.at(input.name);
    if (is_weight_or_statistic(input.name) && array.header.dtype != arithmetic) {
      array = about(input.label(), [&] { return convert(array, arithmetic); });
    }
  }
  return arrays;
}

}  // namespace

OpSummary find_op(const std::string& name) {
  std::vector<std::string_view> names;
  for (const OpSummary& op : rowjit::detail::list_ops()) {
    if (op.name == name) return op;
    names.push_back(op.name);
  }
  fail("unknown op '{}'; expected one of {}", name, fmt::join(names, ", "));
}

void run_op(const std::string& op_name, const std::vector<std::string>& arguments,
            rowjit::Device device) {
  const OpSummary op = find_op(op_name);
  const Request request = about(op.name, [&] { return parse_request(op, arguments); });
  std::vector<OutputFile> files = locate_outputs(request.outputs);
  std::map<std::string, Array> inputs = read_inputs(request.inputs);

  rowjit::detail::NamedCall inputs_only = {op_name, {}, request.options};
  Storage read;
  for (auto& [name, array] : inputs) {
    inputs_only.tensors[name] = array.view();
    read[name] = array.data;
  }

  rowjit::detail::NamedCall call = inputs_only;
  std::list<Array> results;
  Storage written;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const std::string& name = request.outputs[i].name;
    const rowjit::detail::OutputType type = rowjit::detail::infer_output(inputs_only, name);
    about(files[i].label, [&] {
      Array& result = results.emplace_back(make_array(type.dtype, type.shape));
      call.tensors[name] = result.view();
      written[name] = result.data;
      files[i].preamble = npy_preamble(result);
      files[i].data = result.data;
    });
  }
  run_on(device, call, read, written);
  write_all(files);
}

std::string describe_ops() {
  const auto line = [](std::string_view op, std::string_view inputs, std::string_view outputs,
                       std::string_view options) {
    return fmt::format("  {:<22}{:<26}{:<19}{}\n", op, inputs, outputs, options);
  };
  std::string text = line("OP", "INPUTS [OPTIONAL]", "OUTPUTS", "OPTIONS");
  for (const OpSummary& op : rowjit::detail::list_ops()) {
    text += line(op.name, list_operands(op, false), list_operands(op, true),
                 fmt::format("{}", fmt::join(op.options, " ")));
  }
  return text;
}

}  // namespace tools
