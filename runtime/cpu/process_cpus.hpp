// How much of the machine this process may use.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <array>
#include <optional>
#include <string>

namespace rowjit::runtime {

/// A set of CPUs to run on.
class Affinity {
 public:
  /// That of the main thread, which `taskset -p` shows, whichever thread asks.
  static Affinity of_process();

  [[nodiscard]] int count() const;
  /// A new thread has the set of the one that started it, which may be pinned.
  void give_to(pthread_t thread) const;

 private:
  std::array<cpu_set_t, 8> sets_ = {};  // For Linux's limit of 8192 CPUs. Empty if it is not known.
};

/// The smallest CPU quota of the process's cgroup and of those above it, in CPUs and rounded up.
/// `root` is put in front of the paths in /proc and of the mounts that they name.
std::optional<int> cgroup_cpu_quota(const std::string& root = "");

/// The number of threads that the process's affinity and quota can keep running.
int usable_cpus(const std::string& root = "");

}  // namespace rowjit::runtime
