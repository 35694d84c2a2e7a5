rowjit_find_cli11()
rowjit_find_zydis()

add_executable(
  rowjit_command
  call.cpp
  disassemble.cpp
  dump.cpp
  elements.cpp
  main.cpp
  npy.cpp
  npy_header.cpp
  output_files.cpp
  request.cpp
  run.cpp
  selftest/backends.cpp
  selftest/dense_problem.cpp
  selftest/keyed_problem.cpp
  selftest/problem.cpp
  selftest/selftest.cpp
  store.cpp)
set_target_properties(rowjit_command PROPERTIES OUTPUT_NAME rowjit)
target_link_libraries(rowjit_command PRIVATE rowjit_static fmt::fmt CLI11::CLI11 Zydis::Zydis
                                             Threads::Threads)
rowjit_unite(rowjit_command)
