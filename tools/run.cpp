#include "run.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "base/elements.hpp"
#include "call.hpp"
#include "failure.hpp"
#include "npy.hpp"
#include "output_files.hpp"
#include "request.hpp"

namespace rowjit::tools {
namespace {

std::vector<OutputFile> locate_outputs(const std::vector<FileArgument>& outputs) {
  std::vector<OutputFile> files;
  for (const FileArgument& output : outputs) {
    const Destination destination = about(output.label(), [&] { return Destination(output.path); });
    if (output.updated && output.path != "-" && destination.is_stream()) {
      fail("{}: expected a regular file or '-', since it is updated in place", output.label());
    }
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
  return name == "weight" || name == "weights" || name == "bias" || name == "mean" ||
         name == "rstd" || name == "dloss";
}

// np.ones and np.random give float64 whatever the data is. So weights and statistics are brought to
// the type that the op computes in, which loses nothing it would have used. Data is left as it is.
std::map<std::string, Array> read_inputs(const ir::Op& op,
                                         const std::vector<FileArgument>& inputs) {
  std::map<std::string, Array> arrays;
  for (const FileArgument& input : inputs) {
    arrays[input.name] = about(input.label(), [&] { return read_npy(input.path, input.contents); });
  }
  const std::string data(op.parameters[op.data].name);
  const DType arithmetic = arrays.at(data).header.dtype == DType::f64 ? DType::f64 : DType::f32;
  for (const FileArgument& input : inputs) {
    Array& array = arrays.at(input.name);
    if (input.name == data || !is_float(array.header.dtype)) continue;
    if (is_weight_or_statistic(input.name) && array.header.dtype != arithmetic) {
      array = about(input.label(), [&] { return convert(array, arithmetic); });
    }
  }
  return arrays;
}

/// It is in C order.
void keep_rows(Array& array, std::int64_t count) {
  array.header.shape[0] = count;
  array.data.resize(data_bytes(array.header));
}

}  // namespace

const ir::Op& find_op(const std::string& name) {
  if (name.starts_with('@')) return runtime::find_op(name);
  std::vector<std::string_view> names;
  for (const ir::Op* op : ir::all_ops()) {
    if (op->name == name) return *op;
    names.push_back(op->name);
  }
  fail("unknown op '{}'; expected one of {}", name, fmt::join(names, ", "));
}

void run_op(const std::string& op_name, const std::vector<std::string>& arguments, Device device) {
  const ir::Op& op = find_op(op_name);
  const Request request = about(op.name, [&] { return parse_request(op, arguments); });
  std::vector<OutputFile> files = locate_outputs(request.outputs);
  std::map<std::string, Array> arrays = read_inputs(op, request.inputs);

  runtime::Call call = runtime::usual_call(op);
  for (const auto& [name, value] : request.options) {
    if (const auto* const number = std::get_if<double>(&value)) set_number(call, name, *number);
    if (const auto* const whole = std::get_if<std::int64_t>(&value))
      set_integer(call, name, *whole);
    if (const auto* const word = std::get_if<std::string>(&value)) set_word(call, name, *word);
  }
  std::map<std::string, Tensor> views;
  Storage read, written;
  const auto add_tensor = [&](const std::string& name, Storage& storage) {
    set_tensor(call, name, views[name] = arrays.at(name).view());
    storage[name] = arrays.at(name).data;
  };
  for (const FileArgument& input : request.inputs) add_tensor(input.name, read);

  const runtime::Call inputs_only = call;
  const auto add_output = [&](const std::string& name, const std::string& label) {
    if (!arrays.contains(name)) {
      const runtime::OutputType type = infer_output(inputs_only, name);
      arrays[name] = about(label, [&] { return make_array(type.dtype, type.shape); });
    }
    add_tensor(name, written);
  };
  for (const FileArgument& output : request.outputs) add_output(output.name, output.label());
  const bool cuts = !request.padded && std::ranges::any_of(request.outputs, &FileArgument::per_key);
  if (cuts) add_output("count", "count");
  run_on(device, call, read, written);

  for (std::size_t i = 0; i < files.size(); ++i) {
    Array& result = arrays.at(request.outputs[i].name);
    if (cuts && request.outputs[i].per_key) {
      keep_rows(result, load_integer(DType::i64, arrays.at("count").data.data()));
    }
    files[i].preamble = about(files[i].label, [&] { return npy_preamble(result); });
    files[i].data = result.data;
  }
  write_all(files);
}

}  // namespace rowjit::tools
