#pragma once

#include <cstdint>
#include <functional>

namespace rowjit::test {

/// How often this thread has called any form of operator new.
std::uint64_t allocation_count();

/// How often `action` calls one, other than by way of the CUDA driver.
std::uint64_t allocations_outside_driver(const std::function<void()>& action);

/// Makes this thread's `nth` call from now fail; with 0, none. Gives whether an earlier such
/// failure was still to come.
bool fail_allocation(std::uint64_t nth);

}  // namespace rowjit::test
