// What stands behind a Context: it chooses the kernel for a call, and keeps it.
#pragma once

#include <atomic>
#include <memory>
#include <rowjit/context.hpp>

#include "base/large_stack.hpp"
#include "cache/heat.hpp"
#include "cache/lru.hpp"
#include "runtime/call/call.hpp"
#include "runtime/cpu/emulation.hpp"
#include "runtime/cpu/executable.hpp"
#include "runtime/cpu/threads.hpp"
#include "runtime/kernels/kernel_set.hpp"
#include "runtime/kernels/loader.hpp"

namespace rowjit::runtime {

/// An exact kernel saves a nanosecond or two on each row, so this many rows repay its compile.
inline constexpr std::uint64_t kRowsToSpecialize = 50'000;

/// `dtypes` is as in Checked.
inline cache::Key key_of(const ir::Op& op, std::uint64_t dtypes, ir::OptionStates options,
                         Target target, jit::Layout layout, jit::SizeClass cols) {
  return {reinterpret_cast<std::uintptr_t>(&op),
          dtypes,
          cols.min,
          cols.max,
          options.bits << 8 | static_cast<std::uint32_t>(layout),
          target.number()};
}

/// Which kernel is asked for. The class kernel stands in for an exact one that cannot be had.
enum class KernelChoice : std::uint8_t {
  kClass,
  kClassIfStored,  ///< Or else null.
  kExact,
  kExactIfStored,
};

/// The kernels that could run a call: a class kernel, and perhaps an exact one.
struct KernelQuery {
  const Call& call;
  const Checked& checked;
  const KernelSet& kernels;
  Target target;
  jit::Layout layout;
};

}  // namespace rowjit::runtime

namespace rowjit::detail {

class Dispatcher {
 public:
  Dispatcher(Config config, Isa isa, runtime::KernelCaller caller);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] Isa isa() const { return isa_; }
  [[nodiscard]] Stats stats() const;
  runtime::Threads& threads() { return threads_; }
  runtime::KernelLoader& loader() { return loader_; }
  [[nodiscard]] const cache::Lru& kernels() const { return kernels_; }
  cache::Heat& heat() { return heat_; }

  /// What an ordinary call asks for. Nothing if that goes by the work done at its length.
  [[nodiscard]] std::optional<runtime::KernelChoice> fixed_choice(
      const runtime::KernelSet& kernels) const;
  /// What a prepared call asks for.
  [[nodiscard]] runtime::KernelChoice prepared_choice() const {
    return config_.specialize == Specialize::never ? runtime::KernelChoice::kClass
                                                   : runtime::KernelChoice::kExact;
  }
  /// For an ordinary call: the class kernel, or the exact one if the settings ask for that or the
  /// length has earned it.
  cache::Lru::Value choose(const runtime::KernelQuery& query);
  cache::Lru::Value find(const runtime::KernelQuery& query, runtime::KernelChoice choice);

  /// Throws if the settings forbid it.
  void count_interpreted_call(const ir::Op& op);

  void invoke(const runtime::Executable& executable, const jit::cpu::FunctionCode& function,
              const jit::cpu::Arguments& arguments, std::byte* scratch) const {
    invoke(executable, function, &arguments, scratch);
  }
  void invoke(const runtime::Executable& executable, const jit::cpu::FunctionCode& function,
              const void* arguments, void* scratch) const {
    const std::byte* const entry = executable.pages.start() + function.entry;
    if (caller_ != nullptr) [[unlikely]] {
      return caller_(entry, arguments, scratch);
    }
    if (function.frame_bytes > kMostFrameBytes) [[unlikely]] {
      return on_large_stack([=] { call_generated(entry, arguments, scratch); });
    }
    call_generated(entry, arguments, scratch);
  }

 private:
  // UBSan would look for a signature ahead of the code.
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  static void call_generated(const std::byte* entry, const void* arguments, void* scratch) {
    reinterpret_cast<jit::cpu::EntryPoint>(reinterpret_cast<std::uintptr_t>(entry))(arguments,
                                                                                    scratch);
  }

  cache::Lru::Value find_or_load(const runtime::KernelQuery& query, jit::SizeClass cols,
                                 bool needed);

  cache::Lru kernels_;
  Config config_;
  Isa isa_;
  runtime::KernelCaller caller_;
  runtime::KernelLoader loader_;
  runtime::Threads threads_;
  cache::Heat heat_;
  std::atomic<std::uint64_t> interpreted_calls_ = 0;
};

struct ContextAccess {
  static const std::shared_ptr<Dispatcher>& dispatcher(const Context& context) {
    return context.dispatcher_;
  }
  static const std::shared_ptr<Dispatcher>& dispatcher(const Exec& exec) {
    return dispatcher(exec.context != nullptr ? *exec.context : default_context());
  }
  static void replace_dispatcher(Context& context, std::shared_ptr<Dispatcher> dispatcher) {
    context.dispatcher_ = std::move(dispatcher);
  }
};

/// Such as "avx2 (the best there is)".
std::string describe_back_end(const Dispatcher& dispatcher);

}  // namespace rowjit::detail
