#include "call.hpp"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <vector>

#include "runtime/cuda/tooling.hpp"
#include "runtime/kernels/run.hpp"

namespace rowjit::tools {

std::optional<Device> parse_device(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::string kind(text.substr(0, colon));
  const bool numbered = colon != std::string_view::npos;
  if (strcasecmp(kind.c_str(), "cpu") == 0 && !numbered) return Device{};
  if (strcasecmp(kind.c_str(), "cuda") != 0) return std::nullopt;
  Device device = {Device::Kind::cuda, 0};
  if (!numbered) return device;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, device.index);
  if (error != std::errc() || stop != end || device.index < 0) return std::nullopt;
  return device;
}

void run_on(Device device, const runtime::Call& call, const Storage& inputs, const Storage& outputs,
            const Exec& exec) {
  if (device.kind == Device::Kind::cpu) return runtime::run(call, exec);

  runtime::Call moved = call;
  std::map<std::string, Tensor> tensors;
  std::vector<std::shared_ptr<void>> allocations;
  for (int index = 0; index < call.size(); ++index) {
    const Tensor& tensor = *call.tensors[index];
    if (!tensor.defined()) continue;
    const std::string name(call.op->parameters[index].name);
    const std::span<std::byte> bytes = inputs.contains(name) ? inputs.at(name) : outputs.at(name);
    allocations.push_back(
        runtime::gpu_allocate(device.index, std::max<std::size_t>(bytes.size(), 1)));
    void* const memory = allocations.back().get();
    if (!bytes.empty()) runtime::gpu_upload(device.index, memory, bytes.data(), bytes.size());
    tensors[name] = Tensor(memory, tensor.dtype(), tensor.shape(), tensor.strides(), device);
    moved.tensors[index] = &tensors[name];
  }
  runtime::run(moved, exec);
  check(exec.stream);
  for (const auto& [name, bytes] : outputs) {
    if (!bytes.empty())
      runtime::gpu_download(device.index, bytes.data(), tensors.at(name).data(), bytes.size());
  }
}

}  // namespace rowjit::tools
