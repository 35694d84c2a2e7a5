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

/// One kernel at each stage of compilation.
struct Listing {
  struct Function {
    std::string name;
    std::vector<std::uint8_t> bytes;  ///< Constants, then code.
    std::size_t entry = 0;            ///< Where the code starts.
  };
  std::string ir;
  std::string plan;                 ///< Empty for Isa::portable.
  std::vector<Function> functions;  ///< Likewise.
};

/// Compiles for any target, whether or not this machine can run it.
Listing compile_listing(std::string_view descriptor, Isa target);

/// Labelled lines: the CPU's features, the back end and why it was chosen, and each setting.
std::vector<std::pair<std::string, std::string>> describe(const Context& context);

}  // namespace rowjit::detail
