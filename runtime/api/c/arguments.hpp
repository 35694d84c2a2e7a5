// From a list of named arguments to a call.
#pragma once

#include <rowjit/rowjit.h>

#include <array>
#include <cstddef>

#include "runtime/api/c/constraints.hpp"
#include "runtime/call/by_name.hpp"

namespace rowjit::runtime::c_api {

/// A call that keeps its op's constraints, and the tensors that it points to. It allocates nothing.
class Arguments {
 public:
  Arguments(const ir::Op& op, const Constraints& constraints, const rowjit_arg* args,
            std::size_t count, Outputs outputs);

  const Call& call() const { return call_; }

 private:
  void add(const ir::Op& op, const rowjit_arg& arg);

  std::array<Tensor, ir::kMaxOperands> tensors_;
  Call call_;
};

Exec import_exec(const ir::Op& op, const rowjit_exec* exec);

}  // namespace rowjit::runtime::c_api
