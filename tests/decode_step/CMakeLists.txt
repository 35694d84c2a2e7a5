find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

add_library(count_resources MODULE count_resources.c)
target_link_libraries(count_resources PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(count_resources PRIVATE _GNU_SOURCE)
set_target_properties(count_resources PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/shims)

add_test(NAME examples.decode_step
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check.py
                 $<TARGET_FILE:rowjit_example_decode_step> $<TARGET_FILE:count_resources>)
set_tests_properties(examples.decode_step PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
