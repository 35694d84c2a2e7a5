# The static and the shared library, which are made of the same objects.

# What a C compiler leaves out when it links: the C++ runtime.
set(ROWJIT_CXX_RUNTIME ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER ROWJIT_CXX_RUNTIME INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|c\\+\\+abi|m)$")
list(REMOVE_DUPLICATES ROWJIT_CXX_RUNTIME)

function(rowjit_add_library name type)
  add_library(${name} ${type} $<TARGET_OBJECTS:rowjit_base>
                              $<TARGET_OBJECTS:rowjit_ir> $<TARGET_OBJECTS:rowjit_jit>
                              $<TARGET_OBJECTS:rowjit_cache> $<TARGET_OBJECTS:rowjit_runtime>)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME rowjit EXPORT_NAME rowjit)
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # CMake refuses a feature of C++ in a project that has only C.
  target_compile_features(${name} INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

# What uses rowjit's internals links this: the command, the tests and the Python extension.
rowjit_add_library(rowjit_static STATIC)
foreach(library IN LISTS ROWJIT_CXX_RUNTIME)
  target_link_libraries(rowjit_static INTERFACE $<$<LINK_LANGUAGE:C>:${library}>)
endforeach()

if(BUILD_SHARED_LIBS)
  rowjit_add_library(rowjit_shared SHARED)
  set(exports ${PROJECT_BINARY_DIR}/exports.map)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/exports.map.in ${exports} @ONLY)
  set_target_properties(rowjit_shared PROPERTIES VERSION ${PROJECT_VERSION} LINK_DEPENDS ${exports}
                                                 SOVERSION ${PROJECT_VERSION_MAJOR})
  # The pool's threads and CUDA's callbacks can outlast a dlclose.
  target_link_options(rowjit_shared PRIVATE LINKER:-z,nodelete LINKER:--version-script=${exports})
  set_target_properties(rowjit_static PROPERTIES EXCLUDE_FROM_ALL ON)
  set(ROWJIT_LIBRARY rowjit_shared)
else()
  set(ROWJIT_LIBRARY rowjit_static)
endif()
add_library(rowjit::rowjit ALIAS ${ROWJIT_LIBRARY})
