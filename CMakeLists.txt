cmake_minimum_required(VERSION 3.22)
project(rowjit VERSION 0.1.0 LANGUAGES CXX)

option(ROWJIT_BUILD_TOOLS "Build the rowjit command, the demo and the examples" ${PROJECT_IS_TOP_LEVEL})
option(ROWJIT_BUILD_PYTHON "Build the Python package. It needs nanobind and NumPy" OFF)
option(ROWJIT_BUILD_TESTS "Build the tests" OFF)
option(ROWJIT_SANITIZED_TESTS "Also link the tests to the library built with sanitizers" OFF)
option(ROWJIT_BUILD_BENCH "Build the benchmarks. The CPU's needs oneDNN, Abseil and Boost" OFF)
option(ROWJIT_INSTALL "Install the library, its headers and the command" ${PROJECT_IS_TOP_LEVEL})
option(ROWJIT_WERROR "Treat warnings as errors" OFF)
option(ROWJIT_UNITY "Compile in large units, for a faster first build" OFF)
set(ROWJIT_SANITIZE "" CACHE STRING "What to give -fsanitize=, such as address,undefined")
set(ROWJIT_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if its headers are found")

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release)
  endif()
else()
  # An engine may well have -ffast-math, and the library relies on NaNs and infinities.
  add_compile_options(-fno-fast-math)
endif()
if(ROWJIT_BUILD_TOOLS OR ROWJIT_BUILD_TESTS)
  enable_language(C)
endif()
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD OFF) # cmake/unity.cmake says why.
if(BUILD_SHARED_LIBS)
  set(CMAKE_CXX_VISIBILITY_PRESET default) # cmake/exports.map.in decides.
endif()

include(cmake/dependencies.cmake)
include(cmake/unity.cmake)

# No contraction: the interpreter must round alike on every compiler and processor.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -ffp-contract=off
                    -fno-semantic-interposition $<$<BOOL:${ROWJIT_WERROR}>:-Werror>)

# The hot loops are generated, so for most files -O3 would only make the build slower.
add_compile_options($<$<CONFIG:Release>:-O2>)

if(ROWJIT_SANITIZE)
  add_compile_options(-fsanitize=${ROWJIT_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${ROWJIT_SANITIZE})
endif()

add_library(rowjit_headers INTERFACE)
target_include_directories(rowjit_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(rowjit_headers INTERFACE cxx_std_20)

# For all that includes the library's own headers, as "layer/file.hpp".
add_library(rowjit_internal INTERFACE)
target_include_directories(rowjit_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(rowjit_internal INTERFACE rowjit_headers fmt::fmt-header-only)

# The objects of a folder's sources, but for those that match the pattern after WITHOUT.
function(rowjit_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" WITHOUT "")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(layer_WITHOUT)
    list(FILTER sources EXCLUDE REGEX ${layer_WITHOUT})
  endif()
  add_library(rowjit_${name} OBJECT ${sources})
endfunction()

add_subdirectory(base)
add_subdirectory(ir)
add_subdirectory(jit)
add_subdirectory(cache)
add_subdirectory(runtime)
include(cmake/libraries.cmake)

if(ROWJIT_BUILD_TOOLS OR ROWJIT_BUILD_TESTS OR ROWJIT_BUILD_BENCH)
  add_subdirectory(tests/support/cases)
endif()
if(ROWJIT_BUILD_TOOLS)
  add_subdirectory(tools)
  add_subdirectory(examples)
endif()
if(ROWJIT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(ROWJIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(ROWJIT_BUILD_TOOLS OR ROWJIT_BUILD_BENCH) # The tools include its demo.
  add_subdirectory(bench)
endif()
if(ROWJIT_INSTALL)
  include(cmake/install.cmake)
endif()
