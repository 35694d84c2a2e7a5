rowjit_find_catch2()

# Precompiles the headers named and the usual ones, for those sources that have no options of their
# own. Call it after rowjit_unite.
function(rowjit_precompile target)
  if(NOT ROWJIT_UNITY)
    return()
  endif()
  target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests/precompiled.hpp ${ARGN})
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    get_property(options SOURCE ${source} PROPERTY COMPILE_OPTIONS)
    if(options)
      set_property(SOURCE ${source} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

set(patterns)
foreach(folder support ops keyed runtime ir jit cache cuda)
  list(APPEND patterns ${folder}/*.cpp)
endforeach()
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "/support/(cases/|stand_in/|main\\.cpp$)")
if(NOT ROWJIT_HAS_CUDA)
  list(FILTER sources EXCLUDE REGEX "/tests/cuda/[^/]*$")
endif()

add_library(rowjit_test_main OBJECT support/main.cpp)
target_link_libraries(rowjit_test_main PUBLIC rowjit_internal Catch2::Catch2)
target_compile_options(rowjit_test_main PRIVATE -O0)

add_library(rowjit_test_objects OBJECT ${sources})
target_link_libraries(rowjit_test_objects PUBLIC rowjit_internal Catch2::Catch2 Threads::Threads
                                               ${CMAKE_DL_LIBS})
add_executable(rowjit_tests)
target_link_libraries(rowjit_tests PRIVATE rowjit_test_main rowjit_test_objects rowjit_cases)
# The time of a run goes into support/, and the time of a build into Catch2's macros.
target_compile_options(rowjit_test_objects PRIVATE -O0)
file(GLOB_RECURSE hot_sources CONFIGURE_DEPENDS support/*.cpp ops/accuracy_test.cpp)
list(FILTER hot_sources EXCLUDE REGEX "/support/(cases/|main\\.cpp$)")
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O1)

# The firmware that Bochs boots, to run AVX-512 code on a CPU without it.
set(rom "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(rom ${CMAKE_CURRENT_BINARY_DIR}/firmware.rom)
  set(firmware ${CMAKE_CURRENT_SOURCE_DIR}/support/bochs/firmware.S)
  add_custom_command(
    OUTPUT ${rom}
    COMMAND ${CMAKE_CXX_COMPILER} -c ${firmware} -o firmware.o
    COMMAND ${CMAKE_OBJCOPY} -O binary -j .text firmware.o ${rom}
    DEPENDS ${firmware} support/bochs/protocol.h
    VERBATIM)
  target_sources(rowjit_test_objects PRIVATE ${rom})
endif()
set_property(SOURCE support/bochs/emulator.cpp PROPERTY COMPILE_DEFINITIONS TEST_BOCHS_ROM="${rom}")
rowjit_unite(rowjit_test_objects)
rowjit_precompile(rowjit_test_objects support/catch.hpp)

# One entry for each of these tags, slowest first, and a last one for every test that has none.
# A test with several runs under the first. The entries share their GPU kernels through a store.
set(gpu_store TEST_GPU_STORE=${CMAKE_CURRENT_BINARY_DIR}/gpu_store)
set(others "")
set(gpu_tags gpu-lengths-f32 gpu-lengths-f16 gpu-lengths-bf16 formulas)
if(ROWJIT_HAS_CUDA)
  list(APPEND gpu_tags cuda)
endif()
foreach(tag variants keyed top-k large cases ${gpu_tags} random lengths-f32 lengths-f16 lengths-bf16 lengths-f64
            store runtime emulator)
  add_test(NAME ${tag} COMMAND rowjit_tests "[${tag}]${others}")
  set_tests_properties(${tag} PROPERTIES TIMEOUT 1200 ENVIRONMENT ${gpu_store})
  string(APPEND others "~[${tag}]")
endforeach()
add_test(NAME others COMMAND rowjit_tests "${others}")
set_tests_properties(others PROPERTIES TIMEOUT 1200 COST 1000 ENVIRONMENT ${gpu_store})
# Only these entries: the rest still have failures to report from the back ends that did run.
set_tests_properties(emulator PROPERTIES SKIP_REGULAR_EXPRESSION "Skipping emulated code")
set_tests_properties(${gpu_tags} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipping CUDA")

# For `./dev test --quick`. They run only under `ctest -C Quick`, since the entries above cover them.
set(others "~[large]~[lengths-f32]~[lengths-f16]~[lengths-bf16]~[lengths-f64]~[fork]~[stack]~[emulator]~[cuda]")
foreach(tag variants keyed runtime ops)
  add_test(NAME quick.${tag} COMMAND rowjit_tests "[${tag}]${others}" CONFIGURATIONS Quick)
  string(APPEND others "~[${tag}]")
endforeach()
add_test(NAME quick.others COMMAND rowjit_tests "${others}" CONFIGURATIONS Quick)
set_tests_properties(quick.variants quick.keyed quick.runtime quick.ops quick.others
                     PROPERTIES LABELS quick ENVIRONMENT TEST_QUICK=1)

if(ROWJIT_HAS_CUDA)
  add_subdirectory(support/stand_in)
  add_subdirectory(stand_in)
  target_link_libraries(rowjit_test_objects PRIVATE rowjit::cuda_headers)
  add_dependencies(rowjit_tests rowjit_stand_in)
  # Shows that what replaces the CUDA back end still compiles.
  add_library(rowjit_without_cuda OBJECT ${PROJECT_SOURCE_DIR}/runtime/cuda/absent/refusals.cpp)
  target_link_libraries(rowjit_without_cuda PRIVATE rowjit_internal)
endif()
add_subdirectory(c_api)
add_subdirectory(docs)
add_subdirectory(host)
if(ROWJIT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(ROWJIT_SANITIZED_TESTS)
  add_subdirectory(sanitized)
endif()
if(ROWJIT_BUILD_TOOLS)
  add_subdirectory(fuzz)
  add_subdirectory(tools)
  # Neither a consumer nor a counting allocator links to a sanitizer's runtime.
  if(NOT ROWJIT_SANITIZE)
    add_subdirectory(decode_step)
    if(ROWJIT_INSTALL)
      add_subdirectory(install)
    endif()
  endif()
endif()
