// PyTorch is reached through Python, DLPack and its stable C ABI, so one build serves all versions.
#include <array>

#include "dlpack.hpp"
#include "torch_allocator.hpp"

namespace rowjit::python::torch {
namespace {

nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

/// What is looked up once. None of it is ever released.
struct Library {
  nb::handle tensor, parameter, empty_like, is_grad_enabled, increment_version;
  std::array<nb::handle, 7> dtypes;  ///< By DType.
  const dlpack::Exchange* exchange = nullptr;
  QuickAllocator quick;
  nb::handle requires_grad = interned("requires_grad"), is_neg = interned("is_neg"),
             new_empty = interned("new_empty"), dtype_keyword = nb::make_tuple("dtype").release();

  explicit Library(nb::handle module) {
    const auto keep = [](nb::handle owner, const char* name) {
      return nb::getattr(owner, name).release();
    };
    tensor = keep(module, "Tensor");
    parameter = keep(module.attr("nn"), "Parameter");
    empty_like = keep(module, "empty_like");
    is_grad_enabled = keep(module, "is_grad_enabled");
    increment_version = keep(module.attr("autograd").attr("graph"), "increment_version");
    auto* dtype = dtypes.begin();
    for (const char* name : kDtypeNames) *dtype++ = keep(module, name);
    const nb::object capsule = nb::getattr(tensor, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return;
    exchange = static_cast<const dlpack::Exchange*>(
        PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (exchange->version.major != 1 || exchange->describe == nullptr) exchange = nullptr;
  }
};

const Library* library = nullptr;

nb::object imported_torch() {
  return nb::borrow(PyDict_GetItemString(PyImport_GetModuleDict(), "torch"));
}

bool is_plain(nb::handle tensor) {
  return tensor.type().is(library->tensor) || tensor.type().is(library->parameter);
}

void describe(Array& array, const Argument& argument) {
  try {
    if (library->exchange != nullptr) {
      dlpack::Description description;
      if (library->exchange->describe(array.object.ptr(), &description) != 0)
        throw nb::python_error();
      array.tensor = dlpack::tensor_of(description, true, argument);
    } else {
      array.lease = imported_torch().attr("utils").attr("dlpack").attr("to_dlpack")(array.object);
      array.tensor = dlpack::tensor_in(array.lease, argument);
    }
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string cause = nb::str(error.value()).c_str();
    argument.refuse(
        "expected a dense tensor on the CPU or a CUDA device: " + cause.substr(0, cause.find('\n')),
        ErrorCode::unsupported);
  }
}

}  // namespace

bool is_tensor(nb::handle object) {
  if (library == nullptr) {
    const nb::object module = imported_torch();
    if (!module.is_valid() || !nb::hasattr(module, "Tensor") ||
        !nb::isinstance(object, module.attr("Tensor")))
      return false;
    library = new Library(module);
  }
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(library->tensor.ptr()));
}

void view(Array& array, const Argument& argument) {
  const nb::handle tensor = array.object, type = tensor.type();
  if (!is_plain(tensor) &&
      !type.attr("__torch_dispatch__").is(library->tensor.attr("__torch_dispatch__"))) {
    argument.refuse(std::string("expected a tensor that holds its own elements, got a ") +
                        nb::type_name(type).c_str(),
                    ErrorCode::unsupported);
  }
  if (nb::getattr(tensor, library->requires_grad).is(Py_True) &&
      library->is_grad_enabled().is(Py_True)) {
    argument.refuse(
        "expected a tensor that needs no gradient, got one that does; use rowjit.torch, or "
        "detach() it");
  }
  if (owned(PyObject_CallMethodNoArgs(tensor.ptr(), library->is_neg.ptr())).is(Py_True))
    argument.refuse("expected stored elements, got a negated view; call resolve_neg() on it");
  describe(array, argument);
}

void allocate(Array& array, const detail::OutputType& type, const Array& like,
              const Argument& argument) {
  const bool same_shape = type.shape == like.tensor.shape();
  if (like.tensor.device().kind == Device::Kind::cpu && is_plain(like.object) &&
      (!same_shape || like.tensor.contiguous())) {
    const Dims strides =
        same_shape ? like.tensor.strides() : Tensor(nullptr, type.dtype, type.shape).strides();
    if (library->quick.allocate(array, type, strides)) return;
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
  // Under a mode such as FakeTensorMode, it may be anything.
  view(array, argument);
}

void mark_written(nb::handle tensor) { library->increment_version(tensor); }

void* current_stream(int device) {
  void* stream = nullptr;
  if (library->exchange == nullptr) {
    return PyLong_AsVoidPtr(
        nb::object(imported_torch().attr("cuda").attr("current_stream")(device).attr("cuda_stream"))
            .ptr());
  }
  if (library->exchange->current_stream(dlpack::kCuda, device, &stream) != 0)
    throw nb::python_error();
  return stream;
}

}  // namespace rowjit::python::torch
