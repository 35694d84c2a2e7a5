find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

set(names package subproject)
if(ROWJIT_BUILD_PYTHON)
  list(APPEND names wheel)
endif()
foreach(name IN LISTS names)
  add_test(NAME install.${name}
           COMMAND Python3::Interpreter -B -m pytest -q -ra -p no:cacheprovider test_${name}.py
                   --build=${PROJECT_BINARY_DIR}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(install.${name} PROPERTIES TIMEOUT 2400 COST 500)
endforeach()

# The tests build it themselves. This gives clang-tidy its flags.
add_library(rowjit_engine OBJECT EXCLUDE_FROM_ALL engine.cpp)
target_link_libraries(rowjit_engine PRIVATE rowjit::rowjit)
