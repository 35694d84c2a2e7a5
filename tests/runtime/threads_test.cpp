// The library's own threads, on a host that has less than the machine shows.
#include "tests/support/threads.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <stdexcept>
#include <thread>

#include "runtime/cpu/process_cpus.hpp"
#include "runtime/kernels/dispatcher.hpp"
#include "tests/support/check.hpp"
#include "tests/support/child.hpp"
#include "tests/support/process_state.hpp"

namespace rowjit::test {
namespace {

using Files = std::map<std::string, std::string>;

void make_files(const std::string& root, const Files& files) {
  for (const auto& [name, text] : files) {
    create_directories(std::filesystem::path(root + name).parent_path());
    std::ofstream(root + name) << text << "\n";
  }
}

std::optional<int> quota_of(const std::string& cgroups, const std::string& mounts, Files files) {
  const TemporaryFolder folder;
  files["/proc/self/cgroup"] = cgroups;
  files["/proc/self/mountinfo"] = "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts;
  make_files(folder / "root", files);
  return runtime::cgroup_cpu_quota(folder / "root");
}

TEST_CASE("the CPU quota is the least along the path of a cgroup of version 2", "[runtime]") {
  const std::string mount = "30 21 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";
  const auto with = [&](const char* outer, const char* own) {
    return quota_of("0::/pod/app", mount,
                    {{"/cg/pod/cpu.max", outer},
                     {"/cg/pod/app/cpu.max", own},
                     {"/cg/pod/other/cpu.max", "1000 100000"}});
  };
  CHECK(with("max 100000", "max 100000") == std::nullopt);
  CHECK(with("max 100000", "400000 100000") == 4);
  CHECK(with("max 100000", "400001 100000") == 5);
  CHECK(with("max 100000", "1000 100000") == 1);
  CHECK(with("150000 50000", "800000 100000") == 3);
  CHECK(with("900000 100000", "200000 100000") == 2);
  CHECK(with("", "100000 0") == std::nullopt);
  // In a namespace, the container's cgroup is the top one. A process outside it cannot see its own.
  CHECK(quota_of("0::/", mount, {{"/cg/cpu.max", "250000 100000"}}) == 3);
  CHECK(quota_of("0::/../other", mount, {{"/cg/cpu.max", "250000 100000"}}) == std::nullopt);
  CHECK(runtime::cgroup_cpu_quota(TemporaryFolder() / "nothing") == std::nullopt);
}

TEST_CASE("the CPU quota of version 1 is found where its controller is mounted", "[runtime]") {
  const std::string cgroups = "5:cpuset:/other\n4:cpu,cpuacct:/a\\x2db/job:1\n0::/";
  const auto with = [&](const std::string& top, const Files& quotas) {
    Files files = {{"/set/cpu.cfs_quota_us", "1000"}, {"/set/cpu.cfs_period_us", "100000"}};
    for (const auto& [folder, quota] : quotas) {
      files[folder + "/cpu.cfs_quota_us"] = quota;
      files[folder + "/cpu.cfs_period_us"] = "100000";
    }
    return quota_of(cgroups,
                    "31 21 0:27 / /set rw - cgroup cgroup rw,cpuset\n"
                    "32 21 0:28 / /unified rw - cgroup2 cgroup2 rw\n"
                    "33 21 0:29 " +
                        top + " /my\\040cpu rw - cgroup cgroup rw,cpu,cpuacct",
                    files);
  };
  CHECK(with("/", {{"/my cpu", "-1"}, {"/my cpu/a\\x2db/job:1", "-1"}}) == std::nullopt);
  CHECK(with("/", {{"/my cpu/a\\x2db", "650000"}, {"/my cpu/a\\x2db/job:1", "-1"}}) == 7);
  // Docker mounts the container's own cgroup.
  CHECK(with("/a\\134x2db/job:1", {{"/my cpu", "200000"}}) == 2);
  CHECK(with("/a\\134x2db", {{"/my cpu", "900000"}, {"/my cpu/job:1", "300000"}}) == 3);
  CHECK(with("/a", {{"/my cpu", "200000"}}) == std::nullopt);
}

int cpus_of(pid_t thread) {
  cpu_set_t set;
  return sched_getaffinity(thread, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 0;
}

TEST_CASE("the default number of threads is the lesser of affinity and quota", "[runtime]") {
  const TemporaryFolder folder;
  for (const auto& [quota, expected] : {std::pair{"50 100", 1}, {"900000 100", cpus_of(0)}}) {
    make_files(folder / "root", {{"/proc/self/cgroup", "0::/"},
                                 {"/proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 none rw"},
                                 {"/cg/cpu.max", quota}});
    CHECK(runtime::usable_cpus(folder / "root") == expected);
  }
}

runtime::Threads& threads_of(const Context& context) {
  return detail::ContextAccess::dispatcher(context)->threads();
}

std::set<pid_t> running_threads() {
  std::set<pid_t> ids;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task"))
    ids.insert(std::stoi(entry.path().filename()));
  return ids;
}

TEST_CASE("a pinned first caller limits neither the count nor the workers", "[runtime][fork]") {
  if (!is_fresh_process()) return rerun_in_fresh_process();
  const std::set<pid_t> before = running_threads();
  int count = 0, own_cpus = 0;
  pid_t caller = 0;
  std::thread([&] {
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    count = threads_of(Context()).count();
    threads_of(Context({.num_threads = 2})).run(2, [](int) {});
    own_cpus = cpus_of(0), caller = gettid();
  }).join();
  CHECK(own_cpus == 1);
  CHECK(count == std::min(cpus_of(0), runtime::cgroup_cpu_quota().value_or(cpus_of(0))));
  std::set<pid_t> workers = running_threads();
  std::erase_if(workers, [&](pid_t id) { return id == caller || before.contains(id); });
  CHECK(std::ssize(workers) == std::min(cpus_of(0) - 1, 1));
  for (const pid_t id : workers) CHECK(cpus_of(id) == cpus_of(0));
}

TEST_CASE("a call is right when the system refuses a new thread", "[runtime][fork]") {
  if (!is_fresh_process()) return rerun_in_fresh_process();
  const Problem problem("layer_norm_backward", {1500, 300});
  const Results expected = solve(problem, Context({.num_threads = 1}));
  const Operands operands(problem);
  CHECK(succeeds_in_child([&] {
    const rlimit one = {1, 1};
    // Root has no such limit.
    if ((getuid() == 0 && setuid(65534) != 0) || setrlimit(RLIMIT_NPROC, &one) != 0) return false;
    const std::set<pid_t> before = running_threads();
    const Context context({.num_threads = 4});
    for (int call = 0; call < 2; ++call) run(operands.call(), {&context});
    return running_threads() == before && compare_bits(operands.results(), expected).empty();
  }));
}

TEST_CASE("callers that share the pool's threads get each task run once", "[runtime]") {
  const Context context({.num_threads = 4});
  runtime::Threads& threads = threads_of(context);
  CHECK(failures_among_threads([&](int caller) {
          bool right = true;
          for (int round = 0; round < 300; ++round) {
            const int count = 1 + (caller + round) % 9;
            std::vector<int> runs(2 * count);
            threads.run(count, [&](int outer) {
              threads.run(2, [&](int inner) { ++runs[2 * outer + inner]; });
            });
            right = right && std::ranges::count(runs, 1) == std::ssize(runs);
          }
          return right;
        }) == 0);
}

TEST_CASE("a worker thread takes a task and its exception reaches the caller", "[runtime]") {
  if (cpus_of(0) < 2) return;
  const Context context({.num_threads = 2});
  for (int round = 0; round < 3; ++round) {
    std::atomic<bool> begun = false;
    const auto task = [&](int index) {
      if (index == 0) return begun.wait(false);
      begun = true;
      begun.notify_one();
      throw std::range_error("from a worker");
    };
    CHECK_THROWS_AS(threads_of(context).run(2, task), std::range_error);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));  // So that it has to be woken.
  }
}

}  // namespace
}  // namespace rowjit::test
