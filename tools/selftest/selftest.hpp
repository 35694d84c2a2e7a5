// `rowjit selftest`: every op on this machine's hardware, against the interpreter.
#pragma once

#include <optional>
#include <rowjit/tensor.hpp>
#include <string>
#include <vector>

namespace rowjit::tools::selftest {

struct Options {
  std::optional<Device> device;  ///< Nothing: all.
  std::vector<std::string> ops;  ///< None: all.
  bool quick = false;
};

/// Prints a line for each op and back end. Fails if a result is wrong, or if nothing can be
/// checked.
void run(const Options& options);

}  // namespace rowjit::tools::selftest
