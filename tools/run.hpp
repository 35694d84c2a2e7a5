// `rowjit run`: an op on .npy files.
#pragma once

#include <string>
#include <vector>

#include "ir/ops/op.hpp"

namespace rowjit::tools {

/// Fails, listing the ops, if there is no such one.
const ir::Op& find_op(const std::string& name);

/// Each argument is NAME=FILE or NAME=NUMBER.
void run_op(const std::string& op_name, const std::vector<std::string>& arguments, Device device);

}  // namespace rowjit::tools
