// `rowjit run`: an op on .npy files.
#pragma once

#include <rowjit/detail/tooling.hpp>
#include <string>
#include <vector>

namespace tools {

/// Fails, listing the ops, if there is no such one.
rowjit::detail::OpSummary find_op(const std::string& name);

/// Each argument is NAME=FILE or NAME=NUMBER.
void run_op(const std::string& op_name, const std::vector<std::string>& arguments,
            rowjit::Device device);

}  // namespace tools
