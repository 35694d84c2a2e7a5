// What the library has: its version and its back ends.
#pragma once

#include <rowjit/context.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rowjit::runtime {

std::string_view version();

/// Labelled lines: the CPU's features, the back end and why it was chosen, and each setting.
std::vector<std::pair<std::string, std::string>> describe(const Context& context);

}  // namespace rowjit::runtime
