#pragma once

#include <cstddef>
#include <map>
#include <string>

namespace rowjit::stand_in {

struct Cubin {
  int arch = 0;
  std::size_t bytes = 0;
  std::string ptx;                       ///< Empty unless it was compiled with -lineinfo.
  std::map<std::string, int> registers;  ///< For each thread of each kernel.
};

bool is_cubin(const char* image);
/// As cuModuleLoadData is given no size, the image is trusted to be whole.
Cubin read_cubin(const char* image);

}  // namespace rowjit::stand_in
