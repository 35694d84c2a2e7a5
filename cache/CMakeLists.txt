add_library(rowjit_cache OBJECT lru.cpp)
target_link_libraries(rowjit_cache PUBLIC rowjit_internal Threads::Threads)
target_compile_options(rowjit_cache PRIVATE $<$<CONFIG:Release>:-O3>)
