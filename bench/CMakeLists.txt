add_library(rowjit_timing STATIC memory.cpp timing.cpp)
target_link_libraries(rowjit_timing PUBLIC rowjit_cases)
rowjit_unite(rowjit_timing)

add_executable(rowjit_demo demo.cpp)
target_link_libraries(rowjit_demo PRIVATE rowjit_timing)
if(NOT ROWJIT_BUILD_BENCH)
  return()
endif()

# The programs that runner/ asks in turn. Each is built if what it needs is there.
add_custom_target(rowjit_benchmarks)
rowjit_find_json()
add_library(rowjit_contender STATIC contender.cpp)
target_link_libraries(rowjit_contender PUBLIC rowjit_timing nlohmann_json::nlohmann_json
                                              Threads::Threads)

find_package(dnnl 3 QUIET CONFIG)
find_package(absl QUIET CONFIG)
find_path(ROWJIT_BOOST_INCLUDE_DIR boost/unordered/unordered_flat_map.hpp
          HINTS $ENV{Boost_ROOT}/include)
if(dnnl_FOUND AND absl_FOUND AND ROWJIT_BOOST_INCLUDE_DIR)
  add_library(rowjit_cpp_peers OBJECT cpu/keyed_peers.cpp cpu/onednn.cpp)
  target_link_libraries(rowjit_cpp_peers PUBLIC rowjit_contender DNNL::dnnl absl::flat_hash_map
                                                ${CMAKE_DL_LIBS})
  target_include_directories(rowjit_cpp_peers SYSTEM PRIVATE ${ROWJIT_BOOST_INCLUDE_DIR})
  set_source_files_properties(cpu/keyed_peers.cpp PROPERTIES COMPILE_OPTIONS
                              "-O3;-fopenmp-simd;-fno-math-errno")
  # conda's oneDNN needs a newer libstdc++ than the compiler may have. That one lies beside it,
  # where the run path finds it first.
  target_link_options(rowjit_cpp_peers INTERFACE LINKER:--allow-shlib-undefined)

  add_executable(rowjit_bench cpu/calls.cpp cpu/contest.cpp cpu/main.cpp cpu/streams.cpp)
  target_link_libraries(rowjit_bench PRIVATE rowjit_cpp_peers)
  rowjit_unite(rowjit_bench)
  add_dependencies(rowjit_benchmarks rowjit_bench)

  if(ROWJIT_BUILD_PYTHON)
    add_library(rowjit_peers MODULE peers/move_bytes.cpp peers/native.cpp)
    # Not linked: it must find the OpenMP runtime that oneDNN brings.
    set_source_files_properties(peers/move_bytes.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp")
    target_link_libraries(rowjit_peers PRIVATE rowjit_cpp_peers)
    add_dependencies(rowjit_benchmarks rowjit_peers rowjit_python)
  endif()
else()
  message(STATUS "Leaving out the CPU's benchmark, which needs Abseil, Boost 1.81 and oneDNN 3 "
                 "built with OpenMP. `./dev bench` installs them; or set absl_ROOT, Boost_ROOT "
                 "and dnnl_ROOT to your own.")
endif()

if(ROWJIT_HAS_CUDA)
  add_subdirectory(gpu)
endif()
