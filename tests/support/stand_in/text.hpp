#pragma once

#include <cstdint>
#include <sstream>
#include <string>

namespace rowjit::stand_in {

struct Hex {
  std::uint64_t value;
  friend std::ostream& operator<<(std::ostream& stream, Hex hex) {
    return stream << "0x" << std::hex << hex.value << std::dec;
  }
};

/// For diagnostics. Header-only fmt would add seconds to each file of this library.
template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string join(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

}  // namespace rowjit::stand_in
