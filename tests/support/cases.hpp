// Makes the names of cases/ those of the tests.
#pragma once

#include "tests/support/cases/data.hpp"
#include "tests/support/cases/judge.hpp"

namespace rowjit::test {

using namespace cases;

}  // namespace rowjit::test
