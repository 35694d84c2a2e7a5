#include "call.hpp"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <vector>

#include "runtime/cuda/tooling.hpp"

namespace rowjit::tools {
namespace {

using detail::DynamicCall;

template <class Use>
auto with_call(const NamedCall& named, Use use) {
  const detail::AnyOp op(named.op);
  DynamicCall call(op);
  for (const auto& [name, tensor] : named.tensors) call.set_tensor(name, tensor);
  for (const auto& [name, value] : named.integers) call.set_integer(name, value);
  for (const auto& [name, value] : named.options) call.set_number(name, value);
  for (const auto& [name, word] : named.choices) call.set_word(name, word);
  return use(call);
}

}  // namespace

detail::OutputType infer_output(const NamedCall& call, std::string_view output) {
  return with_call(call, [&](DynamicCall& own) { return own.infer_output(output); });
}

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

void run_on(Device device, const NamedCall& call, const Storage& inputs, const Storage& outputs,
            const Exec& exec) {
  const auto run = [&](DynamicCall& own) { own.run(exec); };
  if (device.kind == Device::Kind::cpu) return with_call(call, run);

  NamedCall moved = call;
  std::vector<std::shared_ptr<void>> allocations;
  for (auto& [name, tensor] : moved.tensors) {
    const std::span<std::byte> bytes = inputs.contains(name) ? inputs.at(name) : outputs.at(name);
    allocations.push_back(
        runtime::gpu_allocate(device.index, std::max<std::size_t>(bytes.size(), 1)));
    void* const memory = allocations.back().get();
    if (!bytes.empty()) runtime::gpu_upload(device.index, memory, bytes.data(), bytes.size());
    tensor = Tensor(memory, tensor.dtype(), tensor.shape(), tensor.strides(), device);
  }
  with_call(moved, run);
  check(exec.stream);
  for (const auto& [name, bytes] : outputs) {
    if (bytes.empty()) continue;
    runtime::gpu_download(device.index, bytes.data(), moved.tensors.at(name).data(), bytes.size());
  }
}

}  // namespace rowjit::tools
