# What uses rowjit's internals links this: the command, the tests and the Python extension.
add_library(rowjit_static STATIC $<TARGET_OBJECTS:rowjit_ir> $<TARGET_OBJECTS:rowjit_jit>
                                 $<TARGET_OBJECTS:rowjit_cache> $<TARGET_OBJECTS:rowjit_runtime>)
set_target_properties(rowjit_static PROPERTIES OUTPUT_NAME rowjit)
target_link_libraries(rowjit_static PUBLIC rowjit_headers
                      PRIVATE TBB::tbb Threads::Threads ${CMAKE_DL_LIBS})
add_library(rowjit::rowjit ALIAS rowjit_static)
