#pragma once

#include <nanobind/nanobind.h>

namespace rowjit::python {

/// Adds <rowjit/ir.hpp> to the module, for rowjit/ir.py to dress.
void bind_formulas(nanobind::module_& module);

}  // namespace rowjit::python
