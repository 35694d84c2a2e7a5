#include "runtime/cpu/process_cpus.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <sstream>
#include <thread>

#include "base/words.hpp"

namespace rowjit::runtime {
namespace {

constexpr int kNoQuota = std::numeric_limits<int>::max();

/// Of a list such as "cpu,cpuacct".
bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

/// /proc writes a blank or a backslash in a path as a backslash and three octal digits.
std::string unescaped(std::string path) {
  for (std::size_t at = path.find('\\'); at < path.size() && at + 3 < path.size();
       at = path.find('\\', at + 1)) {
    const int code = (path[at + 1] - '0') * 64 + (path[at + 2] - '0') * 8 + (path[at + 3] - '0');
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

/// The process's cgroup in version 2's one hierarchy, and in version 1's for the CPU.
struct Cgroups {
  std::filesystem::path v1, v2;
};

Cgroups read_cgroups(const std::string& root) {
  Cgroups cgroups;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string number, controllers, path;
       getline(file, number, ':') && getline(file, controllers, ':') && getline(file, path);) {
    if (controllers.empty()) cgroups.v2 = path;
    if (lists_cpu(controllers)) cgroups.v1 = path;
  }
  return cgroups;
}

int quota_in(const std::filesystem::path& folder, bool is_v2) {
  std::string quota, period;
  if (is_v2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  // No quota is "max" or -1.
  const std::int64_t time = parse_number<std::int64_t>(quota).value_or(0);
  const std::int64_t per = parse_number<std::int64_t>(period).value_or(0);
  if (time <= 0 || per <= 0) return kNoQuota;
  return static_cast<int>(std::min<std::int64_t>((time - 1) / per + 1, kNoQuota));
}

/// `line` is of /proc/self/mountinfo: "ID PARENT DEVICE TOP FOLDER ... - TYPE SOURCE OPTIONS".
int quota_under_mount(const std::string& root, const std::string& line, const Cgroups& cgroups) {
  const std::size_t dash = line.find(" - cgroup");
  if (dash == std::string::npos) return kNoQuota;
  std::string unused, top, mount_point, type, options;
  std::istringstream(line) >> unused >> unused >> unused >> top >> mount_point;
  std::istringstream(line.substr(dash)) >> unused >> type >> unused >> options;
  const bool is_v2 = type == "cgroup2";
  if (!is_v2 && !lists_cpu(options)) return kNoQuota;

  // A container's mount shows only the cgroups from `top` down.
  const std::filesystem::path below =
      (is_v2 ? cgroups.v2 : cgroups.v1).lexically_relative(unescaped(top));
  if (below.empty() || *below.begin() == "..") return kNoQuota;
  std::filesystem::path folder = root + unescaped(mount_point);
  int least = quota_in(folder, is_v2);
  for (const std::filesystem::path& name : below) {
    if (name != ".") least = std::min(least, quota_in(folder /= name, is_v2));
  }
  return least;
}

}  // namespace

Affinity Affinity::of_process() {
  Affinity affinity;
  sched_getaffinity(getpid(), sizeof affinity.sets_, affinity.sets_.data());
  return affinity;
}

int Affinity::count() const {
  const int cpus = CPU_COUNT_S(sizeof sets_, sets_.data());
  return cpus > 0 ? cpus : static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

// Where a sandbox refuses this, the thread still runs.
void Affinity::give_to(pthread_t thread) const {
  pthread_setaffinity_np(thread, sizeof sets_, sets_.data());
}

std::optional<int> cgroup_cpu_quota(const std::string& root) {
  const Cgroups cgroups = read_cgroups(root);
  int least = kNoQuota;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; getline(mounts, line);)
    least = std::min(least, quota_under_mount(root, line, cgroups));
  return least == kNoQuota ? std::nullopt : std::optional(least);
}

int usable_cpus(const std::string& root) {
  return std::min(Affinity::of_process().count(), cgroup_cpu_quota(root).value_or(kNoQuota));
}

}  // namespace rowjit::runtime
