#include <algorithm>
#include <rowjit/warm.hpp>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/cpu/share_out.hpp"
#include "tests/support/check.hpp"
#include "tests/support/process_state.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("the host's threads give the bits of one, in any order", "[runtime]") {
  std::vector<int> counts;
  const Executor backwards = [&](int count, Task task) {
    counts.push_back(count);
    while (count > 0) task(--count);
  };
  const Executor at_once = [&](int count, Task task) {
    counts.push_back(count);
    std::vector<std::jthread> pool(count);
    for (int index = 0; index < count; ++index) pool[index] = std::jthread(task, index);
  };
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Problem rows("layer_norm_backward", {1400, 300}), one_row("softmax", {1, 400000});
    const Problem keys = with_keys("dedup_sum", skewed_keys(13000, 500), 0, 32);
    const Context serial = backend.context();
    for (const Executor& executor : {backwards, at_once}) {
      const Context context = backend.context({.num_threads = 3, .executor = executor});
      const auto used_the_pool = [&] {
        return !counts.empty() && std::ranges::max(std::exchange(counts, {})) == 3;
      };
      for (const Problem* problem : {&rows, &one_row}) {
        check_same_bits(*problem, solve(*problem, serial), context);
        CHECK(used_the_pool());
      }
      check_same_bits(keys, solve(keys, serial), context);
      CHECK(used_the_pool());
    }
  }
}

TEST_CASE("any number of threads share out each row once", "[runtime]") {
  const Executor backwards = [](int count, Task task) {
    while (count > 0) task(--count);
  };
  const Context context(Config{.num_threads = 2, .executor = backwards});
  detail::Dispatcher& dispatcher = *detail::ContextAccess::dispatcher(context);
  for (const int workers : {2, 7, 300, 2000}) {
    for (const auto& [size, grain] : {std::pair{1, 32}, {5, 1}, {2049, 32}, {70001, 1}}) {
      CAPTURE(workers, size, grain);
      std::vector<int> visits(size);
      bool in_bounds = true;
      runtime::share_out(dispatcher, workers, false, size, grain,
                         [&](std::int64_t begin, std::int64_t end, int worker) {
                           in_bounds &= begin % grain == 0 && worker < std::min(workers, size);
                           for (; begin < end; ++begin) ++visits.at(begin);
                         });
      CHECK(in_bounds);
      CHECK(std::ranges::count(visits, 1) == size);
    }
  }
}

TEST_CASE("an exception reaches the caller, and not the host's pool", "[runtime]") {
  const TemporaryFolder folder;
  bool finished = false;
  const Context context({.num_threads = 2, .executor = [&](int count, Task task) {
                           for (int index = 0; index < count; ++index) task(index);
                           finished = true;
                         }});
  const WarmArgs args = {
      .text = "softmax cols=5,50",
      .targets = {"avx2"},
      .dir = folder / "store",
      .progress = [](std::size_t, std::size_t) { throw std::range_error("cancelled"); }};
  CHECK_THROWS_AS(warm(args, {.context = &context}), std::range_error);
  CHECK(finished);
}

}  // namespace
}  // namespace rowjit::test
