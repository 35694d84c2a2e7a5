#pragma once

#include <dlfcn.h>

#include "tests/support/sample.hpp"

namespace rowjit::test {

inline bool is_sanitized() {
  static const bool sanitized = dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr;
  return sanitized;
}

inline bool is_short_run() { return (is_sanitized() || is_quick()) && !is_thorough(); }

/// For slow cases that take the same paths through the library. A quick run and a sanitizer get
/// only a sample of them. The usual run has them all.
inline bool short_run_skips(std::int64_t turn, std::int64_t period) {
  return is_short_run() && !in_sample(turn, period);
}

}  // namespace rowjit::test
