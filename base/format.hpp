// fmt::format, with its body compiled once. Header-only, it costs each file that calls it seconds.
#pragma once

#include <fmt/format.h>

#include <string>

namespace rowjit {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

template <class... Arguments>
std::string formatted(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
#if FMT_VERSION >= 100000
  return format_arguments(pattern.get(), fmt::make_format_args(arguments...));
#else
  return format_arguments(pattern, fmt::make_format_args(arguments...));
#endif
}

}  // namespace rowjit
