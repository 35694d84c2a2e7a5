if(NOT TARGET rowjit_stand_in)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/support/stand_in stand_in_driver)
endif()

add_library(rowjit_device_workload STATIC device_workload.cpp)
target_link_libraries(rowjit_device_workload PUBLIC rowjit_workload Threads::Threads)

# Two programs, because one needs the stand-in for its driver and the other the real one.
add_executable(rowjit_gpu_code code_main.cpp code_table.cpp keyed_code.cpp machine_code.cpp
                               traffic.cpp)
target_include_directories(rowjit_gpu_code PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(rowjit_gpu_code PRIVATE rowjit_device_workload rowjit::cuda_headers
                                              CLI11::CLI11 ${CMAKE_DL_LIBS})
add_dependencies(rowjit_gpu_code rowjit_stand_in)

add_executable(rowjit_gpu_time family_timing.cpp keyed_timing.cpp store_timing.cpp timing.cpp
                               timing_main.cpp)
target_link_libraries(rowjit_gpu_time PRIVATE rowjit_device_workload rowjit_family_cases CLI11::CLI11)

# Neither times the host, and optimizing CLI11 takes long.
set_property(SOURCE code_main.cpp timing_main.cpp PROPERTY COMPILE_OPTIONS -O0)
rowjit_unite(rowjit_gpu_code)
rowjit_unite(rowjit_gpu_time)
add_dependencies(rowjit_benchmarks rowjit_gpu_code rowjit_gpu_time)
