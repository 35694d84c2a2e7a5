# In C99, and with only the public header, as a user's program is.
add_library(rowjit_c_checks OBJECT checks.c)
target_link_libraries(rowjit_c_checks PUBLIC rowjit::rowjit Threads::Threads)
target_compile_options(rowjit_c_checks PUBLIC -O0)

function(add_c_test name)
  add_executable(rowjit_c_${name} ${name}_test.c)
  target_link_libraries(rowjit_c_${name} PRIVATE rowjit_c_checks ${ARGN})
  add_test(NAME c_api.${name} COMMAND rowjit_c_${name})
  set_tests_properties(c_api.${name} PROPERTIES ENVIRONMENT ROWJIT_CACHE_DIR=off SKIP_RETURN_CODE 77)
endfunction()

add_c_test(ops)
add_c_test(descriptors)
add_c_test(errors)

find_path(ROWJIT_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(ROWJIT_DLPACK_INCLUDE_DIR)
  add_c_test(dlpack)
  target_include_directories(rowjit_c_dlpack SYSTEM PRIVATE ${ROWJIT_DLPACK_INCLUDE_DIR})
else()
  message(STATUS "Leaving out the test against DLPack's own header, which was not found")
endif()

if(ROWJIT_HAS_CUDA)
  add_c_test(cuda rowjit_stand_in rowjit::cuda_headers)
  # Unlike a RUNPATH, an RPATH comes before an LD_LIBRARY_PATH that holds a real driver.
  target_link_options(rowjit_c_cuda PRIVATE LINKER:--disable-new-dtags)
endif()
