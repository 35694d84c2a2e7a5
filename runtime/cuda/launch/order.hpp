// The launches of a Plan that orders: a block for each row, and a warp that reports bad data.
#pragma once

#include "jit/cuda/arguments.hpp"
#include "jit/cuda/order.hpp"
#include "runtime/call/call.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

class OrderLaunch {
 public:
  OrderLaunch(const jit::OrderStage& stage, const Call& call, const Checked& checked,
              const Scope& scope);

  /// For memory that starts on a cache line. It also suffices for fewer rows.
  [[nodiscard]] std::int64_t workspace_bytes() const {
    return fault_bytes_ + room_ * (4 + size_of(stage_.dtype()));
  }
  void run(const Module& module, CUdeviceptr workspace) const;

 private:
  const jit::OrderStage& stage_;
  const Call& call_;
  const Checked& checked_;
  const Scope& scope_;
  std::int64_t blocks_, stretch_;
  std::int64_t room_;  // The keys that all blocks can pack.
  std::int64_t fault_bytes_;
};

}  // namespace rowjit::runtime::cuda
