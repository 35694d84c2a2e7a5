// What the `rowjit` command needs from the library. Like all of rowjit::detail this is not part of
// the API, and may change in any release.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <rowjit/context.hpp>
#include <rowjit/tensor.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/call/by_name.hpp"

namespace rowjit::detail {

std::string_view version();

std::vector<OpSummary> list_ops();

/// Labelled lines: the CPU's features, the back end and why it was chosen, and each setting.
std::vector<std::pair<std::string, std::string>> describe(const Context& context);

}  // namespace rowjit::detail
