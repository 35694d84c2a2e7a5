#pragma once

#include <string>

#include "base/format.hpp"

namespace rowjit::runtime::cuda {

/// "12.4" for 12040.
inline std::string version_text(int version) {
  return formatted("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace rowjit::runtime::cuda
