find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

add_test(NAME docs.blocks
         COMMAND Python3::Interpreter -B -m pytest -q -ra --tb=short -p no:cacheprovider test_blocks.py
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(
  OUTPUT examples.cpp
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/manual.py
          ${CMAKE_CURRENT_SOURCE_DIR}/examples.cpp.in examples.cpp
  DEPENDS manual.py examples.cpp.in ${pages}
  VERBATIM)
add_executable(rowjit_docs_examples examples.cpp)
target_compile_options(rowjit_docs_examples PRIVATE -O0)
target_link_libraries(rowjit_docs_examples PRIVATE rowjit::rowjit)
if(ROWJIT_HAS_CUDA)
  target_compile_definitions(rowjit_docs_examples PRIVATE TEST_HAS_CUDA)
  target_link_libraries(rowjit_docs_examples PRIVATE rowjit_stand_in rowjit::cuda_headers)
  # Unlike a RUNPATH, an RPATH comes before an LD_LIBRARY_PATH that holds a real driver.
  target_link_options(rowjit_docs_examples PRIVATE LINKER:--disable-new-dtags)
endif()
add_test(NAME docs.cpp COMMAND rowjit_docs_examples)
set_tests_properties(docs.cpp PROPERTIES SKIP_RETURN_CODE 77
                     ENVIRONMENT ROWJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/examples/own_store)
