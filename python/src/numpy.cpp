#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

#include "array.hpp"

namespace rowjit::python::numpy {
namespace {

/// NumPy has no bfloat16 of its own. This is the one last seen, such as that of ml_dtypes.
PyArray_Descr* bfloat16 = nullptr;

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

constexpr int number_of(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return NPY_FLOAT;
    case DType::f16:
      return NPY_HALF;
    case DType::f64:
      return NPY_DOUBLE;
    case DType::i32:
      return NPY_INT32;
    case DType::i64:
      return NPY_INT64;
    case DType::i8:
      return NPY_INT8;
    case DType::u8:
      return NPY_UINT8;
    case DType::i16:
      return NPY_INT16;
    case DType::u16:
      return NPY_UINT16;
    case DType::u32:
      return NPY_UINT32;
    case DType::u64:
      return NPY_UINT64;
    case DType::boolean:
      return NPY_BOOL;
    case DType::bf16:
      break;
  }
  return NPY_NOTYPE;
}

DType element_type(PyArrayObject* array, const Argument& argument) {
  PyArray_Descr* const type = PyArray_DESCR(array);
  const nb::handle dtype = reinterpret_cast<PyObject*>(type);
  if (PyArray_ISBYTESWAPPED(array)) {
    argument.refuse(std::string("expected this machine's byte order, got dtype ") +
                    nb::str(dtype).c_str());
  }
  for (const DTypeInfo& entry : kDTypes) {
    if (type->type_num == number_of(entry.dtype)) return entry.dtype;
  }
  // NumPy has two numbers for some integers, as C has `long` and `long long`.
  if (PyArray_ISINTEGER(array)) {
    const DTypeCode code = PyArray_ISSIGNED(array) ? DTypeCode::kInt : DTypeCode::kUnsigned;
    if (const auto same = find_dtype(static_cast<int>(code), 8 * PyArray_ITEMSIZE(array)))
      return *same;
  }
  if (type != bfloat16) {
    const std::string name = nb::str(dtype).c_str();
    if (name != "bfloat16") argument.refuse_dtype(name);
    dtype.inc_ref();
    Py_XDECREF(std::exchange(bfloat16, type));
  }
  return DType::bf16;
}

PyArray_Descr* new_descr(DType dtype, const Argument& argument) {
  if (dtype != DType::bf16) return PyArray_DescrFromType(number_of(dtype));
  if (bfloat16 == nullptr && PyArray_DescrConverter(nb::str("bfloat16").ptr(), &bfloat16) == 0) {
    PyErr_Clear();
    argument.refuse("NumPy has no bfloat16 for this result; import ml_dtypes, or give out=");
  }
  Py_INCREF(bfloat16);
  return bfloat16;
}

}  // namespace

void initialize() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

bool is_array(nb::handle object) { return PyArray_Check(object.ptr()); }
bool is_scalar(nb::handle object) { return PyArray_IsScalar(object.ptr(), Generic); }

void view(Array& array, const Argument& argument) {
  if (!PyArray_CheckExact(array.object.ptr())) {
    if (nb::hasattr(array.object, "_mask"))
      argument.refuse("expected a plain array, got a masked one, whose mask would be ignored");
    if (!is_array(array.object))
      array.object = owned(PyArray_FromScalar(array.object.ptr(), nullptr));
  }
  PyArrayObject* const source = as_array(array.object);
  const DType dtype = element_type(source, argument);
  const std::int64_t size = size_of(dtype);
  argument.check_rank(PyArray_NDIM(source));
  Dims shape, strides;
  for (int axis = 0; axis < PyArray_NDIM(source); ++axis) {
    shape.push_back(PyArray_DIM(source, axis));
    if (PyArray_IS_C_CONTIGUOUS(source)) continue;
    const std::int64_t bytes = PyArray_STRIDE(source, axis);
    if (bytes % size != 0 && shape[axis] > 1) {
      argument.refuse("expected strides of whole elements, got one of " + std::to_string(bytes) +
                      " bytes for elements of " + std::to_string(size));
    }
    strides.push_back(bytes / size);
  }
  array.tensor =
      make_tensor(PyArray_DATA(source), PyArray_ISWRITEABLE(source), dtype, shape, strides);
}

void allocate(Array& array, const runtime::OutputType& type, const Tensor& data,
              const Argument& argument) {
  const Dims strides = strides_for(type.shape, data);
  std::array<npy_intp, kMaxRank> extents = {}, bytes = {};
  std::ranges::copy(type.shape, extents.begin());
  for (int axis = 0; axis < strides.size(); ++axis)
    bytes[axis] = strides[axis] * size_of(type.dtype);
  array.object = owned(PyArray_NewFromDescr(
      &PyArray_Type, new_descr(type.dtype, argument), type.shape.size(), extents.data(),
      strides.size() == 0 ? nullptr : bytes.data(), nullptr, 0, nullptr));
  array.tensor = Tensor(PyArray_DATA(as_array(array.object)), type.dtype, type.shape, strides);
}

}  // namespace rowjit::python::numpy
