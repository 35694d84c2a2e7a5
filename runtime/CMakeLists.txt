add_library(
  rowjit_runtime OBJECT
  check.cpp
  code_pages.cpp
  context.cpp
  cpu.cpp
  cuda/listing.cpp
  descriptor.cpp
  dispatch.cpp
  engine.cpp
  geometry.cpp
  handed.cpp
  keyed/call.cpp
  keyed/dispatch.cpp
  keyed/launch.cpp
  keyed/numbering.cpp
  keyed/rows.cpp
  keyed/sort.cpp
  launch.cpp
  ops.cpp
  overlap.cpp
  own/builder.cpp
  own/program.cpp
  pack.cpp
  prepared_call.cpp
  select/dispatch.cpp
  select/launch.cpp
  select/sifter.cpp
  settings.cpp
  shapes.cpp
  threads.cpp
  tooling.cpp
  workspace.cpp)
target_link_libraries(rowjit_runtime PUBLIC rowjit_jit rowjit_cache PRIVATE TBB::tbb xbyak::xbyak)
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
            cuda/scalar_launch.cpp
            cuda/scope.cpp
            cuda/select_launch.cpp
            cuda/tooling.cpp
            cuda/workspace.cpp)
  target_link_libraries(rowjit_runtime PRIVATE rowjit::cuda_headers)
else()
  target_sources(rowjit_runtime PRIVATE cuda/absent.cpp)
endif()
set_source_files_properties(tooling.cpp PROPERTIES COMPILE_DEFINITIONS
                                                   ROWJIT_VERSION="${PROJECT_VERSION}")

add_library(rowjit STATIC $<TARGET_OBJECTS:rowjit_ir> $<TARGET_OBJECTS:rowjit_jit>
                          $<TARGET_OBJECTS:rowjit_cache> $<TARGET_OBJECTS:rowjit_runtime>)
add_library(rowjit::rowjit ALIAS rowjit)
target_link_libraries(rowjit PUBLIC rowjit_headers PRIVATE TBB::tbb Threads::Threads ${CMAKE_DL_LIBS})
# These are on the path of every call.
set_property(SOURCE check.cpp dispatch.cpp engine.cpp keyed/rows.cpp prepared_call.cpp
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
