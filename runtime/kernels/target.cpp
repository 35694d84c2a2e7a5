#include "runtime/kernels/target.hpp"

#include <rowjit/error.hpp>

#include "base/format.hpp"
#include "base/words.hpp"
#include "runtime/api/settings.hpp"

namespace rowjit::runtime {

std::string Target::name() const {
  return is_gpu() ? formatted("sm_{}", arch) : std::string(name_of(isa));
}

Target parse_target(std::string_view text) {
  const std::string lower = lower_case(text);
  if (lower.starts_with("sm_")) {
    const int arch = parse_number<int>(lower.substr(3)).value_or(0);
    if (arch >= 10 && arch <= 999) return {.arch = arch};
  } else if (const std::optional<Isa> isa = parse_isa(lower); isa > Isa::portable) {
    return {.isa = *isa};
  }
  throw Error(ErrorCode::invalid_argument,
              formatted("target: expected avx2, avx512 or one such as sm_90, got '{}'", text));
}

}  // namespace rowjit::runtime
