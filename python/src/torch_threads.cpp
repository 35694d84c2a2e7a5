#include "torch_threads.hpp"

#include <pthread.h>

#include <algorithm>

#include "torch_symbols.hpp"

namespace rowjit::python::torch {
namespace {

/// Found among the dependencies of PyTorch's library, so it is the OpenMP that PyTorch uses.
/// Those of GCC, LLVM and Intel all have this entry.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* state, unsigned threads, unsigned flags) = nullptr;
  int (*threads)() = nullptr;
  int (*member)() = nullptr;
  int (*members)() = nullptr;

  OpenMp() {
    find(parallel, "GOMP_parallel");
    find(threads, "_ZN2at15get_num_threadsEv");
    find(member, "omp_get_thread_num");
    find(members, "omp_get_num_threads");
  }

  [[nodiscard]] bool found() const {
    return parallel != nullptr && threads != nullptr && member != nullptr && members != nullptr;
  }
};

const OpenMp& open_mp() {
  static const OpenMp found;
  return found;
}

/// Whether the process was forked after the import.
bool is_forked = false;
const bool kSeesForks = pthread_atfork(nullptr, nullptr, [] { is_forked = true; }) == 0;

void run_on_team(int count, Task task) {
  struct Work {
    Task task;
    int count;
  } work = {task, count};
  const auto body = [](void* state) {
    // A task goes to the thread that PyTorch's own ops give that part of a tensor.
    const Work& own = *static_cast<Work*>(state);
    const int step = open_mp().members();
    for (int index = open_mp().member(); index < own.count; index += step) own.task(index);
  };
  // A forked child would wait for ever for the threads of its parent's team.
  if (count == 1 || is_forked || !kSeesForks) {
    for (int index = 0; index < count; ++index) task(index);
    return;
  }
  // The whole team, even for fewer tasks: GCC's OpenMP ends the threads that a team leaves out.
  open_mp().parallel(body, &work, 0, 0);
}

}  // namespace

void borrow_threads(std::optional<runtime::LentThreads>& lent) {
  static const Executor& team = *new Executor(run_on_team);
  if (!open_mp().found()) return;
  const int threads = open_mp().threads(), most = default_context().config().num_threads;
  lent.emplace(team, most > 0 ? std::min(threads, most) : threads);
}

}  // namespace rowjit::python::torch
