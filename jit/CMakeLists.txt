# The part of every GPU kernel's source that is not generated.
foreach(name memory arguments fault math thread realign batch reduce sums terms scalar grid group segment rank turns
             sieve order)
  file(READ cuda/prelude/${name}.cuh ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cuda/prelude/${name}.cuh)
endforeach()
configure_file(cuda/prelude.cpp.in prelude.cpp @ONLY)

rowjit_add_layer(jit)
target_sources(rowjit_jit PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/prelude.cpp)
target_link_libraries(rowjit_jit PUBLIC rowjit_ir PRIVATE xbyak::xbyak)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Any machine can compile for x86-64, but on others Xbyak would assume 32 bits.
  target_compile_definitions(rowjit_jit PRIVATE XBYAK64)
endif()
# Most of a compile is spent in these, and inlining makes it an eighth faster.
set_property(SOURCE cpu/vector/allocator.cpp cpu/vector/builder.cpp cpu/vector/liveness.cpp
                    cpu/x86/avx2.cpp cpu/x86/avx512.cpp cpu/x86/emitter.cpp
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
rowjit_unite(rowjit_jit)
