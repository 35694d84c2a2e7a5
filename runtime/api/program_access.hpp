// What stands behind the classes of <rowjit/ir.hpp>.
#pragma once

#include <memory>
#include <rowjit/ir.hpp>
#include <utility>

#include "ir/user/op.hpp"

namespace rowjit::detail {

struct IrAccess {
  /// Null for a number.
  static const std::shared_ptr<Draft>& draft(const Value& value) { return value.draft_; }
  static ir::NodeId node(const Value& value) { return value.node_; }
  static double number(const Value& value) { return value.number_; }
  static Value value(std::shared_ptr<Draft> draft, ir::NodeId node) {
    Value result = 0;
    result.draft_ = std::move(draft);
    result.node_ = node;
    return result;
  }

  static Program program(std::shared_ptr<const ir::UserOp> op) { return Program(std::move(op)); }
  static const ir::UserOp& op(const Program& program) {
    return *static_cast<const ir::UserOp*>(program.op_.get());
  }
};

}  // namespace rowjit::detail
