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
using runtime::ExactKernels;
using runtime::KernelChoice;
using runtime::KernelQuery;

namespace {

cache::Key key_for(const KernelQuery& query, jit::SizeClass cols) {
  return key_of(*query.call.op, query.checked.dtypes, query.checked.options, query.target,
                query.layout, cols);
}

}  // namespace

Dispatcher::Dispatcher(Config config, Isa isa, runtime::KernelCaller caller)
    : kernels_(config.cache_capacity, config.cache_bytes,
               [this](const Lru::Value& value) {
                 if (config_.verbose < 1) return;
                 runtime::log("evicted " + print(runtime::from_cache(value)->descriptor));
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
                                        : "executable memory was refused"));
  }
  interpreted_calls_.fetch_add(1, std::memory_order_relaxed);
}

std::optional<KernelChoice> Dispatcher::fixed_choice(const runtime::KernelSet& kernels) const {
  if (config_.specialize == Specialize::never) return KernelChoice::kClass;
  if (config_.specialize == Specialize::always || kernels.exact == ExactKernels::kAtOnce)
    return KernelChoice::kExact;
  // Counting the work pays only if an exact kernel could come of it.
  const bool counts =
      kernels.exact == ExactKernels::kWhenEarned || config_.cache_dir || config_.record;
  return counts && config_.cache_capacity > 0 ? std::nullopt : std::optional(KernelChoice::kClass);
}

Lru::Value Dispatcher::choose(const KernelQuery& query) {
  if (const std::optional<KernelChoice> choice = fixed_choice(query.kernels))
    return find(query, *choice);
  const cache::Key exact = key_for(query, {query.checked.cols, query.checked.cols});
  const Heat::State heat = heat_.add(exact, query.checked.rows);
  if (heat == Heat::State::kHot) {
    if (Lru::Value found = kernels_.find(exact)) return found;
    heat_.forget(exact);  // It was evicted, and has to earn its place again.
  }
  if (heat != Heat::State::kJustHot) return find(query, KernelChoice::kClass);
  return find(query, query.kernels.exact == ExactKernels::kWhenEarned
                         ? KernelChoice::kExact
                         : KernelChoice::kExactIfStored);
}

Lru::Value Dispatcher::find(const KernelQuery& query, KernelChoice choice) {
  const std::int64_t length = query.checked.cols;
  if (choice >= KernelChoice::kExact && query.kernels.has_exact()) {
    const jit::SizeClass cols = {length, length};
    if (choice == KernelChoice::kExact && config_.jit != Jit::cache_only)
      return find_or_load(query, cols, true);
    const cache::Key key = key_for(query, cols);
    if (heat_.state(key) != Heat::State::kHopeless) {
      if (Lru::Value found = find_or_load(query, cols, false)) return found;
      heat_.give_up(key);
    }
  }
  return find_or_load(query, query.kernels.size_class(query.target, query.layout, length),
                      choice != KernelChoice::kClassIfStored);
}

Lru::Value Dispatcher::find_or_load(const KernelQuery& query, jit::SizeClass cols, bool needed) {
  const Call& call = query.call;
  const cache::Key key = key_for(query, cols);
  try {
    Lru::Value found = kernels_.find(key);
    // This goes round again if it has waited for a thread that did not need the kernel.
    for (bool first = true; !found && (first || needed); first = false) {
      found = kernels_.find_or_make(key, [&] {
        return loader_.load_or_compile({call.op, signature_of(call), query.layout, cols},
                                       query.target, needed);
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
