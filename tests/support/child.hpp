// Parts of a test that need a process of their own.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace rowjit::test {

/// Whether `work` gives true in a forked child. A child that hangs is ended by an alarm.
bool succeeds_in_child(const std::function<bool()>& work);

/// Runs the current test alone in a new process that has these NAME=value variables besides, and
/// checks that it passes. There `is_fresh_process()` is true, and no CUDA library is loaded yet.
void rerun_in_fresh_process(std::vector<std::string> variables = {});
bool is_fresh_process();

}  // namespace rowjit::test
