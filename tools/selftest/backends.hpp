// The back ends that this machine and the settings leave.
#pragma once

#include <optional>
#include <rowjit/context.hpp>
#include <rowjit/tensor.hpp>
#include <string>
#include <vector>

namespace tools::selftest {

struct Backend {
  std::string name;
  std::string hardware;  ///< Empty for the CPU.
  bool simulated = false;
  rowjit::Device device;
  rowjit::Context classes;  ///< It compiles only the kernels of size classes.
  rowjit::Context exact;    ///< It compiles only exact kernels.
};

struct Backends {
  std::vector<Backend> present;
  std::vector<std::string> left_out;  ///< Each is a name and the reason.
};

/// Those of `only`, or all.
Backends find_backends(std::optional<rowjit::Device> only);

}  // namespace tools::selftest
