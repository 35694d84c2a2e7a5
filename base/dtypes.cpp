#include "base/dtypes.hpp"

#include "base/words.hpp"

namespace rowjit {

std::string_view name_of(DType dtype) {
  return static_cast<std::size_t>(dtype) < kDTypes.size() ? info(dtype).name : "an unknown dtype";
}

std::optional<DType> parse_dtype(std::string_view text) {
  const std::string name = lower_case(text);
  if (name == "boolean") return DType::boolean;  // As C++ spells it.
  for (const DTypeInfo& entry : kDTypes) {
    if (name == entry.name || name == entry.long_name) return entry.dtype;
  }
  return std::nullopt;
}

std::string list_dtypes(bool (*test)(DType), std::string_view DTypeInfo::* name) {
  std::string text;
  for (const DTypeInfo& entry : kDTypes) {
    if (test == nullptr || test(entry.dtype)) (text += text.empty() ? "" : ", ") += entry.*name;
  }
  const std::size_t last = text.rfind(", ");
  return last == std::string::npos ? text : text.replace(last, 2, " or ");
}

}  // namespace rowjit
