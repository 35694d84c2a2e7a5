#pragma once

#include <rowjit/context.hpp>

namespace rowjit::runtime {

/// While it lives, calls from this thread run on a host's pool, whatever their context says. So one
/// cache serves PyTorch, whose number of threads may change between calls, and NumPy, which has
/// none.
class LentThreads {
 public:
  LentThreads(const Executor& pool, int threads);
  LentThreads(const LentThreads&) = delete;
  LentThreads& operator=(const LentThreads&) = delete;
  ~LentThreads();

  const Executor* executor;
  int count;

 private:
  const LentThreads* outer_;
};

}  // namespace rowjit::runtime
