#pragma once

#include <string>
#include <vector>

#include "array.hpp"

namespace rowjit::python {

/// The op as a Python function that takes these arguments by position: inputs and options, the
/// first an array, and then outputs. None leaves out an input, or an option that has no default. An
/// output is an array to write, False to leave it out, or else allocated. The result is a tuple of
/// the outputs, with None for those left out. Its type is `results`: tuple, or a named tuple.
/// `pads` is that of runtime::Call.
nb::object make_function(const ir::Op& op, const std::vector<std::string>& names,
                         nb::handle results, bool pads = true);

}  // namespace rowjit::python
