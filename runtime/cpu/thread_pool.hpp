// The library's own threads, which all contexts share.
#pragma once

#include <rowjit/context.hpp>

namespace rowjit::runtime {

/// An Executor. The calling thread takes part, and runs whatever no worker does: because the system
/// refused to start one, other calls have them all, or this is a child that was forked after they
/// started. Workers start when they are first needed, and last as long as the process.
void run_on_pool(int count, Task task);

}  // namespace rowjit::runtime
