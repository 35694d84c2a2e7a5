find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

foreach(name IN ITEMS check_layers cpus environment inspect run run_errors run_outputs)
  add_test(NAME tools.${name}
           COMMAND Python3::Interpreter -B -m pytest -q -ra -p no:cacheprovider test_${name}.py
                   --rowjit=$<TARGET_FILE:rowjit_command>
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()
# pytest succeeds when it skips everything, which ctest would show as a pass.
set_tests_properties(tools.cpus PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED.*qemu")

add_test(NAME examples.demo COMMAND rowjit_demo)
add_test(NAME examples.layer_norm COMMAND rowjit_example_layer_norm)
set(row "-1\\.3416 -0\\.4472 0\\.8944 2\\.6833 ")
set_tests_properties(examples.layer_norm PROPERTIES PASS_REGULAR_EXPRESSION "^${row}${row}\n$")
