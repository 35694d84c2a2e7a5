#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>

#include "runtime/engine.hpp"
#include "runtime/geometry.hpp"

namespace rowjit::detail {

/// What stands behind a Prepared. Nothing in it changes once it is made.
class PreparedCall {
 public:
  PreparedCall(const runtime::Call& call, const Exec& exec);
  PreparedCall(const PreparedCall&) = delete;
  PreparedCall& operator=(const PreparedCall&) = delete;

  void run(const Exec& exec) const;
  void run(const runtime::Call& call, const Exec& exec) const;

 private:
  /// A launch that is one call of a kernel, worked out ahead.
  struct Shortcut {
    const runtime::Executable* executable;
    std::int64_t scratch_bytes;
    jit::Arguments arguments;
    std::array<int, jit::kMaxStageOperands> parameters;  // Behind each of the stage's operands.
  };

  enum class Change : std::uint8_t { kNone, kPointersOrScalars, kOther };

  void find_shortcut();
  [[nodiscard]] Change compare(const runtime::Call& call) const;
  [[nodiscard]] bool is_apart(const runtime::Call& call) const;
  void take_shortcut(const jit::Arguments& arguments, const Exec& exec) const;
  void run_checked(const runtime::Call& call, const runtime::Checked& checked,
                   const Exec& exec) const;
  [[nodiscard]] const runtime::Executable* kernel_for(const runtime::Geometry& geometry) const;

  std::shared_ptr<Engine> engine_;
  std::array<Tensor, ir::kMaxOperands> tensors_;
  runtime::Call call_;  // Points into tensors_.
  runtime::Checked checked_;
  std::span<std::byte> workspace_;
  ir::Program program_;
  std::array<runtime::SharedExecutable, 3> kernels_;  // By layout.
  std::optional<Shortcut> shortcut_;
};

}  // namespace rowjit::detail
