#include "runtime/kernels/loader.hpp"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>

#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/kernels/backend.hpp"
#include "runtime/kernels/perf_map.hpp"
#include "runtime/kernels/store/kernels.hpp"

namespace rowjit::runtime {
namespace {

using cache::Lru;
using Clock = std::chrono::steady_clock;

std::int64_t nanoseconds_since(Clock::time_point start) {
  return std::chrono::nanoseconds(Clock::now() - start).count();
}

}  // namespace

KernelLoader::KernelLoader(const Config& config) : config_(config) {
  if (config.cache_dir) store_.emplace(*config.cache_dir);
  if (config.record) recorder_.emplace(*config.record);
}

void KernelLoader::add_counts(Stats& stats) const {
  stats.compiles = compiles_.load();
  stats.disk_hits = disk_hits_.load();
  stats.compile_seconds = 1e-9 * static_cast<double>(compile_nanoseconds_.load());
}

void KernelLoader::warn(Trouble trouble, const std::string& text) {
  const bool is_first = (warned_.fetch_or(1U << trouble) >> trouble & 1) == 0;
  if (is_first || config_.verbose >= 1) log("warning: " + text);
}

Lru::Made KernelLoader::load_or_compile(const Descriptor& descriptor, Target target, bool needed) {
  const FloatMode mode(false);  // Constants are folded and rounded.
  try {
    if (recorder_) recorder_->add(descriptor);
  } catch (const Error& error) {
    warn(kRecording, formatted("ROWJIT_RECORD: {}", error.what()));
  }
  std::string why_not;
  Lru::Made made = load(descriptor, target, why_not);
  if (made.value || !needed) return made;
  if (config_.jit != Jit::cache_only) return compile(descriptor, target);
  throw Error(ErrorCode::missing_kernel,
              formatted("{}: ROWJIT_JIT is cache-only, and there is no kernel '{}' for {}: {}",
                        descriptor.op->name, print(descriptor), target.name(), why_not));
}

Lru::Made KernelLoader::load(const Descriptor& descriptor, Target target, std::string& why_not) {
  if (!store_) {
    why_not = "there is no store; set ROWJIT_CACHE_DIR";
    return {};
  }
  const Clock::time_point start = Clock::now();
  const cache::Entry entry = entry_for(descriptor, target);
  Lru::Made made;
  try {
    const std::optional<std::string> code = find_code(*store_, entry);
    if (!code) {
      if (config_.jit == Jit::cache_only) why_not = why_absent(*store_);
      return {};
    }
    made = admit(backend_of(target).restore(descriptor, target, *code));
  } catch (const Error& error) {
    if (error.code() == ErrorCode::out_of_memory) throw;
    why_not = error.what();
    if (config_.jit != Jit::cache_only) warn(kReading, "not using the store: " + why_not);
    return {};
  }
  if (config_.jit != Jit::cache_only) store_->touch(entry.file_name());
  disk_hits_.fetch_add(1, std::memory_order_relaxed);
  if (config_.verbose >= 1) {
    log(formatted("loaded {} for {} in {} us", entry.descriptor, entry.target,
                  nanoseconds_since(start) / 1000));
  }
  return made;
}

Lru::Made KernelLoader::compile(const Descriptor& descriptor, Target target) {
  Backend::Compiled compiled;
  Lru::Made made;
  count_compile(descriptor, target, [&] {
    compiled = backend_of(target).compile(descriptor, target);
    made = admit(std::move(compiled.kernel));
  });
  if (!compiled.code.empty() && store_) keep(descriptor, target, std::move(compiled.code));
  return made;
}

void KernelLoader::keep(const Descriptor& descriptor, Target target, std::string code) {
  cache::Entry entry = entry_for(descriptor, target);
  entry.code = std::move(code);
  // A read-only store is no cause for a warning.
  const bool is_read_only = access(store_->path().c_str(), W_OK) != 0 && errno != ENOENT;
  if (is_read_only || entry.code.size() > config_.disk_bytes) return;
  try {
    store_->write(entry);
    store_->trim(config_.disk_bytes);
  } catch (const Error& error) {
    // One that is not trusted has had its warning.
    const bool was_refused = (warned_.load() >> kReading & 1) != 0;
    warn(was_refused ? kReading : kWriting, formatted("not storing kernels: {}", error.what()));
  }
}

Lru::Made KernelLoader::admit(SharedKernel kernel) {
  const Descriptor& descriptor = kernel->descriptor;
  if (const int error = kernel->memory_error; error != 0) {
    const std::string fault =
        formatted("executable memory was refused ({})", std::generic_category().message(error));
    // That may pass, so it is not for the cache to remember.
    if (error == ENOMEM)
      throw Error(ErrorCode::out_of_memory, formatted("{}: {}", descriptor.op->name, fault));
    if (config_.jit == Jit::cache_only) throw Error(ErrorCode::unsupported, fault);
    warn(kCodePages, formatted("{}, so the interpreter runs {}", fault, print(descriptor)));
  }
  try {
    if (config_.perf_map && kernel->host_code != nullptr) name_for_perf(*kernel);
  } catch (const Error& error) {
    warn(kPerfMap, formatted("ROWJIT_PERF_MAP: {}", error.what()));
  }
  const std::size_t bytes = kernel->bytes;
  return {std::move(kernel), bytes};
}

void KernelLoader::count_compile(const Descriptor& descriptor, Target target,
                                 const std::function<void()>& work) {
  const Clock::time_point start = Clock::now();
  work();
  const std::int64_t time = nanoseconds_since(start);
  compiles_.fetch_add(1, std::memory_order_relaxed);
  compile_nanoseconds_.fetch_add(time, std::memory_order_relaxed);
  if (config_.verbose >= 1)
    log(formatted("compiled {} for {} in {} us", print(descriptor), target.name(), time / 1000));
}

}  // namespace rowjit::runtime
