#pragma once

#include <cstddef>
#include <cstdint>

#include "jit/plan.hpp"

namespace rowjit::runtime {

/// Cuts arrays from memory that starts on a cache line. With none, it only adds up their sizes.
struct Arena {
  std::byte* start = nullptr;
  std::int64_t used = 0;

  template <class T>
  T* take(std::int64_t count) {
    T* const array = start == nullptr ? nullptr : reinterpret_cast<T*>(start + used);
    used += jit::padded(count * std::int64_t{sizeof(T)});
    return array;
  }
};

}  // namespace rowjit::runtime
