// `rowjit warm` and `rowjit cache`.
#pragma once

#include <rowjit/warm.hpp>
#include <string>

namespace rowjit::tools {

void warm(WarmArgs args);

struct CacheOptions {
  std::string action;
  std::string dir;  ///< Empty: that of the settings.
  bool other_builds = false;
};

void look_after_store(const CacheOptions& options);

}  // namespace rowjit::tools
