#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace rowjit::tools {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `action`, and puts `subject` in front of the message if it fails.
template <class Action>
auto about(std::string_view subject, const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    fail("{}: too large for this machine's memory", subject);
  } catch (const std::runtime_error& error) {
    fail("{}: {}", subject, error.what());
  }
}

}  // namespace rowjit::tools
