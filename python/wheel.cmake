# What a wheel holds besides the Python files: the extension, the command, and the libraries that
# those need and a bare system lacks, such as Zydis.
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

# The licences of those libraries and of what is compiled in, from the very copies that were used.
foreach(name fmt xbyak xxhash cli11 zydis zycore)
  FetchContent_GetProperties(${name} SOURCE_DIR source)
  if(name STREQUAL zycore)
    FetchContent_GetProperties(zydis SOURCE_DIR source)
    set(source ${source}/dependencies/zycore)
  endif()
  if(IS_DIRECTORY "${source}")
    file(GLOB licenses_${name} ${source}/LICENSE* ${source}/COPYRIGHT)
  else()
    file(GLOB licenses_${name} /usr/share/doc/lib${name}-dev/copyright /usr/share/licenses/${name}/*)
  endif()
endforeach()
file(GLOB licenses_nanobind ${NB_DIR}/../nanobind-*.dist-info/licenses/*)
file(GLOB licenses_robin_map ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h) # At its head.

foreach(name fmt xbyak xxhash cli11 zydis zycore nanobind robin_map)
  if(licenses_${name})
    install(FILES ${licenses_${name}} DESTINATION rowjit/licenses/${name} COMPONENT python)
  else()
    message(WARNING "Found no licence of ${name}. Add it to the wheel before you pass that on.")
  endif()
endforeach()
