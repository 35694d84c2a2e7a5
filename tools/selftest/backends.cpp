#include "backends.hpp"

#include <fmt/format.h>

#include <utility>

#include "problem.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/cuda/tooling.hpp"

namespace rowjit::tools::selftest {
namespace {

Backend make_backend(std::string name, Device device, Config config) {
  // Rows are split among threads only if there are several.
  if (config.num_threads == 0) config.num_threads = 2;
  config.specialize = Specialize::never;
  const Context classes(config);
  config.specialize = Specialize::always;
  return {std::move(name), "", false, device, classes, Context(config)};
}

void add_cpu(Isa isa, Config config, Backends& backends) {
  const std::string name(runtime::name_of(isa));
  const Isa allowed = std::exchange(config.max_isa, isa);
  const Backend backend = make_backend(name, {}, config);
  if (config.jit == Jit::off) {
    backends.left_out.push_back(name + ": ROWJIT_JIT is off");
  } else if (backend.classes.isa() != isa) {
    backends.left_out.push_back(name + ": this CPU or its system lacks it");
  } else if (allowed < isa) {
    backends.left_out.push_back(name + ": ROWJIT_MAX_ISA does not allow it");
  } else {
    backends.present.push_back(backend);
  }
}

/// Why no op can run there, such as that NVRTC is missing. Other faults are for the checks to show.
std::optional<std::string> obstacle(const Backend& backend) {
  try {
    Problem(*ir::all_ops().front(), {.shape = {1, 5}}).check(backend.device, backend.classes);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::unsupported) return error.what();
  }
  return std::nullopt;
}

void add_gpus(std::optional<Device> only, const Config& config, Backends& backends) {
  std::vector<runtime::GpuSummary> gpus;
  try {
    gpus = runtime::list_gpus();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    return backends.left_out.push_back(fmt::format("cuda: {}", error.what()));
  }
  if (only && only->index >= std::ssize(gpus)) {
    return backends.left_out.push_back(
        fmt::format("cuda:{}: the last GPU is cuda:{}", only->index, gpus.size() - 1));
  }
  for (int index = 0; index < std::ssize(gpus); ++index) {
    if (only && only->index != index) continue;
    Backend backend =
        make_backend(fmt::format("cuda:{}", index), {Device::Kind::cuda, index}, config);
    backend.hardware = fmt::format("{}, sm_{}", gpus[index].name, gpus[index].arch);
    backend.simulated = gpus[index].name.find("stand-in") != std::string::npos;
    if (const std::optional<std::string> reason = obstacle(backend)) {
      backends.left_out.push_back(fmt::format("{}: {}", backend.name, *reason));
    } else {
      backends.present.push_back(backend);
    }
  }
}

}  // namespace

Backends find_backends(std::optional<Device> only) {
  const Config& config = default_context().config();
  Backends backends;
  if (!only || only->kind == Device::Kind::cpu) {
    for (const Isa isa : {Isa::avx2, Isa::avx512}) add_cpu(isa, config, backends);
  }
  if (!only || only->kind == Device::Kind::cuda) add_gpus(only, config, backends);
  return backends;
}

}  // namespace rowjit::tools::selftest
