#pragma once

#include <array>
#include <exception>
#include <new>
#include <rowjit/error.hpp>

#include "array.hpp"

namespace rowjit::python {

/// Sets Python's error to a `rowjit.Error`, or to whatever keeps one from being made.
inline void raise_in_python(const Error& error) {
  constexpr std::array kCodes = {
      "invalid_argument", "invalid_setting", "invalid_program", "unsupported",    "out_of_memory",
      "device_error",     "invalid_data",    "io_error",        "missing_kernel", "wrong_kernel"};
  try {
    // A message may quote a file that is not UTF-8.
    const std::string text = error.what();
    const nb::object message =
        owned(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    const nb::object type = nb::module_::import_("rowjit._error").attr("Error");
    PyErr_SetObject(type.ptr(), type(message, kCodes.at(static_cast<int>(error.code()) - 1)).ptr());
  } catch (nb::python_error& other) {
    other.restore();
  }
}

/// For a function that Python calls without nanobind: gives what `body` does, or raises its error.
template <class Body>
PyObject* guarded(Body body) {
  try {
    return body().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    raise_in_python(error);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace rowjit::python
