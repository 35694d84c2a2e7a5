# What a wheel holds besides the Python files: the extension, the command, and the libraries that
# those need and a bare system lacks, oneTBB among them.
set_target_properties(rowjit_python rowjit_command PROPERTIES INSTALL_RPATH $ORIGIN/lib)
# Unlike a RUNPATH, an RPATH also serves the libraries' own dependencies.
foreach(target rowjit_python rowjit_command)
  set_property(TARGET ${target} APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
endforeach()
install(TARGETS rowjit_python rowjit_command DESTINATION rowjit COMPONENT python)

install(
  CODE [[
    file(GET_RUNTIME_DEPENDENCIES
         EXECUTABLES $<TARGET_FILE:rowjit_command> MODULES $<TARGET_FILE:rowjit_python>
         PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\."
         RESOLVED_DEPENDENCIES_VAR libraries)
    foreach(library IN LISTS libraries)
      # A wheel cannot hold links.
      file(REAL_PATH ${library} real)
      cmake_path(GET library FILENAME name)
      file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/rowjit/lib RENAME ${name})
    endforeach()
  ]]
  COMPONENT python)
