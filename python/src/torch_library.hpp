// PyTorch is reached through Python, DLPack and functions that are found at run time, so one build
// serves all versions.
#pragma once

#include <array>

#include "dlpack.hpp"
#include "torch_allocator.hpp"
#include "torch_shortcuts.hpp"

namespace rowjit::python::torch {

/// What is looked up once. None of it is ever released.
struct Library {
  Library(nb::handle imported, nb::handle sample);

  [[nodiscard]] bool is_plain(nb::handle object) const {
    return object.type().is(tensor) || object.type().is(parameter);
  }
  /// Null if there are none for this tensor.
  [[nodiscard]] const Shortcuts* shortcuts_for(nb::handle object) const {
    return is_plain(object) ? shortcuts : nullptr;
  }
  /// As `exchange`, which must be there. It raises in Python if it gives false.
  bool describe(nb::handle object, dlpack::Description& description) const {
    const Shortcuts* const direct = shortcuts_for(object);
    return (direct != nullptr && direct->describe(object, description)) ||
           exchange->describe(object.ptr(), &description) == 0;
  }

  nb::handle module, tensor, parameter, forward_ad, empty_like, is_grad_enabled, increment_version;
  nb::handle python_dispatch, dispatch_mode_count, profiler;
  nb::handle is_jit_tracing;                      ///< Null in a PyTorch without torch.jit.trace.
  std::array<nb::handle, kDTypes.size()> dtypes;  ///< By DType.
  const dlpack::Exchange* exchange = nullptr;
  QuickAllocator quick;
  const Shortcuts* shortcuts = nullptr;
  nb::handle requires_grad = interned("requires_grad"), is_inference = interned("is_inference"),
             current_level = interned("_current_level"), new_empty = interned("new_empty"),
             in_any_mode = interned("_is_in_torch_dispatch_mode"),
             untyped_storage = interned("untyped_storage"), nbytes = interned("nbytes"),
             storage_offset = interned("storage_offset"), is_neg = interned("is_neg"),
             is_profiling = interned("_is_profiler_enabled"),
             dtype_keyword = nb::make_tuple("dtype").release();
};

/// Calls a function that takes no arguments, and gives a bool or a count.
inline bool holds(nb::handle question) {
  return PyObject_IsTrue(owned(PyObject_CallNoArgs(question.ptr())).ptr()) == 1;
}

/// Set when `is_tensor` first meets a tensor.
inline const Library* library = nullptr;

/// A variable of a module, more quickly than as an attribute.
inline nb::object global(nb::handle module, nb::handle name) {
  PyObject* const value = PyDict_GetItemWithError(PyModule_GetDict(module.ptr()), name.ptr());
  return value != nullptr ? nb::borrow(value) : nb::getattr(module, name);
}

/// Pre-dispatch and C++ modes are not on this thread's stack, but set this flag, in any thread.
inline bool is_mode_flag_set() {
  return global(library->python_dispatch, library->in_any_mode).is(Py_True);
}

/// False also where that cannot be told quickly.
inline bool surely_has_no_modes() {
  return library->shortcuts != nullptr && library->shortcuts->has_no_modes() && !is_mode_flag_set();
}

inline bool is_forward_mode_on() {
  return nb::cast<int>(global(library->forward_ad, library->current_level)) >= 0;
}

}  // namespace rowjit::python::torch
