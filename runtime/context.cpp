#include <algorithm>
#include <rowjit/context.hpp>

#include "runtime/cpu.hpp"
#include "runtime/emulation.hpp"
#include "runtime/engine.hpp"
#include "runtime/settings.hpp"

namespace rowjit {

Context::Context(const Config& config) {
  runtime::check(config);
  const Isa isa =
      config.jit == Jit::off ? Isa::portable : std::min(config.max_isa, runtime::host_cpu().best);
  engine_ = std::make_shared<detail::Engine>(config, isa, nullptr);
}

const Config& Context::config() const { return engine_->config(); }
Isa Context::isa() const { return engine_->isa(); }
Stats Context::stats() const { return engine_->stats(); }

const Context& default_context() {
  // Never destroyed: other threads may still be in a call when the process exits.
  static const Context* const context = new Context(Config::from_environment());
  return *context;
}

Stats stats() { return default_context().stats(); }

Context runtime::make_emulated_context(const Config& config, Isa isa, KernelCaller caller) {
  Context context(config);
  detail::ContextAccess::replace_engine(context,
                                        std::make_shared<detail::Engine>(config, isa, caller));
  return context;
}

}  // namespace rowjit
