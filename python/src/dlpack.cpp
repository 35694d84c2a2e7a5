#include "dlpack.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include "runtime/cuda/tooling.hpp"

namespace rowjit::python::dlpack {
namespace {

nb::dlpack::dtype code_of(DType dtype) {
  return {static_cast<std::uint8_t>(info(dtype).code),
          static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

std::string name_of(nb::dlpack::dtype dtype) {
  constexpr std::array kKinds = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  return (dtype.code < kKinds.size() ? kKinds[dtype.code] : "float") + std::to_string(dtype.bits) +
         (dtype.lanes == 1 ? "" : "x" + std::to_string(dtype.lanes));
}

nb::object protocol(const char* name) { return nb::module_::import_("rowjit._dlpack").attr(name); }

std::shared_ptr<void> own_memory(Device device, std::size_t bytes) {
  if (device.kind == Device::Kind::cuda) return runtime::gpu_allocate(device.index, bytes);
  // Some libraries copy what is less aligned.
  static constexpr std::align_val_t kAlignment{256};
  return {operator new(bytes, kAlignment), [](void* data) { operator delete(data, kAlignment); }};
}

/// Its address, and what keeps it.
std::pair<void*, nb::object> new_memory(std::size_t bytes, const Array& like,
                                        const Argument& argument, nb::handle stream) {
  const Device device = like.tensor.device();
  Array block;
  if (device.kind == Device::Kind::cuda &&
      allocate_bytes(block, bytes, like.object, argument, stream))
    return {block.tensor.data(), block.lease};
  using Memory = std::shared_ptr<void>;
  auto memory = std::make_unique<Memory>(own_memory(device, bytes));
  void* const start = memory->get();
  return {start, nb::capsule(memory.release(),
                             [](void* held) noexcept { delete static_cast<Memory*>(held); })};
}

}  // namespace

Tensor tensor_of(const Description& description, bool writable, const Argument& argument) {
  const auto [type, index] = description.device;
  const bool on_gpu = type == kCuda || type == kManaged;
  if (!on_gpu && type != kCpu && type != kPinned) {
    argument.refuse("expected an array on the CPU or a CUDA device, got DLPack's device type " +
                        std::to_string(type),
                    ErrorCode::unsupported);
  }
  const std::optional<DType> dtype = find_dtype(description.dtype.code, description.dtype.bits);
  if (!dtype || description.dtype.lanes != 1) argument.refuse_dtype(name_of(description.dtype));
  argument.check_rank(description.ndim);
  const auto dims = [&](const std::int64_t* values) {
    return Dims(std::span(values, values == nullptr ? 0 : description.ndim));
  };
  return make_tensor(static_cast<std::byte*>(description.data) + description.byte_offset, writable,
                     *dtype, dims(description.shape), dims(description.strides),
                     on_gpu ? Device{Device::Kind::cuda, index} : Device{});
}

Tensor tensor_in(nb::handle capsule, const Argument& argument) {
  const auto held = [&](const char* name) {
    return PyCapsule_IsValid(capsule.ptr(), name) != 0 ? PyCapsule_GetPointer(capsule.ptr(), name)
                                                       : nullptr;
  };
  if (const void* const old = held("dltensor"))
    return tensor_of(*static_cast<const Description*>(old), true, argument);
  const auto* const versioned = static_cast<const Versioned*>(held("dltensor_versioned"));
  if (versioned == nullptr || versioned->version.major != 1)
    argument.refuse("expected __dlpack__ to give a capsule of DLPack 0 or 1, got something else");
  return tensor_of(versioned->description,
                   (versioned->flags & (Versioned::kReadOnly | Versioned::kCopied)) == 0, argument);
}

nb::object stream_of(nb::handle object) { return protocol("stream_of")(object); }

void view(Array& array, const Argument& argument, nb::handle stream) {
  try {
    array.lease = protocol("export")(array.object, stream);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    argument.refuse(std::string("its __dlpack__ failed: ") + nb::str(error.value()).c_str());
  }
  array.tensor = tensor_in(array.lease, argument);
}

bool is_stream_ordered(nb::handle object) { return protocol("is_cupy")(object).is(Py_True); }

bool allocate_bytes(Array& array, std::size_t bytes, nb::handle like, const Argument& argument,
                    nb::handle stream) {
  array.object = protocol("new_bytes")(like, bytes);
  if (array.object.is_none()) return false;
  view(array, argument, stream);
  return true;
}

void allocate(Array& array, const runtime::OutputType& type, const Array& like,
              const Argument& argument, nb::handle stream) {
  // Row-major, as some libraries take nothing else.
  std::array<std::size_t, kMaxRank> shape = {};
  std::ranges::copy(type.shape, shape.begin());
  std::size_t bytes = size_of(type.dtype);
  for (const std::int64_t extent : type.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) throw std::bad_alloc();
  }
  const Device device = like.tensor.device();
  const auto [start, owner] = new_memory(std::max<std::size_t>(bytes, 1), like, argument, stream);
  array.tensor = Tensor(start, type.dtype, type.shape, {}, device);
  array.object =
      nb::ndarray<nb::array_api>(array.tensor.data(), type.shape.size(), shape.data(), owner,
                                 nullptr, code_of(type.dtype),
                                 device.kind == Device::Kind::cuda ? kCuda : kCpu, device.index)
          .cast();
}

nb::object hand_over(nb::handle made, nb::handle like) { return protocol("hand_over")(made, like); }

}  // namespace rowjit::python::dlpack
