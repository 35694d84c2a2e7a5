// Where a kernel comes from when it is not in memory: the disk store, or else the compiler.
#pragma once

#include <atomic>
#include <optional>
#include <rowjit/context.hpp>
#include <string>

#include "cache/lru.hpp"
#include "cache/store.hpp"
#include "runtime/kernels/compiled_kernel.hpp"
#include "runtime/kernels/store/recorder.hpp"
#include "runtime/kernels/target.hpp"

namespace rowjit::runtime {

class KernelLoader {
 public:
  /// `config` must outlive it.
  explicit KernelLoader(const Config& config);

  /// Unless it is `needed` it is only looked for in the store, and may be null.
  cache::Lru::Made load_or_compile(const Descriptor& descriptor, Target target, bool needed);

  /// Runs `work`, and counts it as the compile of that kernel.
  void count_compile(const Descriptor& descriptor, Target target,
                     const std::function<void()>& work);
  void add_counts(Stats& stats) const;

 private:
  /// Each is a warning the first time.
  enum Trouble : std::uint8_t { kReading, kWriting, kRecording, kPerfMap, kCodePages };

  cache::Lru::Made load(const Descriptor& descriptor, Target target, std::string& why_not);
  cache::Lru::Made compile(const Descriptor& descriptor, Target target);
  /// Makes a new kernel ready for the cache. Throws or warns if it cannot run.
  cache::Lru::Made admit(SharedKernel kernel);
  void keep(const Descriptor& descriptor, Target target, std::string code);
  void warn(Trouble trouble, const std::string& text);

  const Config& config_;
  std::optional<cache::Store> store_;
  std::optional<Recorder> recorder_;
  std::atomic<std::uint64_t> compiles_ = 0, compile_nanoseconds_ = 0, disk_hits_ = 0;
  std::atomic<unsigned> warned_ = 0;
};

}  // namespace rowjit::runtime
