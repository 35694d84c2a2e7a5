add_library(
  rowjit_ir OBJECT
  builder.cpp
  error_bound.cpp
  format.cpp
  interpreter.cpp
  key_hash.cpp
  keyed_interpreter.cpp
  own/definition.cpp
  own/grad.cpp
  own/op.cpp
  own/shift.cpp
  parser.cpp
  passes.cpp
  printer.cpp
  program.cpp
  select_interpreter.cpp
  selection.cpp
  storage.cpp
  verifier.cpp
  ops/cross_entropy.cpp
  ops/dedup.cpp
  ops/group_norm.cpp
  ops/layer_norm.cpp
  ops/op.cpp
  ops/rms_norm.cpp
  ops/softmax.cpp
  ops/top_k.cpp)
target_link_libraries(rowjit_ir PUBLIC rowjit_internal)
# These also run the scalar stages of compiled Plans.
set_property(SOURCE interpreter.cpp storage.cpp
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> -fno-math-errno -fno-trapping-math)
rowjit_unite(rowjit_ir)
