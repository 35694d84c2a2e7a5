add_library(
  rowjit_ir OBJECT
  builder.cpp
  format.cpp
  interpreter.cpp
  keyed_interpreter.cpp
  parser.cpp
  printer.cpp
  program.cpp
  storage.cpp
  verifier.cpp
  ops/dedup.cpp
  ops/layer_norm.cpp
  ops/op.cpp
  ops/rms_norm.cpp
  ops/softmax.cpp)
target_link_libraries(rowjit_ir PUBLIC rowjit_internal)
