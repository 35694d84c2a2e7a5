#define CATCH_CONFIG_RUNNER  // Version 2 then emits its implementation here.
#include "tests/support/catch.hpp"

int main(int argc, char** argv) { return Catch::Session().run(argc, argv); }
