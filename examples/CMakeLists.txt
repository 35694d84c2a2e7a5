add_executable(rowjit_example_layer_norm layer_norm.cpp)
target_link_libraries(rowjit_example_layer_norm PRIVATE rowjit::rowjit)

add_executable(rowjit_example_train_embedding train_embedding.cpp)
target_link_libraries(rowjit_example_train_embedding PRIVATE rowjit::rowjit)

add_executable(rowjit_example_own_norm own_norm.cpp)
target_link_libraries(rowjit_example_own_norm PRIVATE rowjit::rowjit)

add_executable(rowjit_example_decode_step decode_step.cpp)
target_link_libraries(rowjit_example_decode_step PRIVATE rowjit::rowjit Threads::Threads)

add_executable(rowjit_example_c_api c_api.c)
target_link_libraries(rowjit_example_c_api PRIVATE rowjit::rowjit)
