#include "runtime/api/c/tensor.hpp"

#include <algorithm>
#include <cstring>

#include "base/dtypes.hpp"
#include "base/format.hpp"
#include "runtime/call/call.hpp"

namespace rowjit::runtime::c_api {
namespace {

static_assert(ROWJIT_MAX_RANK == kMaxRank);

static_assert(find_dtype(ROWJIT_INT, 32) == DType::i32 && find_dtype(ROWJIT_UINT, 8) == DType::u8 &&
              find_dtype(ROWJIT_FLOAT, 32) == DType::f32 &&
              find_dtype(ROWJIT_BFLOAT, 16) == DType::bf16 &&
              find_dtype(ROWJIT_BOOL, 8) == DType::boolean);

DType import_dtype(const ir::Op& op, std::string_view name, rowjit_dtype given) {
  const std::optional<DType> dtype = find_dtype(given.code, given.bits);
  if (dtype && given.lanes == 1) return *dtype;
  refuse(op, name,
         formatted("expected {}, in one lane, got the dtype {{code {}, bits {}, lanes {}}}",
                   list_dtypes(), given.code, given.bits, given.lanes));
}

Device import_device(const ir::Op& op, std::string_view name, rowjit_device given) {
  if (given.device_type == ROWJIT_CPU || given.device_type == ROWJIT_CUDA_HOST) return {};
  if (given.device_type == ROWJIT_CUDA || given.device_type == ROWJIT_CUDA_MANAGED)
    return {Device::Kind::cuda, given.device_id};
  refuse(op, name,
         formatted("expected a device of the CPU or of CUDA, got the device type {}",
                   given.device_type));
}

}  // namespace

Tensor import_tensor(const ir::Op& op, std::string_view name, const rowjit_tensor* given) {
  rowjit_tensor tensor;
  std::memcpy(&tensor, given, sizeof tensor);  // It may be a DLTensor.
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank)
    refuse(op, name, formatted("expected a rank from 0 to {}, got {}", kMaxRank, tensor.ndim));
  if (tensor.ndim > 0 && tensor.shape == nullptr)
    refuse(op, name, formatted("expected a shape of rank {}, got null", tensor.ndim));

  auto address = reinterpret_cast<std::intptr_t>(tensor.data);
  if (address != 0 && __builtin_add_overflow(address, tensor.byte_offset, &address)) {
    refuse(
        op, name,
        formatted("expected a byte_offset within the address space, got {}", tensor.byte_offset));
  }
  return {reinterpret_cast<void*>(address), import_dtype(op, name, tensor.dtype),
          std::span(tensor.shape, tensor.ndim),
          std::span(tensor.strides, tensor.strides == nullptr ? 0 : tensor.ndim),
          import_device(op, name, tensor.device)};
}

rowjit_tensor export_tensor(DType dtype, const Dims& dims, Device device, std::int64_t* shape) {
  std::ranges::copy(dims, shape);
  return {.data = nullptr,
          .device = {device.kind == Device::Kind::cpu ? ROWJIT_CPU : ROWJIT_CUDA, device.index},
          .ndim = dims.size(),
          .dtype = {static_cast<std::uint8_t>(info(dtype).code),
                    static_cast<std::uint8_t>(8 * size_of(dtype)), 1},
          .shape = shape,
          .strides = nullptr,
          .byte_offset = 0};
}

}  // namespace rowjit::runtime::c_api
