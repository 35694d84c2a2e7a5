# The part of every GPU kernel's source that is not generated.
foreach(name memory fault thread reduce scalar grid keys rows select)
  file(READ cuda/prelude/${name}.cuh ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cuda/prelude/${name}.cuh)
endforeach()
configure_file(cuda/prelude.cpp.in prelude.cpp @ONLY)

add_library(
  rowjit_jit OBJECT
  compile.cpp
  cuda/compile.cpp
  cuda/expression.cpp
  cuda/keyed.cpp
  cuda/printer.cpp
  cuda/scalar.cpp
  cuda/select.cpp
  cuda/tiling.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/prelude.cpp
  schedule/empty_rows.cpp
  schedule/expand.cpp
  schedule/fuse.cpp
  schedule/keyed.cpp
  schedule/lost_nan.cpp
  schedule/pieces.cpp
  schedule/placement.cpp
  schedule/stages.cpp
  schedule/sweeps.cpp
  schedule/uniforms.cpp
  x86/allocator.cpp
  x86/avx2.cpp
  x86/avx512.cpp
  x86/boundaries.cpp
  x86/builder.cpp
  x86/bundle.cpp
  x86/columns.cpp
  x86/emitter.cpp
  x86/generate.cpp
  x86/key_stage.cpp
  x86/liveness.cpp
  x86/long.cpp
  x86/math.cpp
  x86/medium.cpp
  x86/narrow.cpp
  x86/row_stage.cpp
  x86/row_values.cpp
  x86/select.cpp
  x86/strided.cpp)
target_link_libraries(rowjit_jit PUBLIC rowjit_ir PRIVATE xbyak::xbyak)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Any machine can compile for x86-64, but on others Xbyak would assume 32 bits.
  target_compile_definitions(rowjit_jit PRIVATE XBYAK64)
endif()
# Most of a compile is spent in these, and inlining makes it an eighth faster.
set_property(SOURCE x86/allocator.cpp x86/avx2.cpp x86/avx512.cpp x86/builder.cpp x86/emitter.cpp
                    x86/liveness.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
rowjit_unite(rowjit_jit)
