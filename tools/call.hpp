// Calls on any device, with tensors that live on the host.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/call/by_name.hpp"

namespace rowjit::tools {

/// Reads "cpu", "cuda" or "cuda:N", in any case.
std::optional<Device> parse_device(std::string_view text);

/// The memory that each tensor of a call starts at and lies in, by the tensor's name.
using Storage = std::map<std::string, std::span<std::byte>>;

/// For a GPU, this copies the inputs and the outputs there, and the outputs back. A bad key
/// is an error on any device.
void run_on(Device device, const runtime::Call& call, const Storage& inputs, const Storage& outputs,
            const Exec& exec = {});

}  // namespace rowjit::tools
