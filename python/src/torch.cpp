#include <algorithm>
#include <array>
#include <span>
#include <string>

#include "torch_library.hpp"

namespace rowjit::python::torch {
namespace {

/// PyTorch counts an empty axis as one of size 1.
Dims row_major_strides(const Dims& shape) {
  Dims strides = shape;
  std::int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    if (__builtin_mul_overflow(step, std::max<std::int64_t>(shape[axis], 1), &step)) step = 1;
  }
  return strides;
}

/// Also on its axes of size 1. False if it has no elements.
bool has_row_major_strides(const dlpack::Description& description) {
  std::int64_t step = 1;
  for (int axis = description.ndim - 1; axis >= 0; --axis) {
    if (description.strides[axis] != step || description.shape[axis] == 0) return false;
    step *= description.shape[axis];
  }
  return true;
}

}  // namespace

Library::Library(nb::handle imported, nb::handle sample)
    : module(imported.inc_ref()), shortcuts(Shortcuts::look_up(imported, sample)) {
  const auto keep = [](nb::handle owner, const char* name) {
    return nb::getattr(owner, name).release();
  };
  const nb::object native = module.attr("_C"), autograd = module.attr("autograd");
  tensor = keep(module, "Tensor");
  parameter = keep(module.attr("nn"), "Parameter");
  forward_ad = keep(autograd, "forward_ad");
  profiler = keep(autograd, "profiler");
  empty_like = keep(module, "empty_like");
  is_grad_enabled = keep(module, "is_grad_enabled");
  increment_version = keep(autograd.attr("graph"), "increment_version");
  dispatch_mode_count = keep(native, "_len_torch_dispatch_stack");
  python_dispatch = nb::module_::import_("torch.utils._python_dispatch").release();
  if (nb::hasattr(native, "_is_tracing")) is_jit_tracing = keep(native, "_is_tracing");
  auto* dtype = dtypes.begin();
  for (const DTypeInfo& entry : kDTypes)
    *dtype++ = keep(module, std::string(entry.long_name).c_str());
  const nb::object capsule = nb::getattr(tensor, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return;
  exchange = static_cast<const dlpack::Exchange*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (exchange->version.major != 1 || exchange->describe == nullptr) exchange = nullptr;
}

bool is_tensor(nb::handle object) {
  if (library == nullptr) {
    const nb::object module = nb::borrow(PyDict_GetItemString(PyImport_GetModuleDict(), "torch"));
    if (!module.is_valid() || !nb::hasattr(module, "Tensor") ||
        !nb::isinstance(object, module.attr("Tensor")))
      return false;
    library = new Library(module, object);
  }
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(library->tensor.ptr()));
}

void allocate(Array& array, const runtime::OutputType& type, const Array& like,
              const Argument& argument) {
  const bool same_shape = type.shape == like.tensor.shape();
  if (like.tensor.device().kind == Device::Kind::cpu && library->is_plain(like.object) &&
      (!same_shape || like.tensor.contiguous())) {
    const Dims strides = same_shape ? like.tensor.strides() : row_major_strides(type.shape);
    if (library->quick.allocate(array, type, strides, library->shortcuts)) return;
  }
  const bool same_dtype = type.dtype == like.tensor.dtype();
  PyObject* const keywords = same_dtype ? nullptr : library->dtype_keyword.ptr();
  PyObject* const dtype = library->dtypes[static_cast<int>(type.dtype)].ptr();
  if (same_shape) {
    const std::array arguments = {like.object.ptr(), dtype};
    array.object =
        owned(PyObject_Vectorcall(library->empty_like.ptr(), arguments.data(), 1, keywords));
  } else {
    const nb::object shape = owned(PyTuple_New(type.shape.size()));
    for (int axis = 0; axis < type.shape.size(); ++axis)
      PyTuple_SET_ITEM(shape.ptr(), axis, nb::int_(type.shape[axis]).release().ptr());
    const std::array arguments = {like.object.ptr(), shape.ptr(), dtype};
    array.object =
        owned(PyObject_VectorcallMethod(library->new_empty.ptr(), arguments.data(), 2, keywords));
  }
  // A mode or a subclass may have made anything.
  view(array, argument, true);
}

bool is_row_major(nb::handle tensor) {
  if (!is_tensor(tensor) || !library->is_plain(tensor) || library->exchange == nullptr ||
      (!surely_has_no_modes() && holds(library->dispatch_mode_count)))
    return false;
  dlpack::Description description;
  if (!library->describe(tensor, description)) {
    PyErr_Clear();
    return false;
  }
  return has_row_major_strides(description);
}

bool is_simple(std::span<PyObject* const> tensors) {
  if (!is_tensor(tensors[0]) || library->exchange == nullptr || !surely_has_no_modes() ||
      is_forward_mode_on())
    return false;
  const Shortcuts& shortcuts = *library->shortcuts;
  for (const nb::handle tensor : tensors) {
    if (tensor.is_none()) continue;
    if (!library->is_plain(tensor) || shortcuts.needs_gradient(tensor)) return false;
  }
  dlpack::Description data;
  return shortcuts.describe(tensors[0], data) && data.device.device_type == dlpack::kCpu &&
         has_row_major_strides(data);
}

nb::object first_rows(nb::handle tensor, std::int64_t rows) {
  const auto copy = [&] {
    return owned(PySequence_GetSlice(tensor.ptr(), 0, rows)).attr("clone")();
  };
  dlpack::Description description;
  const Shortcuts* const shortcuts = library->shortcuts_for(tensor);
  if (shortcuts == nullptr || !shortcuts->describe(tensor, description) || description.ndim == 0 ||
      !has_row_major_strides(description))
    return copy();
  if (rows >= description.shape[0]) return nb::borrow(tensor);
  const Tensor whole = dlpack::tensor_of(description, true, {});
  Dims shape = whole.shape();
  shape[0] = rows;
  nb::object alias = shortcuts->alias(tensor, shape, whole.strides());
  if (!alias.is_valid()) return copy();
  // torch.save and pickle write a whole storage, and the rest of this one holds old memory.
  shortcuts->shorten_storage(alias, rows * whole.strides()[0] * size_of(whole.dtype()));
  return alias;
}

void mark_written(nb::handle tensor) {
  const Shortcuts* const shortcuts = library->shortcuts_for(tensor);
  if (shortcuts == nullptr || !shortcuts->increment_version(tensor))
    library->increment_version(tensor);
}

nb::object enter_profile(std::string_view op) {
  if (!global(library->profiler, library->is_profiling).is(Py_True)) return {};
  const std::string name = "rowjit::" + std::string(op);
  nb::object event =
      library->module.attr("_C").attr("_profiler").attr("_RecordFunctionFast")(name.c_str());
  event.attr("__enter__")();
  return event;
}

void leave_profile(nb::handle event) { event.attr("__exit__")(nb::none(), nb::none(), nb::none()); }

void* current_stream(int device) {
  void* stream = nullptr;
  if (library->exchange == nullptr) {
    return PyLong_AsVoidPtr(
        nb::object(library->module.attr("cuda").attr("current_stream")(device).attr("cuda_stream"))
            .ptr());
  }
  if (library->exchange->current_stream(dlpack::kCuda, device, &stream) != 0)
    throw nb::python_error();
  return stream;
}

}  // namespace rowjit::python::torch
