#pragma once

#include <dlfcn.h>

namespace rowjit::python::torch {

/// Looks in PyTorch's library for Python, which must be loaded, and in those that it depends on.
template <class Function>
bool find(Function*& function, const char* name) {
  void* const library = dlopen("libtorch_python.so", RTLD_LAZY | RTLD_NOLOAD);
  function = library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace rowjit::python::torch
