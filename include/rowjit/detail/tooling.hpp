// What the `rowjit` command needs from the library. Like all of rowjit::detail this is not part of
// the API, and may change in any release.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <rowjit/context.hpp>
#include <rowjit/detail/dynamic_call.hpp>
#include <rowjit/tensor.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rowjit::detail {

std::string_view version();
std::string_view name_of(DType dtype);
std::string_view name_of(Isa isa);
/// These ignore case. A dtype may also be spelled `float32`, `bfloat16` and so on.
std::optional<DType> parse_dtype(std::string_view text);
std::optional<Isa> parse_isa(std::string_view text);

/// One element, in memory of any alignment. A store rounds to the nearest.
double load_element(DType dtype, const std::byte* from);
void store_element(DType dtype, std::byte* to, double value);

std::vector<OpSummary> list_ops();

/// The default number of threads.
int usable_cpus();
/// Replaces a leading `~` or `~USER` with that home folder.
std::string expand_home(std::string_view path);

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
