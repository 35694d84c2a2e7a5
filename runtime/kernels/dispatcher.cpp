#include "runtime/kernels/dispatcher.hpp"

#include <new>

#include "base/format.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/cpu/features.hpp"
#include "runtime/cpu/process_cpus.hpp"

namespace rowjit::detail {

using cache::Heat;
using cache::Lru;
using runtime::Call;
using runtime::Checked;
using runtime::Target;
using runtime::Want;

Dispatcher::Dispatcher(Config config, Isa isa, runtime::KernelCaller caller)
    : kernels_(config.cache_capacity, config.cache_bytes,
               [this](const Lru::Value& value) {
                 if (config_.verbose < 1) return;
                 runtime::log("evicted " +
                              print(runtime::from_cache<runtime::Compiled>(value)->descriptor));
               }),
      config_(std::move(config)),
      isa_(isa),
      caller_(caller),
      loader_(config_),
      threads_(config_.num_threads > 0 ? config_.num_threads : runtime::usable_cpus(),
               config_.executor),
      heat_(runtime::kRowsToSpecialize) {}

Stats Dispatcher::stats() const {
  const Lru::Counts counts = kernels_.counts();
  Stats stats = {.hits = counts.hits,
                 .misses = counts.misses,
                 .evictions = counts.evictions,
                 .entries = counts.entries,
                 .bytes = counts.bytes,
                 .interpreted_calls = interpreted_calls_.load()};
  loader_.add_counts(stats);
  return stats;
}

void Dispatcher::count_interpreted_call(const ir::Op& op) {
  if (config_.jit == Jit::cache_only) {
    throw Error(
        ErrorCode::missing_kernel,
        formatted("{}: ROWJIT_JIT is cache-only, and only the interpreter could run this: {}",
                  op.name,
                  isa_ == Isa::portable ? "the back end is " + describe_back_end(*this)
                                        : "f64 has no kernels"));
  }
  interpreted_calls_.fetch_add(1, std::memory_order_relaxed);
}

std::optional<Want> Dispatcher::fixed_want(const ir::Op& op, Target target) const {
  if (config_.specialize == Specialize::never) return Want::kClass;
  if (config_.specialize == Specialize::always) return Want::kExact;
  if (target.is_gpu()) {
    // Row lengths vary, but a model has only a few widths of embedding.
    if (op.is_keyed()) return Want::kExact;
    if (!config_.cache_dir && !config_.record) return Want::kClass;
  }
  return config_.cache_capacity == 0 ? std::optional(Want::kClass) : std::nullopt;
}

Lru::Value Dispatcher::choose(const Call& call, const Checked& checked, Target target,
                              jit::Layout layout) {
  if (const std::optional<Want> want = fixed_want(*call.op, target))
    return find(call, checked, target, layout, *want);
  const cache::Key exact = key_of(*call.op, checked.dtypes, checked.options, target, layout,
                                  {checked.cols, checked.cols});
  const Heat::State heat = heat_.add(exact, checked.rows);
  if (heat == Heat::State::kHot) {
    if (Lru::Value found = kernels_.find(exact)) return found;
    heat_.forget(exact);  // It was evicted, and has to earn its place again.
  }
  if (heat != Heat::State::kJustHot) return find(call, checked, target, layout, Want::kClass);
  // An exact kernel would seldom repay NVRTC's time.
  return find(call, checked, target, layout, target.is_gpu() ? Want::kExactIfStored : Want::kExact);
}

Lru::Value Dispatcher::find(const Call& call, const Checked& checked, Target target,
                            jit::Layout layout, Want want) {
  if (want >= Want::kExact && has_exact_kernels(*call.op, target)) {
    const jit::SizeClass cols = {checked.cols, checked.cols};
    if (want == Want::kExact && config_.jit != Jit::cache_only)
      return find_or_supply(call, checked, target, layout, cols, true);
    const cache::Key key = key_of(*call.op, checked.dtypes, checked.options, target, layout, cols);
    if (heat_.state(key) != Heat::State::kHopeless) {
      if (Lru::Value found = find_or_supply(call, checked, target, layout, cols, false))
        return found;
      heat_.give_up(key);
    }
  }
  return find_or_supply(call, checked, target, layout,
                        class_of(*call.op, target, layout, checked.cols),
                        want != Want::kClassIfStored);
}

Lru::Value Dispatcher::find_or_supply(const Call& call, const Checked& checked, Target target,
                                      jit::Layout layout, jit::SizeClass cols, bool needed) {
  const cache::Key key = key_of(*call.op, checked.dtypes, checked.options, target, layout, cols);
  try {
    Lru::Value found = kernels_.find(key);
    // This goes round again if it has waited for a thread that did not need the kernel.
    for (bool first = true; !found && (first || needed); first = false) {
      found = kernels_.find_or_make(key, [&] {
        return loader_.supply({call.op, signature_of(call), layout, cols}, target, needed);
      });
    }
    return found;
  } catch (const std::bad_alloc&) {
    runtime::refuse(*call.op, "kernel", "could not allocate the memory to make it",
                    ErrorCode::out_of_memory);
  }
}

std::string describe_back_end(const Dispatcher& dispatcher) {
  const runtime::Cpu& cpu = runtime::host_cpu();
  std::string why =
      cpu.lacking.empty() ? "the best there is" : "this CPU or its system lacks " + cpu.lacking;
  if (dispatcher.isa() < cpu.best) why = "the best that ROWJIT_MAX_ISA allows";
  if (dispatcher.config().jit == Jit::off) why = "ROWJIT_JIT is off";
  return formatted("{} ({})", runtime::name_of(dispatcher.isa()), why);
}

}  // namespace rowjit::detail
