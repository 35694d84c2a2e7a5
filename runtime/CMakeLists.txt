add_library(
  rowjit_runtime OBJECT
  check.cpp
  code_pages.cpp
  context.cpp
  cpu.cpp
  descriptor.cpp
  dispatch.cpp
  engine.cpp
  geometry.cpp
  launch.cpp
  ops.cpp
  overlap.cpp
  pack.cpp
  prepared_call.cpp
  settings.cpp
  threads.cpp
  tooling.cpp
  workspace.cpp)
target_link_libraries(rowjit_runtime PUBLIC rowjit_jit rowjit_cache PRIVATE TBB::tbb xbyak::xbyak)
set_source_files_properties(tooling.cpp PROPERTIES COMPILE_DEFINITIONS
                                                   ROWJIT_VERSION="${PROJECT_VERSION}")

add_library(rowjit STATIC $<TARGET_OBJECTS:rowjit_ir> $<TARGET_OBJECTS:rowjit_jit>
                          $<TARGET_OBJECTS:rowjit_cache> $<TARGET_OBJECTS:rowjit_runtime>)
add_library(rowjit::rowjit ALIAS rowjit)
target_link_libraries(rowjit PUBLIC rowjit_headers PRIVATE TBB::tbb Threads::Threads)
# These are on the path of every call.
set_property(SOURCE check.cpp dispatch.cpp engine.cpp prepared_call.cpp
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
