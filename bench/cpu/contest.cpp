// One case, timed for every contender on the same buffers.
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/cpu/keyed_peers.hpp"
#include "bench/cpu/measure.hpp"
#include "bench/cpu/onednn.hpp"

namespace bench {
namespace {

// Comfortably more than the work at one length that earns it an exact kernel.
constexpr std::int64_t kWarmUpRows = 200'000;

struct Contender {
  std::string name;
  cases::Workload* work;
  Work call;
  std::optional<Held> held;  ///< Empty for the copy, which is not checked.
};

/// Calls until the exact kernel is there, or plainly not coming. False if time ran out first.
bool warm_up(const Contender& contender, const rowjit::Context& context, double seconds) {
  const Stopwatch watch;
  contender.call();
  if (context.config().specialize != rowjit::Specialize::automatic) return true;
  const std::uint64_t compiles = context.stats().compiles;
  for (std::int64_t rows = 0; rows < kWarmUpRows; rows += contender.work->problem().rows()) {
    contender.call();
    if (context.stats().compiles != compiles) break;
    if (watch.seconds() > seconds) return false;
  }
  return true;
}

/// An op on keys is given a workspace, as its peers have their memory ahead.
Work rowjit_call(cases::Workload& work, const rowjit::Context& context, const Json& request) {
  const Bound bound = bind_rowjit(work.calls()[0], request);
  const rowjit::Exec exec = {.context = &context};
  if (!work.problem().is_keyed()) return [run = bound.run, exec] { run(exec); };
  const Scratch workspace(bound.workspace_bytes(exec));
  return [workspace, call = work.plain({.context = &context,
                                        .workspace = workspace.as<std::byte>()})] { call(); };
}

}  // namespace

Json measure_contest(const Json& request, const Effort& effort) {
  const cases::Case form = case_of(request.at("case"));
  const int threads = request.value("threads", 1);
  cases::Workload work(form);
  const bool is_keyed = work.problem().is_keyed();
  Json result = {{"elements", cases::element_count(form.shape)}};

  std::optional<rowjit::Specialize> specialize;
  if (request.value("exact", false)) specialize = rowjit::Specialize::always;
  const rowjit::Context ordinary = make_context(threads, specialize);
  const rowjit::Context classes_only = make_context(threads, rowjit::Specialize::never);
  const rowjit::Context serial = make_context(1, specialize);
  std::vector<Contender> contenders;
  const auto enter = [&](const char* name, cases::Workload& own, const rowjit::Context& context,
                         const Json& how) {
    contenders.push_back({name, &own, rowjit_call(own, context, how), held_for(how)});
    if (!warm_up(contenders.back(), context, effort.warm_up_seconds))
      result["notes"].push_back(std::string("the warm-up of ") + name + " was cut short");
  };
  enter("rowjit", work, ordinary, request);
  enter("class", work, classes_only, request);
  std::optional<cases::Workload> other;
  if (request.contains("baseline")) {
    const std::string baseline = request.at("baseline");
    const bool is_same = request.at("case") == baseline;
    enter("baseline", is_same ? work : other.emplace(case_of(baseline)), serial, Json::object());
  }

  Schedule schedule = effort.schedule;
  if (request.value("peers", false) && is_keyed) {
    for (const KeyedPeer& peer : keyed_peers(work))
      contenders.push_back({peer.name, &work, peer.call, Held::near});
    contenders.push_back({"sort", &work, sort_peer(work), Held::near});
  } else if (request.value("peers", false)) {
    onednn::set_threads(threads);
    const auto primitive = onednn::make(work.calls()[0]);
    if (primitive) contenders.push_back({"oneDNN", &work, primitive->call, Held::near});
    result["notes"].push_back(primitive ? primitive->implementation : "oneDNN has none here");
    if (threads > 1) {
      // OpenMP's workers spin for milliseconds after a call, on the core that rowjit needs next.
      schedule.pause_seconds = 0.02;
      schedule.sample_seconds = 0.005;
    }
  }
  contenders.push_back({"copy", &work, copy_of(work), std::nullopt});

  std::vector<Work> calls(contenders.size());
  std::ranges::transform(contenders, calls.begin(), &Contender::call);
  const std::vector<double> seconds = time_in_turns(calls, schedule);
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    const auto& [name, own, call, held] = contenders[i];
    Json& record = result["contenders"][name];
    if (held) {
      record = judged(held == Held::near ? verdict_on_peer(*own, call) : own->verdict_of(call),
                      own->problem(), *held);
    }
    record["seconds"] = seconds[i];
  }
  if (is_keyed) {
    const std::size_t bytes = workspace_bytes_of(work.calls()[0], {.context = &ordinary});
    result["figures"]["workspace / key"] = bytes / work.problem().rows();
  }
  return result;
}

}  // namespace bench
