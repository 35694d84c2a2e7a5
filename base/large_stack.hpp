// For the little that needs more stack than a host's thread or fiber may have.
#pragma once

#include <cstddef>

namespace rowjit {

/// Generated code with a frame up to this size runs on its caller's stack, of 64 KB or more.
inline constexpr std::size_t kMostFrameBytes = 16 << 10;

/// Calls function(state) on this thread, but on a stack of 8 MB. Throws ErrorCode::out_of_memory if
/// there is none to be had.
void on_large_stack(void (*function)(const void* state) noexcept, const void* state);

/// `work` must not throw.
template <class Work>
void on_large_stack(const Work& work) {
  on_large_stack([](const void* erased) noexcept { (*static_cast<const Work*>(erased))(); }, &work);
}

}  // namespace rowjit
