find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# Our warning flags are not for nanobind's own library.
get_directory_property(options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
nanobind_add_module(
  rowjit_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN rowjit
  src/array.cpp
  src/dlpack.cpp
  src/formulas.cpp
  src/function.cpp
  src/module.cpp
  src/numpy.cpp
  src/pages.cpp
  src/torch.cpp
  src/torch_kinds.cpp
  src/torch_shortcuts.cpp
  src/torch_threads.cpp)
target_compile_options(rowjit_python PRIVATE ${options})
target_compile_definitions(rowjit_python PRIVATE NPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION)
target_link_libraries(rowjit_python PRIVATE rowjit_static rowjit_internal Python::NumPy ${CMAKE_DL_LIBS})
target_link_options(rowjit_python PRIVATE LINKER:--exclude-libs,ALL)
rowjit_unite(rowjit_python)

# The build folder's python/ can be put on PYTHONPATH.
set(package ${CMAKE_CURRENT_BINARY_DIR}/rowjit)
set_target_properties(rowjit_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/rowjit rowjit/*)
list(FILTER parts EXCLUDE REGEX "^__pycache__$|\\.so$")
foreach(part IN LISTS parts)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/rowjit/${part} ${package}/${part} SYMBOLIC)
endforeach()
if(TARGET rowjit_command) # As in a wheel, where `python -m rowjit` starts it.
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/rowjit ${package}/rowjit SYMBOLIC)
endif()

if(SKBUILD)
  include(wheel.cmake)
endif()
