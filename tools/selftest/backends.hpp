// The back ends that this machine and the settings leave.
#pragma once

#include <optional>
#include <rowjit/context.hpp>
#include <rowjit/tensor.hpp>
#include <string>
#include <vector>

namespace rowjit::tools::selftest {

struct Backend {
  std::string name;
  std::string hardware;  ///< Empty for the CPU.
  bool simulated = false;
  Device device;
  Context classes;  ///< It compiles only the kernels of size classes.
  Context exact;    ///< It compiles only exact kernels.
};

struct Backends {
  std::vector<Backend> present;
  std::vector<std::string> left_out;  ///< Each is a name and the reason.
};

/// Those of `only`, or all.
Backends find_backends(std::optional<Device> only);

}  // namespace rowjit::tools::selftest
