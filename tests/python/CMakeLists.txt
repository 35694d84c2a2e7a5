set(ROWJIT_TEST_PYTHON ${Python_EXECUTABLE} CACHE FILEPATH
    "A Python with pytest, torch, transformers, timm, ml_dtypes and array-api-strict")

function(add_python_test name)
  add_test(NAME python.${name}
           COMMAND ${ROWJIT_TEST_PYTHON} -m pytest -q -ra -p no:cacheprovider ${ARGN}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  # Without bytecode, importing PyTorch takes several times as long.
  set(cache PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/pycache)
  set_tests_properties(
    python.${name} PROPERTIES TIMEOUT 1200 COST 900 SKIP_REGULAR_EXPRESSION
    "SKIPPED.*(CUDA is missing|download).*\n[0-9]+ passed" ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;ROWJIT_CACHE_DIR=off;${cache}")
endfunction()

add_python_test(package --ignore=torch)
add_python_test(torch torch)
