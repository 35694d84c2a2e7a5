rowjit_add_layer(ir)
target_link_libraries(rowjit_ir PUBLIC rowjit_base)
# It also runs the scalar stages of compiled Plans.
set_property(SOURCE interpret/interpreter.cpp
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> -fno-math-errno -fno-trapping-math)
rowjit_unite(rowjit_ir)
