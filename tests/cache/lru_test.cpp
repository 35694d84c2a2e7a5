#include "cache/lru.hpp"

#include <latch>
#include <stdexcept>
#include <thread>

#include "cache/heat.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/threads.hpp"

namespace rowjit::test {
namespace {

using cache::Heat;
using cache::Lru;

cache::Key key(int number) { return {0, 0, number, number, 0, 0}; }

Lru::Value put(Lru& lru, int number, std::size_t bytes = 1) {
  return lru.find_or_make(key(number),
                          [&] { return Lru::Made{std::make_shared<int>(number), bytes}; });
}

int number_of(const Lru::Value& value) { return *static_cast<const int*>(value.get()); }

}  // namespace

TEST_CASE("The LRU evicts what was used longest ago") {
  std::vector<int> evicted;
  Lru lru(3, 100, [&](const Lru::Value& value) { evicted.push_back(number_of(value)); });
  for (const int number : {1, 2, 3, 1, 4, 3, 5, 6}) put(lru, number);
  CHECK(evicted == std::vector{2, 1, 4});
  CHECK(lru.counts().hits == 2);
  CHECK(lru.counts().misses == 6);
  CHECK(lru.counts().entries == 3);
}

TEST_CASE("The LRU is bounded in bytes") {
  Lru lru(10, 100);
  for (const int number : {1, 2, 3}) put(lru, number, 30);
  put(lru, 4, 60);
  CHECK(lru.counts().bytes == 90);
  CHECK(lru.counts().evictions == 2);
  // What could never fit is handed out, and pushes nothing out.
  CHECK(number_of(put(lru, 5, 101)) == 5);
  CHECK(lru.find(key(5)) == nullptr);
  CHECK(lru.counts().entries == 2);
}

TEST_CASE("An evicted value lives as long as it is held") {
  Lru lru(1, 100);
  Lru::Value held = put(lru, 1);
  const std::weak_ptr<const void> watch = held;
  put(lru, 2);
  CHECK(number_of(held) == 1);
  held.reset();
  CHECK(watch.expired());
}

TEST_CASE("A value that fails to be made can be tried again") {
  Lru lru(1, 100);
  CHECK_THROWS_AS(lru.find_or_make(key(1), []() -> Lru::Made { throw std::range_error("no"); }),
                  std::range_error);
  CHECK(number_of(put(lru, 1)) == 1);
}

TEST_CASE("Threads share a value in the making, which blocks no other key") {
  Lru lru(100, 100);
  std::latch started(1), may_finish(1);
  std::thread maker([&] {
    lru.find_or_make(key(0), [&] {
      started.count_down();
      may_finish.wait();
      return Lru::Made{std::make_shared<int>(-1), 1};
    });
  });
  started.wait();
  for (int number = 1; number < 64; ++number) put(lru, number);
  int shared = 0;
  std::thread waiter([&] { shared = number_of(put(lru, 0)); });
  while (lru.counts().misses < 65) std::this_thread::yield();
  may_finish.count_down();
  maker.join();
  waiter.join();
  CHECK(shared == -1);
}

TEST_CASE("Eight threads on an LRU of two get their own values") {
  Lru lru(2, 100);
  CHECK(failures_among_threads([&](int thread) {
          for (int i = 0; i < 2000; ++i) {
            const int number = (i * (thread + 1)) % 7;
            if (number_of(put(lru, number)) != number || lru.counts().entries > 2) return false;
          }
          return true;
        }) == 0);
  CHECK(lru.counts().hits + lru.counts().misses == 16000);
}

TEST_CASE("A use by any thread keeps an entry, and eviction takes it from all") {
  Lru lru(2, 100);
  put(lru, 1);
  put(lru, 2);
  std::weak_ptr<const void> watch;
  std::thread([&] {
    for (int i = 0; i < 5; ++i) watch = lru.find(key(1));
  }).join();
  put(lru, 3);
  CHECK(lru.peek(key(2)) == nullptr);
  CHECK_FALSE(watch.expired());
  // However busy that thread was, what came since is newer.
  put(lru, 4);
  CHECK(watch.expired());
  CHECK(lru.peek(key(3)) != nullptr);
}

TEST_CASE("A key gets hot from repeated work, and never at first sight") {
  Heat heat(100);
  CHECK(heat.add(key(1), 1'000'000) == Heat::State::kCold);
  CHECK(heat.add(key(1), 1) == Heat::State::kJustHot);
  CHECK(heat.add(key(1), 1) == Heat::State::kHot);
  heat.forget(key(1));
  for (int i = 0; i < 9; ++i) CHECK(heat.add(key(1), 10) == Heat::State::kCold);
  CHECK(heat.add(key(1), 10) == Heat::State::kJustHot);

  int hot = 0;
  for (int number = 2; number < 10'000; ++number)
    hot += heat.add(key(number), 1) != Heat::State::kCold;
  CHECK(hot == 0);
  // The scan has cost the hot key only the few counts of those that share its slot.
  CHECK(heat.add(key(1), 20) != Heat::State::kCold);
}

}  // namespace rowjit::test
