// Times rowjit on the first GPU beside a copy on it, in CUDA graphs and in plain calls, and checks
// each result. On a simulated GPU it only checks. bench/runner says what to measure.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <rowjit/rowjit.hpp>
#include <stdexcept>

#include "bench/gpu/device_workload.hpp"
#include "bench/gpu/parallel.hpp"
#include "runtime/cuda/tooling.hpp"

namespace bench {
namespace {

rowjit::Context make_context(rowjit::Specialize specialize) {
  return rowjit::Context({.specialize = specialize,
                          .cache_bytes = std::size_t{1} << 30,
                          .verbose = rowjit::default_context().config().verbose});
}

class Timer {
 public:
  explicit Timer(bool simulated) : simulated_(simulated) {}

  /// Those that have "copies", on every core, so that `measure` need not wait for NVRTC.
  void compile(const Json& requests) const {
    for_each_in_parallel(requests.size(), [&](std::size_t index) {
      if (!requests[index].contains("copies")) return;
      // If it fails, `measure` will say so.
      answer(requests[index], [&](const Json& request) {
        cases::Case form = case_of(request.at("case"));
        form.shape[0] = std::min<std::int64_t>(form.shape[0], 2);
        DeviceWorkload work(form, 1);
        for (const rowjit::Context* context : {&exact_, &classes_}) {
          work.prepare(*context);
          work.enqueue(*context, nullptr);
          work.wait();
        }
        return Json();
      });
    });
  }

  /// A "case", of whose rows the GPU holds so many "copies".
  [[nodiscard]] Json measure(const Json& request) const {
    const std::int64_t copies = request.value("copies", std::int64_t{1});
    DeviceWorkload work(case_of(request.at("case")), copies, request);
    // So many calls that the launch of the graph itself does not count.
    const int calls = simulated_ ? 1 : 10;
    const int replays = simulated_ ? 1 : request.value("quick", false) ? 3 : 11;
    const auto time = [&](const std::function<void(void*)>& enqueue) {
      const auto several = [&](void* stream) {
        for (int call = 0; call < calls; ++call) enqueue(stream);
      };
      return median(rowjit::runtime::gpu_time(0, replays, several)) / calls;
    };
    Json contenders;
    for (const auto& [name, context] : {std::pair{"rowjit", &exact_}, {"class", &classes_}}) {
      work.prepare(*context);
      contenders[name] = judged(work.verdict(*context), work.problem(), held_for(request));
      contenders[name]["seconds"] =
          time([&work, own = context](void* stream) { work.enqueue(*own, stream); });
    }
    const double copy = time(work.copy()), seconds = contenders["rowjit"]["seconds"];
    // By the clock, so the host's time counts where the GPU has to wait for it.
    std::vector<double> plain(replays);
    for (double& each : plain) {
      const Stopwatch watch;
      for (int call = 0; call < 4 * calls; ++call) work.enqueue(classes_, nullptr);
      work.wait();
      each = watch.seconds() / (4 * calls);
    }
    if (simulated_) {
      for (Json& contender : contenders) contender.erase("seconds");
      return {{"contenders", contenders}, {"notes", {"simulated"}}};
    }
    contenders["copy"]["seconds"] = copy;
    const double rate = static_cast<double>(work.bytes()) / seconds;
    const auto copied = static_cast<double>(2 * copied_in(work.problem()).bytes * copies);
    return {{"contenders", contenders},
            {"figures",
             {{"us", seconds * 1e6},
              {"plain us", median(plain) * 1e6},
              {"GB/s", rate / 1e9},
              {"of copy", rate / (copied / copy)}}}};
  }

 private:
  bool simulated_;
  rowjit::Context exact_ = make_context(rowjit::Specialize::always);
  rowjit::Context classes_ = make_context(rowjit::Specialize::never);
};

/// How long the GPU takes to get a kernel from NVRTC, and from a store.
Json measure_store(bool simulated) {
  std::string store = std::filesystem::temp_directory_path() / "rowjit-bench-XXXXXX";
  if (mkdtemp(store.data()) == nullptr) throw std::runtime_error("cannot make " + store);
  const std::shared_ptr<void> cleanup(nullptr, [&](void*) { std::filesystem::remove_all(store); });
  const std::shared_ptr<void> memory = rowjit::runtime::gpu_allocate(0, 32 << 10);

  // For the general layout `prepare` makes and loads one kernel, and launches none.
  const auto milliseconds = [&](rowjit::Jit jit) {
    const rowjit::Context context({.jit = jit, .cache_dir = store});
    std::vector<double> times;
    for (const int cols : {16, 100, 256, 768, 2048}) {
      const rowjit::Tensor x(memory.get(), rowjit::DType::bf16, {2, cols}, {2, 4},
                             {rowjit::Device::Kind::cuda});
      const Stopwatch watch;
      rowjit::prepare(rowjit::LayerNormArgs{.x = x, .y = x}, {.context = &context});
      times.push_back(watch.seconds() * 1e3);
    }
    return median(times);
  };
  Json result;
  result["figures"]["NVRTC ms"] = milliseconds(rowjit::Jit::on);
  result["figures"]["store ms"] = milliseconds(rowjit::Jit::cache_only);
  if (simulated) result["notes"].push_back("simulated");
  return result;
}

void serve() {
  rowjit::runtime::GpuSummary gpu;
  try {
    gpu = rowjit::runtime::list_gpus().front();
  } catch (const rowjit::Error& error) {
    if (error.code() != rowjit::ErrorCode::unsupported) throw;
    read_requests({{"summary", fmt::format("gpu-time/ is left out: {}", error.what())}});
    return;
  }
  const bool simulated = gpu.name.find("stand-in") != std::string::npos;
  const std::string summary =
      fmt::format("{}, sm_{}, {} multiprocessors{}", gpu.name, gpu.arch, gpu.multiprocessors,
                  simulated ? " (simulated: a few rows of each case, and no times)" : "");
  const Json requests = read_requests({{"summary", summary}, {"simulated", simulated}});
  const Timer timer(simulated);
  timer.compile(requests);
  for (const Json& each : requests) {
    send(answer(each, [&](const Json& request) {
      return request.value("kind", "") == "store" ? measure_store(simulated)
                                                  : timer.measure(request);
    }));
  }
}

}  // namespace
}  // namespace bench

int main() { return bench::run_program(bench::serve); }
