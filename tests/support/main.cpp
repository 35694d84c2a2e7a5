#define CATCH_CONFIG_RUNNER  // Version 2 then emits its implementation here.
#include <cstdlib>

#include "tests/support/catch.hpp"

int main(int argc, char** argv) {
  setenv("ROWJIT_CACHE_DIR", "off", 1);  // The user's store is not for tests.
  return Catch::Session().run(argc, argv);
}
