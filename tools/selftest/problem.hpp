// One call of any op on random data, and the interpreter's answer to it.
#pragma once

#include <string>

#include "operands.hpp"

namespace rowjit::tools::selftest {

struct Deviation {
  double of_tolerance = 0;  ///< The largest error over its tolerance; above 1 is wrong.
  std::string description;  ///< Of that element, if it is wrong.
};

class Problem {
 public:
  /// A backward op is given what its forward op reads and writes.
  Problem(const ir::Op& op, const Trial& trial);

  /// Runs the op, and compares its outputs, and the gaps in them, with the interpreter's.
  Deviation check(Device device, const Context& context);

 private:
  Operands operands_;
  Buffers expected_;
};

/// The op of which it is the backward, or null.
const ir::Op* forward_of(const ir::Op& op);

}  // namespace rowjit::tools::selftest
