// The one Emulator that all tests of a process use.
#pragma once

#include "tests/support/bochs/emulator.hpp"

namespace rowjit::test {

/// Starts Bochs at the first call, which must come from the main thread. If it does not start, this
/// fails the test where the variable CI is set, and elsewhere warns once of what is skipped.
bool emulator_available();

/// Emulator::call, from any thread.
void emulate(const void* function, const Emulator::Arguments& arguments);

}  // namespace rowjit::test
