// The workspace and arguments of a Plan that groups keys: a memset unless they are few, one launch
// for the keys, and one for the rows if there are any.
#pragma once

#include <span>

#include "jit/cuda/arguments.hpp"
#include "jit/cuda/plan.hpp"
#include "runtime/call/call.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

class KeyedLaunch {
 public:
  KeyedLaunch(const jit::cuda::Plan& plan, const Call& call, const Checked& checked,
              const Scope& scope);

  /// For memory that starts on a cache line. It also suffices for fewer keys.
  [[nodiscard]] std::int64_t workspace_bytes() const { return workspace_bytes_; }
  void run(const Module& module, CUdeviceptr workspace) const;

 private:
  /// Sets the arrays' addresses. Gives the bytes in all.
  std::int64_t lay_out(CUdeviceptr workspace, jit::cuda::KeyedArguments& arguments) const;
  [[nodiscard]] std::int64_t chunks() const;
  [[nodiscard]] bool is_aligned() const;

  const jit::cuda::Plan& plan_;
  const jit::GroupStage& group_;
  const jit::SegmentStage* segment_;  // Null if no rows are stored.
  const Call& call_;
  const Scope& scope_;
  ir::KeyedBinding binding_;
  std::int64_t workspace_bytes_;
};

}  // namespace rowjit::runtime::cuda
