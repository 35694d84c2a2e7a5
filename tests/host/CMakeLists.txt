add_library(rowjit_plugin MODULE plugin.cpp)
target_link_libraries(rowjit_plugin PRIVATE rowjit_static rowjit_internal)
# Or these would keep it loaded, whatever the library does.
target_link_options(rowjit_plugin PRIVATE LINKER:--exclude-libs,ALL)
target_compile_options(rowjit_plugin PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)

add_executable(rowjit_host host.cpp)
target_link_libraries(rowjit_host PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

foreach(way dlclose exit first-call-in-exit)
  add_test(NAME host.${way}
           COMMAND sh -c "for i in 1 2 3 4 5 6 7 8 9 10; do \"$@\" || exit; done" sh
                   ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:rowjit_host> ${way}
                   $<TARGET_FILE:rowjit_plugin>)
  set_tests_properties(host.${way} PROPERTIES TIMEOUT 120 ENVIRONMENT
                       "ROWJIT_NUM_THREADS=2;ROWJIT_SPECIALIZE=always;ROWJIT_CACHE_CAPACITY=2;ROWJIT_CACHE_DIR=off")
endforeach()

if(ROWJIT_HAS_CUDA)
  add_test(NAME host.exit-in-nvrtc COMMAND rowjit_host exit-in-nvrtc $<TARGET_FILE:rowjit_plugin>)
  set_tests_properties(host.exit-in-nvrtc PROPERTIES TIMEOUT 120 SKIP_REGULAR_EXPRESSION
                                                     "NVRTC was not found")
endif()
