#pragma once

#include <string>

namespace bench {

/// Prints how long the first GPU takes to get a kernel from NVRTC, and from a store. Gives that as
/// JSON.
std::string show_store_times(bool simulated);

}  // namespace bench
