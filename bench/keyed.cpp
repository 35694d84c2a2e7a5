// One case on keys, timed for every contender.
#include "keyed_peers.hpp"
#include "measure.hpp"

namespace bench {

KeyedResult measure_keyed(const KeyedCase& source, const Effort& effort) {
  using workload::KeyedWorkload;
  using Order = KeyedWorkload::Order;
  struct Entry {
    KeyedWorkload* work;
    Measurement* measurement;
    Order order;
  };
  std::vector<workload::Work> contenders;
  std::vector<Entry> entries;
  const auto enter = [&](const workload::Work& call, const Entry& entry) {
    contenders.push_back(call);
    entries.push_back(entry);
  };

  const rowjit::Context context = make_context(source.threads);
  const rowjit::Context serial = make_context(1);
  KeyedWorkload work(source.problem);
  std::optional<KeyedWorkload> other;
  KeyedResult result = {.source = source, .workspace_bytes = work.workspace_bytes(context)};
  enter(work.call(context), {&work, &result.rowjit, Order::first_seen});
  if (source.baseline) {
    KeyedWorkload& baseline = other.emplace(*source.baseline);
    enter(baseline.call(serial), {&baseline, &result.baseline.emplace(), Order::first_seen});
  } else {
    enter(map_peer(work), {&work, &result.map.emplace(), Order::first_seen});
    enter(sort_peer(work), {&work, &result.sort.emplace(), Order::any});
  }

  // Enough keys at one width to earn an exact kernel.
  constexpr std::int64_t kWarmUpKeys = 200'000;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    for (std::int64_t keys = 0; keys < kWarmUpKeys; keys += entries[i].work->problem.keys) {
      contenders[i]();
    }
  }

  contenders.push_back(work.copy());
  const std::vector<double> seconds = time_in_turns(contenders, effort.schedule);
  result.copy_ns_per_element = seconds.back() * 1e9 / static_cast<double>(work.problem.elements());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto [checked, measurement, order] = entries[i];
    const double error = checked->error_of(contenders[i], order);
    *measurement = {seconds[i] * 1e9 / static_cast<double>(checked->problem.elements()), error,
                    error <= KeyedWorkload::tolerance()};
  }
  return result;
}

}  // namespace bench
