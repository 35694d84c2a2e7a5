#include "store_timing.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <rowjit/rowjit.hpp>
#include <stdexcept>

#include "runtime/cuda/tooling.hpp"
#include "workload/timing.hpp"

namespace bench {

std::string show_store_times(bool simulated) {
  constexpr double kLoadTargetMs = 2;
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
      const workload::Stopwatch watch;
      rowjit::prepare(rowjit::LayerNormArgs{.x = x, .y = x}, {.context = &context});
      times.push_back(watch.seconds() * 1e3);
    }
    return workload::median(times);
  };
  const double compile = milliseconds(rowjit::Jit::on),
               load = milliseconds(rowjit::Jit::cache_only);
  fmt::print(
      "\ngpu-time/store: a kernel is ready in {:.0f} ms from NVRTC, and {:.2f} ms from a store; "
      "target <= {} ms  {}\n",
      compile, load, kLoadTargetMs,
      simulated               ? "simulated"
      : load <= kLoadTargetMs ? "met"
                              : "MISSED");
  return fmt::format(R"({{"compile_ms": {}, "load_ms": {}}})", compile, load);
}

}  // namespace bench
