#pragma once

#include <span>
#include <string>
#include <string_view>

namespace rowjit::runtime {

/// "a, b, c"
std::string listed(std::span<const std::string_view> names);
/// "; did you mean 'softmax'?", or nothing if no name is near.
std::string suggestion(std::string_view word, std::span<const std::string_view> names);

}  // namespace rowjit::runtime
