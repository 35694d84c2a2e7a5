# Tests of the stand-in itself, and of what the benchmark makes of its counts. They link to it, and
# use the library only to find NVRTC.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(stand_in_tests ${sources} ${PROJECT_SOURCE_DIR}/bench/gpu/machine_code.cpp)
target_link_libraries(stand_in_tests PRIVATE rowjit_test_main rowjit_stand_in rowjit_static
                                             rowjit::cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(stand_in_tests PRIVATE -O0)
# Unlike a RUNPATH, an RPATH comes before an LD_LIBRARY_PATH that holds a real driver.
target_link_options(stand_in_tests PRIVATE LINKER:--disable-new-dtags)
rowjit_unite(stand_in_tests)

add_test(NAME stand-in COMMAND stand_in_tests)
set_tests_properties(stand-in PROPERTIES TIMEOUT 300 SKIP_REGULAR_EXPRESSION "Skipping CUDA")

add_test(NAME stand-in-environment COMMAND stand_in_tests [environment])
set_property(TEST stand-in-environment
             PROPERTY ENVIRONMENT STAND_IN_ARCH=120 STAND_IN_MULTIPROCESSORS=3 STAND_IN_FAIL=cuInit:1:100)
