# What the demo and the benchmark share: test data, the f64 formulas and a timer.
add_library(rowjit_workload STATIC array.cpp case.cpp family_arguments.cpp family_reference.cpp
                                   family_workload.cpp keyed_case.cpp keyed_reference.cpp
                                   keyed_workload.cpp reference.cpp timing.cpp workload.cpp)
target_include_directories(rowjit_workload PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_include_directories(rowjit_workload PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rowjit_workload PUBLIC rowjit_static fmt::fmt)
rowjit_unite(rowjit_workload)
