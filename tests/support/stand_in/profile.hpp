// What each launch did, line by line of its PTX. Control::record_launches asks for it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "tests/support/stand_in/control.hpp"

namespace rowjit::stand_in {

struct LineProfile {
  std::int64_t runs = 0;  ///< How often a warp came to it, whether or not its guard held.
  /// By the address at which an allocation starts, and the bytes of one thread's access.
  std::map<std::pair<std::uint64_t, int>, Traffic> traffic;
};

struct LaunchProfile {
  std::string kernel;
  std::shared_ptr<const std::string> cubin;  ///< Of its module. Null if that came as PTX.
  std::int64_t blocks = 0;
  int threads = 0;                   ///< In a block.
  int registers = 0;                 ///< Of a thread; 0 without a cubin.
  int shared_bytes = 0;              ///< Of a block, static and dynamic.
  int resident_blocks = 0;           ///< That a multiprocessor has room for.
  std::map<int, LineProfile> lines;  ///< Those that were reached.
};

}  // namespace rowjit::stand_in
