#include "runtime/engine.hpp"

#include <chrono>
#include <system_error>

#include "ir/format.hpp"
#include "jit/compile.hpp"
#include "runtime/float_mode.hpp"
#include "runtime/settings.hpp"

namespace rowjit::runtime {

Executable::Executable(const Descriptor& name, jit::Plan compiled)
    : Compiled{name},
      plan(std::move(compiled)),
      pages(plan.code),
      is_one_function(plan.stages.size() == 1 && !plan.stages[0].across_rows &&
                      plan.stages[0].functions.size() == 1) {
  plan.code = std::vector<std::uint8_t>();
  if (!is_one_function) return;
  std::array<int, ir::kMaxOperands> given = {};
  for (int index = 0, count = 0; index < ir::kMaxOperands; ++index) {
    if (name.signature[index]) given[count++] = index;
  }
  parameters.reserve(plan.stages[0].sources.size());
  for (const jit::Source& source : plan.stages[0].sources)
    parameters.push_back(given[source.index]);
}

}  // namespace rowjit::runtime

namespace rowjit::detail {
namespace {

using runtime::Call;
using runtime::Checked;
using runtime::Executable;
using runtime::log;
using runtime::SharedExecutable;

// An exact kernel saves a nanosecond or two on each row, so this many rows repay its compile.
constexpr std::uint64_t kRowsToSpecialize = 50'000;

SharedExecutable as_executable(cache::Lru::Value value) {
  return runtime::from_cache<Executable>(std::move(value));
}

}  // namespace

Engine::Engine(const Config& config, Isa isa, runtime::KernelCaller caller)
    : config_(config),
      isa_(isa),
      caller_(caller),
      kernels_(
          config.cache_capacity, config.cache_bytes,
          [this](const cache::Lru::Value& value) {
            if (config_.verbose >= 1)
              log("evicted " + print(runtime::from_cache<runtime::Compiled>(value)->descriptor));
          }),
      heat_(kRowsToSpecialize),
      threads_(config.num_threads > 0 ? config.num_threads : runtime::allowed_cpus()) {}

Stats Engine::stats() const {
  const cache::Lru::Counts counts = kernels_.counts();
  return {.hits = counts.hits,
          .misses = counts.misses,
          .compiles = compiles_.load(),
          .evictions = counts.evictions,
          .entries = counts.entries,
          .bytes = counts.bytes,
          .compile_seconds = 1e-9 * static_cast<double>(compile_nanoseconds_.load()),
          .interpreted_calls = interpreted_calls_.load()};
}

SharedExecutable Engine::select(const Call& call, const Checked& checked, jit::Layout layout) {
  if (config_.specialize != Specialize::automatic || config_.cache_capacity == 0) {
    return get(call, checked, layout, config_.specialize == Specialize::always);
  }
  const cache::Key exact =
      key_of(call, checked, static_cast<std::uint32_t>(isa_), layout, {checked.cols, checked.cols});
  const cache::Heat::State heat = heat_.add(exact, checked.rows);
  if (heat == cache::Heat::State::kHot) {
    if (cache::Lru::Value found = kernels_.find(exact)) return as_executable(std::move(found));
    heat_.forget(exact);  // It was evicted, and has to earn its place again.
  }
  return get(call, checked, layout, heat == cache::Heat::State::kJustHot);
}

SharedExecutable Engine::select_best(const Call& call, const Checked& checked, jit::Layout layout) {
  return get(call, checked, layout, config_.specialize != Specialize::never);
}

SharedExecutable Engine::get(const Call& call, const Checked& checked, jit::Layout layout,
                             bool exact) {
  const jit::SizeClass cols = exact ? jit::SizeClass{checked.cols, checked.cols}
                                    : jit::size_class(isa_, layout, checked.cols);
  const cache::Key key = key_of(call, checked, static_cast<std::uint32_t>(isa_), layout, cols);
  if (cache::Lru::Value found = kernels_.find(key)) return as_executable(std::move(found));
  return as_executable(kernels_.find_or_make(
      key, [&] { return compile({call.op, signature_of(call), layout, cols}); }));
}

cache::Lru::Made Engine::compile(const runtime::Descriptor& descriptor) {
  const runtime::FloatMode mode(false);  // Constants are folded and rounded.
  const auto start = std::chrono::steady_clock::now();
  const auto executable = std::make_shared<const Executable>(
      descriptor, jit::compile(build_program(*descriptor.op, descriptor.signature),
                               {isa_, descriptor.layout, descriptor.cols}));
  count_compile(descriptor, runtime::name_of(isa_), start);
  if (!executable->runnable() && (!warned_of_refusal_.exchange(true) || config_.verbose >= 1)) {
    log(formatted("warning: executable memory was refused ({}), so the interpreter runs {}",
                  std::generic_category().message(executable->pages.error()), print(descriptor)));
  }
  return {std::shared_ptr<const runtime::Compiled>(executable), executable->pages.bytes()};
}

void Engine::count_compile(const runtime::Descriptor& descriptor, std::string_view target,
                           std::chrono::steady_clock::time_point start) {
  const std::chrono::nanoseconds time = std::chrono::steady_clock::now() - start;
  compiles_.fetch_add(1, std::memory_order_relaxed);
  compile_nanoseconds_.fetch_add(time.count(), std::memory_order_relaxed);
  if (config_.verbose < 1) return;
  log(formatted("compiled {} for {} in {} us", print(descriptor), target, time.count() / 1000));
}

}  // namespace rowjit::detail
