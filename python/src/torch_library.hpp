// PyTorch is reached through Python, DLPack and its stable C ABI, so one build serves all versions.
#pragma once

#include <array>

#include "dlpack.hpp"
#include "torch_allocator.hpp"
#include "torch_storage.hpp"

namespace rowjit::python::torch {

/// What is looked up once. None of it is ever released.
struct Library {
  explicit Library(nb::handle imported);

  [[nodiscard]] bool is_plain(nb::handle object) const {
    return object.type().is(tensor) || object.type().is(parameter);
  }

  nb::handle module, tensor, parameter, forward_ad, empty_like, is_grad_enabled, increment_version;
  nb::handle python_dispatch, dispatch_mode_count;
  nb::handle is_jit_tracing;                      ///< Null in a PyTorch without torch.jit.trace.
  std::array<nb::handle, kDTypes.size()> dtypes;  ///< By DType.
  const dlpack::Exchange* exchange = nullptr;
  QuickAllocator quick;
  StorageReader storage;
  nb::handle requires_grad = interned("requires_grad"), is_inference = interned("is_inference"),
             current_level = interned("_current_level"), new_empty = interned("new_empty"),
             in_any_mode = interned("_is_in_torch_dispatch_mode"),
             dtype_keyword = nb::make_tuple("dtype").release();
};

/// Calls a function that takes no arguments, and gives a bool or a count.
inline bool holds(nb::handle question) {
  return PyObject_IsTrue(owned(PyObject_CallNoArgs(question.ptr())).ptr()) == 1;
}

/// Set when `is_tensor` first meets a tensor.
inline const Library* library = nullptr;

}  // namespace rowjit::python::torch
