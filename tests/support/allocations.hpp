#pragma once

#include <cstdint>

namespace rowjit::test {

/// How often this thread has called any form of operator new.
std::uint64_t allocation_count();

}  // namespace rowjit::test
