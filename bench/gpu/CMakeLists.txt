if(NOT TARGET rowjit_stand_in)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/support/stand_in stand_in_driver)
endif()

add_library(rowjit_device_workload STATIC device_workload.cpp)
target_link_libraries(rowjit_device_workload PUBLIC rowjit_contender)

# Two programs, because one needs the stand-in for its driver and the other the real one.
add_executable(rowjit_gpu_code code_main.cpp machine_code.cpp simulated_call.cpp)
target_link_libraries(rowjit_gpu_code PRIVATE rowjit_device_workload rowjit::cuda_headers
                                              ${CMAKE_DL_LIBS})
add_dependencies(rowjit_gpu_code rowjit_stand_in)
rowjit_unite(rowjit_gpu_code)

add_executable(rowjit_gpu_time timing_main.cpp)
target_link_libraries(rowjit_gpu_time PRIVATE rowjit_device_workload)
add_dependencies(rowjit_benchmarks rowjit_gpu_code rowjit_gpu_time)
