rowjit_add_layer(base)
target_link_libraries(rowjit_base PUBLIC rowjit_internal)
# It also serves the scalar stages of compiled Plans.
set_property(SOURCE elements.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> -fno-math-errno
                                          -fno-trapping-math)
rowjit_unite(rowjit_base)
