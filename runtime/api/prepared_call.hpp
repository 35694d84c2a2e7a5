#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "runtime/kernels/backend.hpp"
#include "runtime/kernels/run.hpp"

namespace rowjit::detail {

/// What stands behind a Prepared. Only `has_run_` changes once it is made.
class PreparedCall {
 public:
  PreparedCall(const runtime::Call& call, const Exec& exec);
  PreparedCall(const PreparedCall&) = delete;
  PreparedCall& operator=(const PreparedCall&) = delete;

  void run(const Exec& exec) const;
  void run(const runtime::Call& call, const Exec& exec) const;

 private:
  enum class Change : std::uint8_t { kNone, kPointersOrScalars, kForm };

  [[nodiscard]] Change compare(const runtime::Call& call) const;
  /// For a call of the prepared form. False if only the full check can tell that it is sound.
  bool try_direct_call(const runtime::Call& call, const Exec& exec) const;
  [[nodiscard]] std::span<std::byte> workspace(const Exec& exec) const {
    return exec.workspace.empty() ? workspace_ : exec.workspace;
  }
  [[nodiscard]] void* stream(const Exec& exec) const {
    return exec.stream != nullptr ? exec.stream : stream_;
  }
  void check_and_run(const runtime::Call& call, const Exec& exec) const;
  void run_checked(const runtime::Call& call, const runtime::Checked& checked,
                   const Exec& exec) const;

  std::shared_ptr<Dispatcher> dispatcher_;
  std::shared_ptr<const void> op_;
  std::array<Tensor, ir::kMaxOperands> tensors_;
  runtime::Call call_;  // Points into tensors_.
  runtime::Checked checked_;
  std::span<std::byte> workspace_;
  void* stream_;
  runtime::Pinned pinned_;
  mutable std::atomic<bool> has_run_ = false;  // On a GPU, only the first call checks addresses.
  // These two are set if the call as prepared is one call of one function on the CPU.
  const runtime::Executable* direct_kernel_ = nullptr;
  std::optional<jit::cpu::Arguments> direct_;
};

}  // namespace rowjit::detail
