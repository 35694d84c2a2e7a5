// Which kernels an op has on a back end. Dispatch, warm-up, explain and listings all read it here.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "ir/ops/op.hpp"
#include "jit/layout.hpp"
#include "runtime/kernels/target.hpp"

namespace rowjit::runtime {

class LayoutSet {
 public:
  constexpr LayoutSet(std::initializer_list<jit::Layout> layouts) {
    for (const jit::Layout layout : layouts) bits_ |= 1U << static_cast<int>(layout);
  }

  [[nodiscard]] constexpr bool has(jit::Layout layout) const {
    return (bits_ >> static_cast<int>(layout) & 1) != 0;
  }
  friend bool operator==(LayoutSet, LayoutSet) = default;

 private:
  unsigned bits_ = 0;
};

/// When an ordinary call runs on an exact kernel: one that has its row length built in.
enum class ExactKernels : std::uint8_t {
  kNone,        ///< There are none.
  kIfStored,    ///< Once the length has done enough work, and only if the store has the kernel.
  kWhenEarned,  ///< Once the length has done enough work to repay the compile.
  kAtOnce,
};

/// For a kernel that serves every length.
constexpr jit::SizeClass any_length(Target /*target*/, jit::Layout /*layout*/,
                                    std::int64_t /*cols*/) {
  return {};
}

/// It is plain data, so that a call can choose its kernel with no virtual call.
struct KernelSet {
  LayoutSet layouts = {jit::Layout::contiguous};
  /// Those that a warm-up compiles, whichever layout was recorded.
  LayoutSet always_warmed = {jit::Layout::contiguous};
  /// The layout whose kernel takes any strides.
  jit::Layout any_strides = jit::Layout::contiguous;
  /// The lengths that the class kernel for `cols` serves.
  jit::SizeClass (*size_class)(Target target, jit::Layout layout, std::int64_t cols);
  ExactKernels exact;
  std::int64_t least_split_cols = 0;  ///< The shortest rows that get Layout::split.
  bool has_empty_rows = false;        ///< A kernel for rows without columns, with any strides.
  bool takes_f64 = false;             ///< If not, tensors that hold settings may still be f64.

  [[nodiscard]] bool has_exact() const { return exact != ExactKernels::kNone; }
  [[nodiscard]] bool takes(const ir::Parameter& parameter, DType dtype) const {
    return dtype != DType::f64 || takes_f64 || parameter.holds_settings();
  }
  /// If not, only the interpreter can run the call.
  [[nodiscard]] bool takes(const ir::Op& op, const ir::Signature& signature) const {
    for (std::size_t i = 0; i < op.parameters.size(); ++i) {
      if (signature[i] && !takes(op.parameters[i], *signature[i])) return false;
    }
    return true;
  }
};

}  // namespace rowjit::runtime
