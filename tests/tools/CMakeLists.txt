find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

foreach(name IN ITEMS hide_library skewed_exp)
  add_library(${name} MODULE ${name}.cpp)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/shims)
endforeach()

set(names bench check_layers cpus environment inspect kit manual own_ops run run_errors run_fused
          run_keys run_outputs run_ranks selftest store warm)
if(ROWJIT_HAS_CUDA)
  list(APPEND names cuda)
  if(ROWJIT_BUILD_BENCH)
    list(APPEND names gpu_bench)
  endif()
endif()
foreach(name IN LISTS names)
  add_test(NAME tools.${name}
           COMMAND Python3::Interpreter -B -m pytest -q -ra -p no:cacheprovider test_${name}.py
                   --rowjit=$<TARGET_FILE:rowjit_command>
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  # pytest succeeds when it skips everything, which ctest would show as a pass. A failure still shows.
  set_tests_properties(tools.${name} PROPERTIES
                       SKIP_REGULAR_EXPRESSION "SKIPPED.*(qemu|CUDA).*\n[0-9]+ (passed|skipped)")
endforeach()

add_test(NAME bench.demo COMMAND rowjit_demo)
add_test(NAME examples.layer_norm COMMAND rowjit_example_layer_norm)
set(row "-1\\.3416 -0\\.4472 0\\.8944 2\\.6833 ")
add_test(NAME examples.c_api COMMAND rowjit_example_c_api)
set_tests_properties(examples.layer_norm examples.c_api
                     PROPERTIES PASS_REGULAR_EXPRESSION "^${row}${row}\n$")
add_test(NAME examples.train_embedding COMMAND rowjit_example_train_embedding)
# The values are from central differences in f64.
add_test(NAME examples.own_norm COMMAND rowjit_example_own_norm)
set(dx "0\\.208 -0\\.125 -0\\.125 0\\.042 0\\.111 0\\.111 -0\\.444 0\\.222")
set_tests_properties(examples.own_norm PROPERTIES PASS_REGULAR_EXPRESSION "3\\.333\ndx: ${dx}\n")
