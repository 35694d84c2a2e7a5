# Stored code is taken only from the very same build.
set(patterns)
foreach(folder base cache include ir jit runtime)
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

if(ROWJIT_HAS_CUDA)
  rowjit_add_layer(runtime WITHOUT "^cuda/absent/")
  target_link_libraries(rowjit_runtime PRIVATE rowjit::cuda_headers)
else()
  rowjit_add_layer(runtime WITHOUT "^cuda/")
  target_sources(rowjit_runtime PRIVATE cuda/absent/refusals.cpp cuda/backend.cpp)
endif()
target_sources(rowjit_runtime PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
target_link_libraries(rowjit_runtime PUBLIC rowjit_jit rowjit_cache PRIVATE xbyak::xbyak)
set_source_files_properties(api/info.cpp PROPERTIES COMPILE_DEFINITIONS
                                                        ROWJIT_VERSION="${PROJECT_VERSION}")

# These are on the path of every call.
set_property(SOURCE api/prepared_call.cpp call/call.cpp call/check.cpp cpu/keys/ascending.cpp
                    cpu/keys/member_lists.cpp cpu/keys/one_pass.cpp cpu/keys/segments.cpp cpu/run.cpp
                    cpu/sweeps/pack.cpp kernels/dispatcher.cpp kernels/run.cpp
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
rowjit_unite(rowjit_runtime)
