#pragma once

#include <string>
#include <vector>

#include "array.hpp"

namespace rowjit::python {

/// An op that takes its arguments by position: inputs and options, the first an array, and then
/// outputs. None leaves an input or an option out. An output is an array to write, False to leave
/// it out, or else allocated. The result is a tuple of the outputs, with None for those left out.
class Function {
 public:
  Function(detail::AnyOp op, const std::vector<std::string>& names);

  nb::object operator()(const nb::args& arguments) const;

 private:
  struct Slot {
    std::string name;
    bool takes_array = false;
    bool takes_option = false;
    bool written = false;
    bool output = false;
  };
  class Call;

  detail::AnyOp op_;
  std::string_view name_;
  std::vector<Slot> slots_;
  int first_output_ = 0;
  std::string_view data_;  ///< The operand that sets the shape of a call.
};

}  // namespace rowjit::python
