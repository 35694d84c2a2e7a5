#pragma once

#include <rowjit/error.hpp>
#include <string>

namespace rowjit::jit {

/// Refuses a valid Program that the compiler has no schedule for.
[[noreturn]] inline void unsupported(const std::string& what) {
  throw Error(ErrorCode::unsupported, "jit: cannot compile " + what);
}

}  // namespace rowjit::jit
