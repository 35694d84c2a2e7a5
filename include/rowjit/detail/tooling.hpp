// What the `rowjit` command needs from the library. Like all of rowjit::detail this is not part of
// the API, and may change in any release.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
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

std::vector<OpSummary> list_ops();
/// `name` may be `@PATH`, a user's op in a file. So may that of a call or a descriptor.
OpSummary summarize_op(std::string_view name);

/// The arguments of a DynamicCall, as a value.
struct NamedCall {
  std::string op;
  std::map<std::string, Tensor> tensors;
  std::map<std::string, double> options;
  std::map<std::string, std::int64_t> integers = {};
  std::map<std::string, std::string> choices = {};
};

/// Checks the inputs and options of `call`, and gives the usual type of the output so named.
OutputType infer_output(const NamedCall& call, std::string_view output);

void run(const NamedCall& call, const Exec& exec = {});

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
