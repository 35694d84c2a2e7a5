# The programs that scripts/bench.py runs in turn. Each is built if what it needs is there.
rowjit_find_cli11()
if(NOT TARGET rowjit_workload)
  add_subdirectory(${PROJECT_SOURCE_DIR}/examples/workload workload)
endif()
add_custom_target(rowjit_benchmarks)
add_library(rowjit_family_cases STATIC family_cases.cpp)
target_link_libraries(rowjit_family_cases PUBLIC rowjit_workload)

find_package(dnnl 3 QUIET CONFIG)
find_package(absl QUIET CONFIG)
if(dnnl_FOUND AND absl_FOUND)
  add_library(rowjit_cpp_peers OBJECT keyed_peers.cpp onednn.cpp)
  target_link_libraries(rowjit_cpp_peers PUBLIC rowjit_workload DNNL::dnnl absl::flat_hash_map
                                                ${CMAKE_DL_LIBS})
  set_source_files_properties(keyed_peers.cpp PROPERTIES COMPILE_OPTIONS
                              "-O3;-fopenmp-simd;-fno-math-errno")
  # conda's oneDNN needs a newer libstdc++ than the compiler may have. That one lies beside it,
  # where the run path finds it first.
  target_link_options(rowjit_cpp_peers INTERFACE LINKER:--allow-shlib-undefined)

  add_executable(rowjit_bench cases.cpp costs.cpp family.cpp kernels.cpp keyed.cpp keyed_cases.cpp
                              main.cpp report.cpp varying.cpp)
  target_link_libraries(rowjit_bench PRIVATE rowjit_family_cases rowjit_cpp_peers CLI11::CLI11)
  rowjit_unite(rowjit_bench)
  add_dependencies(rowjit_benchmarks rowjit_bench)

  if(ROWJIT_BUILD_PYTHON)
    add_library(rowjit_peers MODULE peers/native.cpp)
    target_link_libraries(rowjit_peers PRIVATE rowjit_cpp_peers)
    add_dependencies(rowjit_benchmarks rowjit_peers rowjit_python)
  endif()
else()
  message(STATUS "Leaving out the CPU's benchmark, which needs Abseil, and oneDNN 3 built with "
                 "OpenMP. `./dev bench` installs them; or set absl_ROOT and dnnl_ROOT to your own.")
endif()

if(ROWJIT_HAS_CUDA)
  add_subdirectory(gpu)
endif()
