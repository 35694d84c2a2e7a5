rowjit_find_cli11()
rowjit_find_zydis()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(rowjit_command ${sources})
target_include_directories(rowjit_command PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(rowjit_command PROPERTIES OUTPUT_NAME rowjit)
target_link_libraries(rowjit_command PRIVATE rowjit_static fmt::fmt CLI11::CLI11 Zydis::Zydis
                                             Threads::Threads)
rowjit_unite(rowjit_command)
