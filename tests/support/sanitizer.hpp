#pragma once

#include <dlfcn.h>

#include "tests/support/sample.hpp"

namespace rowjit::test {

inline bool is_sanitized() {
  static const bool sanitized = dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr;
  return sanitized;
}

/// For cases that a sanitizer makes slow, and that take the same paths through the library: it gets
/// only a sample of them. The plain run has them all.
inline bool sanitizer_skips(std::int64_t turn, std::int64_t period) {
  return is_sanitized() && !in_sample(turn, period);
}

}  // namespace rowjit::test
