// `rowjit dump`: one kernel at one stage of compilation.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowjit::tools {

struct DumpOptions {
  std::vector<std::string> descriptor;
  std::string stage;   ///< Empty: the code that the target runs or is compiled from.
  std::string target;  ///< Empty: this machine's, of the kind that has the stage.
};

/// 90 for "sm_90".
std::optional<int> parse_arch(std::string_view target);

void dump(const DumpOptions& options);

}  // namespace rowjit::tools
