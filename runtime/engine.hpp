// What stands behind a Context: it finds or compiles the kernel for a call.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <rowjit/context.hpp>

#include "cache/heat.hpp"
#include "cache/lru.hpp"
#include "ir/own/op.hpp"
#include "jit/plan.hpp"
#include "runtime/call.hpp"
#include "runtime/code_pages.hpp"
#include "runtime/descriptor.hpp"
#include "runtime/emulation.hpp"
#include "runtime/threads.hpp"

namespace rowjit::runtime {

/// What the cache holds, for any target.
struct Compiled {
  Descriptor descriptor;
  std::shared_ptr<const void> op = hold(*descriptor.op);  ///< Its address is in the key.
};

template <class Kind>
std::shared_ptr<const Kind> from_cache(cache::Lru::Value value) {
  return std::static_pointer_cast<const Kind>(
      std::static_pointer_cast<const Compiled>(std::move(value)));
}

inline cache::Key key_of(const Call& call, const Checked& checked, std::uint32_t target,
                         jit::Layout layout, jit::SizeClass cols) {
  return {reinterpret_cast<std::uintptr_t>(call.op), checked.dtypes, cols.min, cols.max,
          static_cast<std::uint32_t>(layout),        target};
}

/// An x86 Plan in executable memory.
struct Executable : Compiled {
  Executable(const Descriptor& name, jit::Plan compiled);

  /// If not, the system refused the memory, and the interpreter must do.
  [[nodiscard]] bool runnable() const { return pages.start() != nullptr; }

  jit::Plan plan;
  CodePages pages;
  bool is_one_function;         ///< Along the rows.
  std::vector<int> parameters;  ///< If so, those of the op that are behind its operands.
};

using SharedExecutable = std::shared_ptr<const Executable>;

}  // namespace rowjit::runtime

namespace rowjit::detail {

class Engine {
 public:
  Engine(const Config& config, Isa isa, runtime::KernelCaller caller);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] Isa isa() const { return isa_; }
  [[nodiscard]] Stats stats() const;
  runtime::Threads& threads() { return threads_; }
  cache::Lru& kernels() { return kernels_; }

  /// The class kernel, or the exact one if it is wanted or has been earned.
  runtime::SharedExecutable select(const runtime::Call& call, const runtime::Checked& checked,
                                   jit::Layout layout);
  /// The exact kernel, unless those are turned off.
  runtime::SharedExecutable select_best(const runtime::Call& call, const runtime::Checked& checked,
                                        jit::Layout layout);
  /// The class kernel, or the exact one.
  runtime::SharedExecutable get(const runtime::Call& call, const runtime::Checked& checked,
                                jit::Layout layout, bool exact);

  void count_compile(const runtime::Descriptor& descriptor, std::string_view target,
                     std::chrono::steady_clock::time_point start);
  void count_interpreted_call() { interpreted_calls_.fetch_add(1, std::memory_order_relaxed); }

  void invoke(const runtime::Executable& executable, const jit::Stage::Function& function,
              const jit::Arguments& arguments, std::byte* scratch) const {
    invoke(executable, function, &arguments, scratch);
  }
  void invoke(const runtime::Executable& executable, const jit::Stage::Function& function,
              const void* arguments, void* scratch) const {
    const std::byte* const entry = executable.pages.start() + function.entry;
    if (caller_ != nullptr) [[unlikely]] {
      return caller_(entry, arguments, scratch);
    }
    reinterpret_cast<jit::Kernel>(reinterpret_cast<std::uintptr_t>(entry))(arguments, scratch);
  }

 private:
  cache::Lru::Made compile(const runtime::Descriptor& descriptor);

  Config config_;
  Isa isa_;
  runtime::KernelCaller caller_;
  cache::Lru kernels_;
  cache::Heat heat_;
  runtime::Threads threads_;
  std::atomic<std::uint64_t> compiles_ = 0, compile_nanoseconds_ = 0, interpreted_calls_ = 0;
  std::atomic<bool> warned_of_refusal_ = false;
};

struct ContextAccess {
  static const std::shared_ptr<Engine>& engine(const Context& context) { return context.engine_; }
  static const std::shared_ptr<Engine>& engine(const Exec& exec) {
    return engine(exec.context != nullptr ? *exec.context : default_context());
  }
  static void replace_engine(Context& context, std::shared_ptr<Engine> engine) {
    context.engine_ = std::move(engine);
  }
};

}  // namespace rowjit::detail
