// Python's arrays as Tensors, and new arrays of the same kinds.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <rowjit/tensor.hpp>
#include <span>
#include <string>
#include <string_view>

#include "base/dtypes.hpp"
#include "base/format.hpp"
#include "runtime/call/by_name.hpp"

namespace rowjit::python {

namespace nb = nanobind;

/// What an error is blamed on.
struct Argument {
  std::string_view op, name;
  bool (*may_have)(DType) = nullptr;  ///< For messages. Null for an option that comes in an array.

  [[noreturn]] void refuse(const std::string& fault,
                           ErrorCode code = ErrorCode::invalid_argument) const {
    throw Error(code, std::string(op) + ": " + std::string(name) + ": " + fault);
  }
  [[noreturn]] void refuse_dtype(const std::string& given) const {
    refuse(formatted("expected {}, got {}",
                     may_have == is_integer ? "an integer dtype"
                     : may_have != nullptr  ? list_dtypes(may_have, &DTypeInfo::long_name)
                                            : "a float or an integer",
                     given));
  }
  void check_rank(int rank) const {
    if (rank > kMaxRank) refuse("expected a rank of at most 8, got " + std::to_string(rank));
  }
};

enum class Kind : std::uint8_t { numpy, torch, dlpack };

struct Array {
  Kind kind = Kind::numpy;
  Tensor tensor;
  nb::object object;
  nb::object lease;  ///< What must live for as long as `tensor` is used, if `object` is not enough.
};

/// Throws what Python has raised if `result` is null.
inline nb::object owned(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// It is never released.
inline nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

/// A function that takes its arguments by position, with no tuple made for them.
inline PyMethodDef fast_method(const char* name,
                               PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)),
          METH_FASTCALL, nullptr};
}

inline Tensor make_tensor(void* data, bool writable, DType dtype, const Dims& shape,
                          const Dims& strides, Device device = {}) {
  return writable ? Tensor(data, dtype, shape, strides, device)
                  : Tensor(static_cast<const void*>(data), dtype, shape, strides, device);
}

/// For a new array of this shape. If that is the data's, its axes lie in the same order.
/// Empty for row-major.
Dims strides_for(const Dims& shape, const Tensor& data);

/// Cuts new results, or None, to the number of rows that `count` holds, and gives a tuple of them.
/// It gives None unless `count` is NumPy's, or a simple tensor.
nb::object cut_to_count(nb::handle count, std::span<PyObject* const> results);

// In each of these, `view` fills `array.tensor` from `array.object`, and `allocate` fills both.

namespace numpy {
void initialize();
bool is_array(nb::handle object);
bool is_scalar(nb::handle object);
void view(Array& array, const Argument& argument);
void allocate(Array& array, const runtime::OutputType& type, const Tensor& data,
              const Argument& argument);
}  // namespace numpy

namespace dlpack {
/// The stream that the array's library would use, or None if it is not on a GPU.
nb::object stream_of(nb::handle object);
void view(Array& array, const Argument& argument, nb::handle stream);
/// Whether its library reuses its memory only in the order of `stream_of`.
bool is_stream_ordered(nb::handle object);
/// Memory on the GPU of `like`, from its library. False if we know no allocator of that library.
bool allocate_bytes(Array& array, std::size_t bytes, nb::handle like, const Argument& argument,
                    nb::handle stream);
void allocate(Array& array, const runtime::OutputType& type, const Array& like,
              const Argument& argument, nb::handle stream);
/// Hands what `allocate` made, once it is written, to the library of `like`.
nb::object hand_over(nb::handle made, nb::handle like);
}  // namespace dlpack

namespace torch {
bool is_tensor(nb::handle object);
/// Refuses a call that a trace would miss.
void check_modes(const Argument& argument);
/// Refuses a tensor whose gradient or tangent would be lost.
void check_autograd(nb::handle tensor, const Argument& argument);
/// Unless it is `written`, `array.object` may become a copy.
void view(Array& array, const Argument& argument, bool written);
void allocate(Array& array, const runtime::OutputType& type, const Array& like,
              const Argument& argument);
/// Whether a plain tensor has elements, and row-major strides even on its axes of size 1. It is
/// false where that cannot be told quickly.
bool is_row_major(nb::handle tensor);
/// Whether the first is such a tensor on the CPU, each other is a plain tensor or None, and neither
/// autograd nor any mode would see a call on them. It too is false where that cannot be told
/// quickly.
bool is_simple(std::span<PyObject* const> tensors);
/// Does both steps of pages.hpp. It passes over what is not plain memory, such as a fake tensor.
void prepare_pages(nb::handle fresh);
/// As `tensor[:rows]`, for a new result that nothing else refers to. Its storage also ends there.
nb::object first_rows(nb::handle tensor, std::int64_t rows);
/// Tells autograd.
void mark_written(nb::handle tensor);
void* current_stream(int device);

/// Starts an event of torch.profiler, and gives it. Null while no profiler runs.
nb::object enter_profile(std::string_view op);
void leave_profile(nb::handle event);
}  // namespace torch

}  // namespace rowjit::python
