// The part of a kernel's source that is not generated: files of prelude/, joined.
#pragma once

#include <string_view>

namespace rowjit::jit::cuda {

extern const std::string_view kPrelude, kKeyedPrelude, kSelectPrelude;
extern const std::string_view kScalarPrelude;  ///< It follows kPrelude.

}  // namespace rowjit::jit::cuda
