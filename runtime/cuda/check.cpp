#include "runtime/cuda/check.hpp"

#include "base/format.hpp"

namespace rowjit::runtime::cuda {
namespace {

void check_address(const Scope& scope, const Call& call, std::string_view name,
                   const void* address) {
  std::array attributes = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                           CU_POINTER_ATTRIBUTE_IS_MANAGED};
  unsigned type = 0, managed = 0;  // They stay 0 for memory that the driver does not know.
  int owner = 0;
  std::array<void*, 3> values = {&type, &owner, &managed};
  driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(),
                                  reinterpret_cast<CUdeviceptr>(address));
  const int index = call.data().device().index;
  if (type == 0 && !scope.properties().reads_host_memory) {
    refuse(*call.op, name, formatted("expected memory on cuda:{}, got host memory", index));
  }
  if (type == CU_MEMORYTYPE_DEVICE && managed == 0 && owner != index) {
    refuse(*call.op, name,
           formatted("expected memory on cuda:{}, got memory on cuda:{}", index, owner));
  }
}

}  // namespace

void check_for_gpu(const Config& config, const Call& call, const Checked& checked) {
  const ir::Op& op = *call.op;
  if (config.jit == Jit::off) {
    refuse(
        op, op.parameters[op.data].name,
        "expected a tensor on the cpu, as ROWJIT_JIT is off and the interpreter runs only there, "
        "got one on a GPU",
        ErrorCode::unsupported);
  }
  for (int index = 0; index < call.size(); ++index) {
    const Tensor& tensor = *call.tensors[index];
    if (!tensor.defined()) continue;
    if (tensor.dtype() == DType::f64 && !op.parameters[index].holds_settings()) {
      refuse(op, op.parameters[index].name, "expected dtype f32, f16 or bf16 on a GPU, got f64",
             ErrorCode::unsupported);
    }
    if (checked.spans[index].low % size_of(tensor.dtype()) != 0) {
      refuse(op, op.parameters[index].name,
             formatted("expected an address aligned to its {}-byte elements on a GPU, got {}",
                       size_of(tensor.dtype()), tensor.data()));
    }
  }
}

void check_memory(const Scope& scope, const Call& call, const Checked& checked,
                  std::span<std::byte> workspace) {
  // What a graph allocates has no memory behind it yet.
  if (scope.capturing()) return;
  for (int index = 0; index < call.size(); ++index) {
    if (checked.spans[index].high == 0) continue;
    check_address(scope, call, call.op->parameters[index].name, call.tensors[index]->data());
  }
  check_workspace_memory(scope, call, workspace);
}

void check_workspace_memory(const Scope& scope, const Call& call, std::span<std::byte> workspace) {
  if (scope.capturing() || workspace.empty()) return;
  check_address(scope, call, "workspace", workspace.data());
}

}  // namespace rowjit::runtime::cuda
