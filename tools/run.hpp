// `rowjit run`: an op on .npy files.
#pragma once

#include <string>
#include <vector>

namespace tools {

/// Each argument is NAME=FILE or NAME=NUMBER.
void run_op(const std::string& op_name, const std::vector<std::string>& arguments);

/// Every op with its inputs, outputs and options, for --help.
std::string describe_ops();

}  // namespace tools
