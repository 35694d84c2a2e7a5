# What `cmake --install` gives. No file names the prefix, so it may be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rowjit)
set(staged ${PROJECT_BINARY_DIR}/package)

install(
  TARGETS ${ROWJIT_LIBRARY}
  EXPORT rowjit
  ARCHIVE COMPONENT rowjit_development
  LIBRARY COMPONENT rowjit_runtime NAMELINK_COMPONENT rowjit_development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/rowjit TYPE INCLUDE COMPONENT rowjit_development)
if(TARGET rowjit_command)
  install(TARGETS rowjit_command COMPONENT rowjit_command)
  # Lets the command find the Zydis that it was linked to.
  if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
    set_property(TARGET rowjit_command PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endif()

install(EXPORT rowjit FILE rowjit-targets.cmake NAMESPACE rowjit:: DESTINATION ${package_dir}
        COMPONENT rowjit_development)
configure_file(${CMAKE_CURRENT_LIST_DIR}/rowjit-config.cmake.in ${staged}/rowjit-config.cmake @ONLY)
write_basic_package_version_file(${staged}/rowjit-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${staged}/rowjit-config.cmake ${staged}/rowjit-config-version.cmake
        DESTINATION ${package_dir} COMPONENT rowjit_development)

set(pc_prefix ${CMAKE_INSTALL_PREFIX})
cmake_path(RELATIVE_PATH pc_prefix BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
# A folder that is given as an absolute path replaces the prefix.
cmake_path(APPEND pc_includedir "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})
cmake_path(APPEND pc_libdir "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
set(pc_libraries "")
# Not private: there is only one library, so linking it must work without --static.
if(NOT BUILD_SHARED_LIBS)
  foreach(library IN LISTS ROWJIT_CXX_RUNTIME CMAKE_DL_LIBS)
    string(APPEND pc_libraries "-l${library} ")
  endforeach()
  string(APPEND pc_libraries -pthread)
endif()
configure_file(${CMAKE_CURRENT_LIST_DIR}/rowjit.pc.in ${staged}/rowjit.pc @ONLY)
install(FILES ${staged}/rowjit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT rowjit_development)
