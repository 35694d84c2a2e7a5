# Stored code is taken only from the very same build.
set(patterns)
foreach(folder cache include ir jit runtime)
  list(APPEND patterns ${PROJECT_SOURCE_DIR}/${folder}/*.[ch]pp ${PROJECT_SOURCE_DIR}/${folder}/*.cuh)
endforeach()
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
add_custom_command(
  OUTPUT build_id.cpp
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=build_id.cpp "-DSOURCES=${sources}" -DVERSION=${PROJECT_VERSION}
          -DCOMPILER=${CMAKE_CXX_COMPILER_ID}-${CMAKE_CXX_COMPILER_VERSION}-${CMAKE_SYSTEM_PROCESSOR}
          -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake
  DEPENDS ${sources} ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake
  VERBATIM)

add_library(
  rowjit_runtime OBJECT
  ${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp
  c_api/arguments.cpp
  c_api/functions.cpp
  c_api/last_error.cpp
  c_api/promise.cpp
  c_api/tensor.cpp
  call.cpp
  check.cpp
  code_pages.cpp
  context.cpp
  cpu.cpp
  descriptor.cpp
  dispatch.cpp
  dynamic_call.cpp
  engine.cpp
  executable.cpp
  explain.cpp
  geometry.cpp
  handed.cpp
  home.cpp
  keyed/call.cpp
  keyed/launch.cpp
  keyed/numbering.cpp
  keyed/rows.cpp
  keyed/sort.cpp
  large_stack.cpp
  launch.cpp
  names.cpp
  ops.cpp
  overlap.cpp
  own/builder.cpp
  own/program.cpp
  pack.cpp
  prepared_call.cpp
  process_cpus.cpp
  select/launch.cpp
  select/sifter.cpp
  settings.cpp
  shapes.cpp
  store/kernels.cpp
  store/manifest.cpp
  store/recorder.cpp
  store/wanted.cpp
  store/warm.cpp
  supplier.cpp
  target.cpp
  thread_pool.cpp
  threads.cpp
  tooling/info.cpp
  tooling/listing.cpp
  tooling/store.cpp
  verify.cpp
  workspace.cpp)
target_link_libraries(rowjit_runtime PUBLIC rowjit_jit rowjit_cache PRIVATE xbyak::xbyak)
if(ROWJIT_HAS_CUDA)
  target_sources(
    rowjit_runtime
    PRIVATE cuda/check.cpp
            cuda/dispatch.cpp
            cuda/driver.cpp
            cuda/executable.cpp
            cuda/faults.cpp
            cuda/keyed_launch.cpp
            cuda/launch.cpp
            cuda/nvrtc.cpp
            cuda/nvrtc_search.cpp
            cuda/nvrtc_use.cpp
            cuda/scalar_launch.cpp
            cuda/scope.cpp
            cuda/select_launch.cpp
            cuda/workspace.cpp
            tooling/gpu.cpp)
  target_link_libraries(rowjit_runtime PRIVATE rowjit::cuda_headers)
else()
  target_sources(rowjit_runtime PRIVATE without_cuda.cpp)
endif()
set_source_files_properties(tooling/info.cpp PROPERTIES COMPILE_DEFINITIONS
                                                        ROWJIT_VERSION="${PROJECT_VERSION}")

# These are on the path of every call.
set_property(SOURCE call.cpp check.cpp dispatch.cpp engine.cpp keyed/rows.cpp prepared_call.cpp
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
rowjit_unite(rowjit_runtime)
