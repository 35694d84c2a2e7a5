# The cases of every op, with their data and references. The tests, the benchmark and the demo share
# them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(rowjit_cases STATIC ${sources})
target_link_libraries(rowjit_cases PUBLIC rowjit_internal)
target_link_libraries(rowjit_cases INTERFACE rowjit_static)
rowjit_unite(rowjit_cases)
