# A libcuda.so.1 for tests, which interprets PTX on the CPU. It is alone in its folder, so that the
# folder can go into LD_LIBRARY_PATH, and is never installed.
file(GLOB hot_sources CONFIGURE_DEPENDS machine/*.cpp ptx/decode_*.cpp)
file(GLOB sources CONFIGURE_DEPENDS driver/*.cpp machine/*.cpp ptx/*.cpp)

add_library(rowjit_stand_in SHARED ${sources})
target_include_directories(rowjit_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(rowjit_stand_in PRIVATE rowjit::cuda_headers Threads::Threads)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(rowjit_stand_in PRIVATE LINKER:-z,nodelete
                    LINKER:--no-undefined LINKER:--version-script=${exports})
set_target_properties(
  rowjit_stand_in
  PROPERTIES OUTPUT_NAME cuda
             SUFFIX .so.1
             LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/stand_in>
             CXX_VISIBILITY_PRESET hidden
             LINK_DEPENDS ${exports})

# Every GPU test spends its time in the loops over lanes, in any build type. The library runs only
# where it is built, and the host's instruction set changes none of its results.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-march=native STAND_IN_HAS_MARCH_NATIVE)
check_cxx_compiler_flag(-mprefer-vector-width=512 STAND_IN_HAS_VECTOR_WIDTH)
target_compile_options(
  rowjit_stand_in PRIVATE -O1 -fno-math-errno -fno-trapping-math
                          $<$<BOOL:${STAND_IN_HAS_MARCH_NATIVE}>:-march=native>
                          $<$<BOOL:${STAND_IN_HAS_VECTOR_WIDTH}>:-mprefer-vector-width=512>)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O3)
rowjit_unite(rowjit_stand_in)
