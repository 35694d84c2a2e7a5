rowjit_add_layer(cache)
target_link_libraries(rowjit_cache PUBLIC rowjit_base Threads::Threads PRIVATE xxhash::headers)
set_property(SOURCE lru.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
