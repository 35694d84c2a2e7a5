add_library(rowjit_cache OBJECT entry.cpp file.cpp lru.cpp store.cpp)
target_link_libraries(rowjit_cache PUBLIC rowjit_internal Threads::Threads PRIVATE xxhash::headers)
set_property(SOURCE lru.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
