#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <filesystem>
#include <rowjit/context.hpp>

#include "base/home.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/cpu/emulation.hpp"
#include "runtime/cpu/features.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit {
namespace {

/// The pool's threads and CUDA's callbacks can outlast any call. So the shared object that this
/// code is linked into stays loaded after `dlclose`, however it was linked.
void stay_loaded() {
  static constinit std::atomic<bool> done = false;
  Dl_info info;
  void* map = nullptr;
  if (done.exchange(true) || dladdr1(&done, &info, &map, RTLD_DL_LINKMAP) == 0) return;
  const char* const name = static_cast<const link_map*>(map)->l_name;
  if (name[0] != '\0') dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

/// The process may change its folder later.
Config with_full_paths(Config config) {
  for (std::optional<std::string>* const path : {&config.cache_dir, &config.record}) {
    std::error_code error;
    const std::string full =
        *path ? std::filesystem::absolute(expand_home(**path), error).string() : "";
    if (!full.empty()) *path = full;
  }
  return config;
}

// Statics are made under the lock, or a forked child could wait for one for ever.
Isa best_isa() {
  const std::lock_guard lock(cache::process_mutex);
  return runtime::host_cpu().best;
}

const Config& environment() {
  const std::lock_guard lock(cache::process_mutex);
  static const Config* const config = new Config(Config::from_environment());
  return *config;
}

}  // namespace

Context::Context(const Config& config) {
  runtime::check(config);
  stay_loaded();
  const Isa isa = config.jit == Jit::off ? Isa::portable : std::min(config.max_isa, best_isa());
  dispatcher_ = std::make_shared<detail::Dispatcher>(with_full_paths(config), isa, nullptr);
}

const Config& Context::config() const { return dispatcher_->config(); }
Isa Context::isa() const { return dispatcher_->isa(); }
Stats Context::stats() const { return dispatcher_->stats(); }

const Context& default_context() {
  // Never destroyed: other threads may still be in a call when the process exits.
  static constinit std::atomic<const Context*> shared = nullptr;
  const Context* context = shared.load(std::memory_order_acquire);
  if (context != nullptr) return *context;
  auto own = std::make_unique<const Context>(environment());
  return shared.compare_exchange_strong(context, own.get()) ? *own.release() : *context;
}

Stats stats() { return default_context().stats(); }

Context runtime::make_emulated_context(const Config& config, Isa isa, KernelCaller caller) {
  Context context(config);
  detail::ContextAccess::replace_dispatcher(
      context, std::make_shared<detail::Dispatcher>(context.config(), isa, caller));
  return context;
}

}  // namespace rowjit
