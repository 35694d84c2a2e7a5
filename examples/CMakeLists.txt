add_subdirectory(workload)

add_executable(rowjit_demo demo.cpp)
target_link_libraries(rowjit_demo PRIVATE rowjit_workload)

add_executable(rowjit_example_layer_norm layer_norm.cpp)
target_link_libraries(rowjit_example_layer_norm PRIVATE rowjit::rowjit)
