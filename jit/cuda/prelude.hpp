// The part of a kernel's source that is not generated: files of prelude/, joined.
#pragma once

#include <string_view>

namespace rowjit::jit::cuda {

extern const std::string_view kCommonPrelude;  ///< It comes first.
extern const std::string_view kSweepPrelude, kTermsPrelude, kKeyedPrelude, kRankPrelude,
    kOrderPrelude;
extern const std::string_view kScalarPrelude;  ///< It follows kSweepPrelude.

}  // namespace rowjit::jit::cuda
