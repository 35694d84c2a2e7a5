// A user's Definition as an Op, which the runtime treats like any other.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/ops/op.hpp"
#include "ir/user/definition.hpp"
#include "ir/user/steps.hpp"

namespace rowjit::ir {

struct UserOp : std::enable_shared_from_this<UserOp> {
  UserOp(Definition finished, std::string printed, Steps cut = {});
  UserOp(const UserOp&) = delete;
  UserOp& operator=(const UserOp&) = delete;

  Definition definition;
  std::string text;
  Steps steps;
  std::vector<Parameter> parameters;  ///< One for each operand.
  std::vector<Option> options;
  Op op;  ///< It points into the fields above.
};

/// Keeps a user's op alive, and thus its address from being used again.
inline std::shared_ptr<const Op> hold(const Op& op) {
  return {op.user != nullptr ? op.user->shared_from_this() : nullptr, &op};
}

}  // namespace rowjit::ir
