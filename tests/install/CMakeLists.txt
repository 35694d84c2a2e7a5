find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

foreach(name IN ITEMS package subproject)
  add_test(NAME install.${name}
           COMMAND Python3::Interpreter -B -m pytest -q -ra -p no:cacheprovider test_${name}.py
                   --build=${PROJECT_BINARY_DIR}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()
set_tests_properties(install.package install.subproject PROPERTIES TIMEOUT 1200)

# The tests build it themselves. This gives clang-tidy its flags.
add_library(rowjit_engine OBJECT EXCLUDE_FROM_ALL engine.cpp)
target_link_libraries(rowjit_engine PRIVATE rowjit::rowjit)
