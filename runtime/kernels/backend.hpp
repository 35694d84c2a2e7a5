// What dispatch, warm-up and `explain` ask of a kind of device. runtime/cpu/backend.hpp and
// runtime/cuda/backend.hpp implement it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <rowjit/context.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/call/call.hpp"
#include "runtime/call/framework.hpp"
#include "runtime/kernels/compiled_kernel.hpp"
#include "runtime/kernels/kernel_set.hpp"
#include "runtime/kernels/listing.hpp"

namespace rowjit::runtime {

namespace cuda {
class Scope;
}

/// What a call on a GPU gets from its caller, beyond an Exec.
struct GpuCaller {
  Framework* framework = nullptr;
  bool checks_addresses = true;        ///< That takes a call of the driver for each.
  const cuda::Scope* scope = nullptr;  ///< That of a call with steps, for each of them.
};

/// A call whose arguments have passed `check`, and where it runs.
struct CheckedCall {
  detail::Dispatcher& dispatcher;
  const Call& call;
  const Checked& checked;
  const Exec& exec;  ///< Its context is ignored.
  GpuCaller caller = {};
};

/// All that a prepared call may need, whatever its strides and its number of rows.
struct Pinned {
  ir::Program program = {};  ///< If the interpreter may have to run it.
  std::array<SharedKernel, jit::kLayouts.size()> kernels = {};  ///< Null where there is none.
  /// For an op with steps, in place of those: one for each. It serves only the step's call that has
  /// these dtypes and rows of this length.
  std::vector<Pinned> steps = {};
  std::uint64_t dtypes = 0;
  std::int64_t cols = -1;

  SharedKernel& operator[](jit::Layout layout) { return kernels[static_cast<std::size_t>(layout)]; }
  /// The kernel for `layout`, or else the one for `fallback`.
  [[nodiscard]] const SharedKernel& find(jit::Layout layout, jit::Layout fallback) const {
    const SharedKernel& kernel = kernels[static_cast<std::size_t>(layout)];
    return kernel ? kernel : kernels[static_cast<std::size_t>(fallback)];
  }
};

/// What runs a call: the Backend of its device, or for an op with steps what calls that for each.
class Runner {
 public:
  /// For memory that starts on a cache line. It also suffices for fewer rows.
  [[nodiscard]] virtual std::int64_t workspace_bytes(const CheckedCall& call) const = 0;
  /// Throws if the call has a workspace that is too small.
  [[nodiscard]] virtual Pinned pin(const CheckedCall& call) const = 0;
  /// Without `pinned`, the kernel comes from the dispatcher's cache.
  virtual void run(const CheckedCall& call, const Pinned* pinned) const = 0;

 protected:
  ~Runner() = default;
};

class Backend : public Runner {
 public:
  struct Compiled {
    SharedKernel kernel;
    std::string code = {};  ///< For the store. Empty if compiling again is as quick as loading.
  };

  [[nodiscard]] virtual const KernelSet& kernels_of(const ir::Op& op) const = 0;
  /// What to tell a user who names a layout that is not among those.
  [[nodiscard]] virtual std::string layout_fault(const Descriptor& descriptor,
                                                 Target target) const = 0;

  /// A kernel to run on this machine.
  [[nodiscard]] virtual Compiled compile(const Descriptor& descriptor, Target target) const = 0;
  /// The code that a store keeps. The target need not be this machine's.
  [[nodiscard]] virtual std::string compile_for_store(const Descriptor& descriptor,
                                                      Target target) const = 0;
  /// Why this machine cannot load that code, or nothing.
  [[nodiscard]] virtual std::string code_fault(std::string_view code) const = 0;
  /// The kernel again, from that code. Throws if the code does not fit the descriptor.
  [[nodiscard]] virtual SharedKernel restore(const Descriptor& descriptor, Target target,
                                             std::string_view code) const = 0;
  /// Adds the Plan and the code to `listing`.
  virtual void list(const Descriptor& descriptor, Target target, ListingDepth depth,
                    Listing& listing) const = 0;

  /// Takes the memory, and the caller of the calls that it makes meanwhile.
  using Borrower = std::function<void(std::byte*, const GpuCaller&)>;
  /// Calls `use` with memory on the call's device, apart from any that `run` takes. Unless a
  /// Backend has its own, that is host memory.
  virtual void lend(const CheckedCall& call, std::int64_t bytes, const Borrower& use) const;

 protected:
  ~Backend() = default;  // Trivial, since a call may outlast the destructors of statics.
};

std::span<const Backend* const> all_backends();
const Backend& backend_of(Device::Kind device);
inline const Backend& backend_of(Target target) {
  return backend_of(target.is_gpu() ? Device::Kind::cuda : Device::Kind::cpu);
}
/// steps/run.cpp has it.
const Runner& step_runner();
inline const Runner& backend_of(const Call& call) {
  return call.op->has_steps ? step_runner() : backend_of(call.data().device().kind);
}

}  // namespace rowjit::runtime
