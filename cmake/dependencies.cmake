# Each dependency comes from an installed package where there is one, and otherwise from a pinned
# release.
include(FetchContent)

# Arguments after the tag go to FetchContent_Declare.
function(rowjit_fetch name repository tag)
  message(STATUS "${name} is not installed: fetching ${tag}")
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag}
                               GIT_SHALLOW ON ${ARGN})
  # Our warning flags are not for other people's code.
  get_directory_property(options COMPILE_OPTIONS)
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  # It becomes part of what links it, and so installs nothing.
  set(BUILD_SHARED_LIBS OFF)
  FetchContent_MakeAvailable(${name})
  if(EXISTS ${${name}_BINARY_DIR}/CMakeFiles)
    set_property(DIRECTORY ${${name}_BINARY_DIR} PROPERTY EXCLUDE_FROM_ALL ON)
  endif()
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

find_package(Threads REQUIRED)

find_package(fmt 8 QUIET)
if(NOT TARGET fmt::fmt-header-only)
  set(FMT_SYSTEM_HEADERS ON)
  rowjit_fetch(fmt fmtlib/fmt 11.0.2)
endif()

find_package(xbyak QUIET)
if(NOT TARGET xbyak::xbyak)
  # Some packages ship the headers alone. An imported target makes them system headers.
  find_path(ROWJIT_XBYAK_INCLUDE_DIR xbyak/xbyak.h)
  if(NOT ROWJIT_XBYAK_INCLUDE_DIR)
    rowjit_fetch(xbyak herumi/xbyak v6.68 SOURCE_SUBDIR xbyak)
    FetchContent_GetProperties(xbyak SOURCE_DIR ROWJIT_XBYAK_INCLUDE_DIR)
  endif()
  add_library(xbyak::xbyak INTERFACE IMPORTED)
  target_include_directories(xbyak::xbyak INTERFACE ${ROWJIT_XBYAK_INCLUDE_DIR})
endif()

find_path(ROWJIT_XXHASH_INCLUDE_DIR xxhash.h)
if(NOT ROWJIT_XXHASH_INCLUDE_DIR)
  rowjit_fetch(xxhash Cyan4973/xxHash v0.8.2)
  FetchContent_GetProperties(xxhash SOURCE_DIR ROWJIT_XXHASH_INCLUDE_DIR)
endif()
add_library(xxhash::headers INTERFACE IMPORTED)
target_include_directories(xxhash::headers INTERFACE ${ROWJIT_XXHASH_INCLUDE_DIR})

# Only CUDA's headers are needed here: its libraries are opened at run time.
set(ROWJIT_HAS_CUDA OFF)
if(ROWJIT_CUDA)
  find_path(
    ROWJIT_CUDA_INCLUDE_DIR nvrtc.h
    HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH ENV CONDA_PREFIX
    PATHS /usr/local/cuda /opt/cuda
    PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include nvidia/cu13/include)
  if(EXISTS ${ROWJIT_CUDA_INCLUDE_DIR}/cuda.h)
    file(STRINGS ${ROWJIT_CUDA_INCLUDE_DIR}/cuda.h ROWJIT_HAS_CUDA
         REGEX "^#define CUDA_VERSION (1[2-9]|[2-9][0-9])[0-9][0-9][0-9]")
  endif()
  if(ROWJIT_HAS_CUDA)
    set(ROWJIT_HAS_CUDA ON)
    add_library(rowjit::cuda_headers INTERFACE IMPORTED)
    target_include_directories(rowjit::cuda_headers INTERFACE ${ROWJIT_CUDA_INCLUDE_DIR})
  else()
    set(ROWJIT_HAS_CUDA OFF)
    set(missing "found no cuda.h and nvrtc.h of CUDA 12 or later; set CUDA_HOME to a toolkit")
    if(NOT ROWJIT_CUDA MATCHES "^[Aa][Uu][Tt][Oo]$")
      message(FATAL_ERROR "ROWJIT_CUDA is on, but ${missing}")
    endif()
    message(NOTICE "rowjit: leaving out the CUDA back end: ${missing}")
  endif()
endif()

# Gives Catch2::Catch2, version 2 or 3, without a main().
function(rowjit_find_catch2)
  find_package(Catch2 QUIET)
  if(NOT TARGET Catch2::Catch2)
    rowjit_fetch(catch2 catchorg/Catch2 v2.13.10)
  endif()
endfunction()

# Gives CLI11::CLI11.
function(rowjit_find_cli11)
  find_package(CLI11 2.1 QUIET)
  if(NOT TARGET CLI11::CLI11)
    rowjit_fetch(cli11 CLIUtils/CLI11 v2.4.2)
  endif()
endfunction()

# Gives nlohmann_json::nlohmann_json.
function(rowjit_find_json)
  find_package(nlohmann_json 3.10 QUIET)
  if(NOT TARGET nlohmann_json::nlohmann_json)
    set(JSON_SystemInclude ON)
    rowjit_fetch(json nlohmann/json v3.11.3)
  endif()
endfunction()

# Gives Zydis::Zydis.
function(rowjit_find_zydis)
  find_package(zydis 4 QUIET)
  if(NOT TARGET Zydis::Zydis)
    set(ZYDIS_BUILD_EXAMPLES OFF)
    set(ZYDIS_BUILD_TOOLS OFF)
    set(ZYDIS_BUILD_DOXYGEN OFF)
    rowjit_fetch(zydis zyantific/zydis v4.1.0)
    if(NOT TARGET Zydis::Zydis)
      add_library(Zydis::Zydis ALIAS Zydis)
    endif()
  endif()
endfunction()
