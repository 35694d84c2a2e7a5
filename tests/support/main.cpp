#define CATCH_CONFIG_RUNNER  // Version 2 then emits its implementation here.
#include <malloc.h>

#include <cstdlib>

#include "tests/support/catch.hpp"

int main(int argc, char** argv) {
  setenv("ROWJIT_CACHE_DIR", "off", 1);  // The user's store is not for tests.
  // Memory that is given back costs a page fault for each 4 KiB of the next large problem.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  return Catch::Session().run(argc, argv);
}
