// Calls by name, on any device, with tensors that live on the host.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/api/info.hpp"

namespace rowjit::tools {

/// The arguments of a DynamicCall, as a value.
struct NamedCall {
  std::string op;
  std::map<std::string, Tensor> tensors;
  std::map<std::string, double> options;
  std::map<std::string, std::int64_t> integers = {};
  std::map<std::string, std::string> choices = {};
};

/// Checks the inputs and options of `call`, and gives the usual type of the output so named.
detail::OutputType infer_output(const NamedCall& call, std::string_view output);

/// Reads "cpu", "cuda" or "cuda:N", in any case.
std::optional<Device> parse_device(std::string_view text);

/// The memory that each tensor of a call starts at and lies in, by the tensor's name.
using Storage = std::map<std::string, std::span<std::byte>>;

/// For a GPU, this copies the inputs and the outputs there, and the outputs back. A bad key
/// is an error on any device.
void run_on(Device device, const NamedCall& call, const Storage& inputs, const Storage& outputs,
            const Exec& exec = {});

}  // namespace rowjit::tools
