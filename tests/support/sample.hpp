// A usual run takes a sample of each long sweep. TEST_THOROUGH=1 runs them whole, and TEST_SAMPLE=N
// takes another sample.
#pragma once

#include <cstdint>

namespace rowjit::test {

bool is_thorough();
/// With TEST_QUICK=1 there is no emulator and no GPU, and nothing is said of them.
bool is_quick();

/// True for one of any `period` turns in a row, and for all in a thorough run. A turn is usually
/// the sum of a case's places in the loops around it, so that each value of each loop gets some.
bool in_sample(std::int64_t turn, std::int64_t period);

}  // namespace rowjit::test
