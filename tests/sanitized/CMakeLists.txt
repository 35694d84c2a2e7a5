# The same test objects, linked to the library as built with each sanitizer.
set(sources)
foreach(layer base ir jit cache runtime)
  get_target_property(own rowjit_${layer} SOURCES)
  list(FILTER own EXCLUDE REGEX "/${layer}/units/")
  list(TRANSFORM own PREPEND ${PROJECT_SOURCE_DIR}/${layer}/ REGEX "^[^/]")
  list(APPEND sources ${own})
endforeach()
set_property(SOURCE ${PROJECT_SOURCE_DIR}/ir/interpret/interpreter.cpp
                    ${PROJECT_SOURCE_DIR}/base/elements.cpp
             PROPERTY COMPILE_OPTIONS -O1)

# CMake lists a precompiled header among the objects.
set(test_objects "$<FILTER:$<TARGET_OBJECTS:rowjit_test_objects>,EXCLUDE,ch$>")

function(add_sanitized_tests name checks)
  set(target rowjit_tests_${name})
  # The library's objects come first, so that their copies of inline functions are the ones kept.
  add_executable(${target} ${sources})
  target_link_libraries(
    ${target} PRIVATE ${test_objects} $<TARGET_OBJECTS:rowjit_test_main>
                      $<TARGET_OBJECTS:rowjit_cases>
                      rowjit_internal Catch2::Catch2 Threads::Threads xbyak::xbyak
                      xxhash::headers ${CMAKE_DL_LIBS}
                      $<TARGET_NAME_IF_EXISTS:rowjit::cuda_headers>)
  target_compile_definitions(${target} PRIVATE ROWJIT_VERSION="${PROJECT_VERSION}")
  target_compile_options(${target} PRIVATE -O0 -g1 -fsanitize=${checks} -fno-sanitize-recover=all)
  target_link_options(${target} PRIVATE -fsanitize=${checks})
  add_dependencies(${target} rowjit_tests)
  rowjit_unite(${target})
  rowjit_precompile(${target})
endfunction()

add_sanitized_tests(address address,undefined)
add_sanitized_tests(thread thread)

# No sanitizer sees into generated code, so these leave out what only tries more of that. A sanitizer
# also needs more stack, and its allocator can be locked in a child that was forked from threads.
set(others "~[emulator]~[large]~[stack]~[fork]")
foreach(dtype f32 f16 bf16 f64)
  string(APPEND others "~[lengths-${dtype}]~[gpu-lengths-${dtype}]")
endforeach()
set(large_but_quick "threads share rows whose axes do not merge,*when threads share a row")

add_test(NAME thread COMMAND rowjit_tests_thread
                             "${others}~\"a workspace serves*\"*hread*,${large_but_quick}")
add_test(NAME address.large COMMAND rowjit_tests_address
                                    "${large_but_quick},a split row*,a GPU's blocks share rows*")
# These spend their time in NVRTC or the stand-in, which are not instrumented.
set(not_uninstrumented "~\"*spill*\"~\"*other GPUs\"~\"more than 65535*\"~\"*smaller number of rows\"")
add_test(NAME address.cuda COMMAND rowjit_tests_address "[cuda]${others}${not_uninstrumented}")
string(APPEND others "~[cuda]")
# The slowest to compile. The other tests on a GPU take the same paths through the library.
set(not_slow "~\"group norm is right on a GPU\"~\"*every strategy of a GPU\"")
add_test(NAME address.variants COMMAND rowjit_tests_address "[variants]${others}${not_slow}")
add_test(NAME address.keyed COMMAND rowjit_tests_address "[keyed]${others}~[variants]~\"*spill*\"")
add_test(NAME address.others COMMAND rowjit_tests_address "${others}~[variants]~[keyed]${not_slow}")

# NVRTC allocates so often that a full trace for each allocation would double its time.
get_directory_property(entries TESTS)
set_tests_properties(
  ${entries} PROPERTIES TIMEOUT 1200 FAIL_REGULAR_EXPRESSION "No tests? (ran|cases)"
                        ENVIRONMENT "ASAN_OPTIONS=malloc_context_size=2;${gpu_store}")
