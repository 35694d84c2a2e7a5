#include "bench/gpu/simulated_call.hpp"

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <memory>
#include <stdexcept>

#include "tests/support/stand_in/control.hpp"

namespace bench {
namespace {

namespace stand_in = rowjit::stand_in;
using cases::Operand;
using cases::Span;
using rowjit::DType;

constexpr int kWarpThreads = 32, kWideBytes = 16, kLineBytes = 128;
constexpr std::uint64_t kSectorBytes = 32;
constexpr int kReductionBytes = 1024;  // Of a block's shared memory, which a row cannot have.

const stand_in::Control& control() { return *stand_in::find_control(); }

/// The stand-in is loaded only for a call, so its functions are not linked.
template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* const function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
  if (reinterpret_cast<Function*>(function)(arguments...) != CUDA_SUCCESS)
    throw std::runtime_error(control().diagnostic());
}

double rounded(double value, double unit) { return std::round(value / unit) / (1 / unit); }

double bytes_of(const Operand& operand) {
  return static_cast<double>(cases::element_count(operand.shape) * size_of(operand.dtype));
}

/// The threads' bytes count a value that a whole warp loads 32 times, and sectors count the bytes
/// beside it. Neither is too low, so the smaller is the nearer.
double bytes_of(std::uint64_t of_threads, std::uint64_t sectors) {
  return static_cast<double>(std::min(of_threads, kSectorBytes * sectors));
}

struct HostWork {
  std::int64_t launches;  // With memsets and copies.
  std::int64_t calls;
};

HostWork host_work_so_far() {
  stand_in::Counts counts;
  control().get_counts(&counts);
  for (const char* name : {"cuMemsetD8Async", "cuMemsetD32Async", "cuMemcpyDtoDAsync"})
    counts.launches += control().count_calls(name);
  return {counts.launches, counts.calls};
}

/// Of a call that follows another on the stream. Its calls are those for the first launch.
HostWork host_work_of(const std::function<void()>& call) {
  call();
  const HostWork before = host_work_so_far();
  call();
  const HostWork after = host_work_so_far();
  const std::int64_t launches = after.launches - before.launches;
  return {launches, after.calls - before.calls - (launches - 1)};
}

}  // namespace

void simulate_gpu(int arch) {
  const auto path =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "stand_in/libcuda.so.1";
  if (stand_in::load(path.c_str()) == nullptr)
    throw std::runtime_error("cannot load " + path.string());
  const stand_in::Config config = {.arch = arch, .multiprocessors = 1};
  control().set_config(&config);
  CUcontext context = nullptr;
  call_driver<decltype(cuInit)>("cuInit", 0U);
  call_driver<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain", &context, 0);
  call_driver<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent", context);
}

SimulatedCall::SimulatedCall(const cases::Case& form) : work_(form, 1) {
  control().record_launches(&launches_);
  const std::shared_ptr<void> stop(nullptr, [](void*) { control().record_launches(nullptr); });
  if (const std::string difference = work_.verdict(context_).difference; !difference.empty())
    throw std::runtime_error("rowjit is WRONG: " + difference);
}

/// An op on keys is taken as a whole.
bool SimulatedCall::is_per_element(const Operand* operand) const {
  const cases::Problem& problem = work_.problem();
  return operand != nullptr && (problem.is_keyed() || (operand->span == Span::element &&
                                                       operand->shape == problem.shape()));
}

SimulatedCall::Moved SimulatedCall::moved_by(const stand_in::LineProfile& line) const {
  Moved moved;
  for (const auto& [key, traffic] : line.traffic) {
    const auto [address, width] = key;
    const Operand* const operand = work_.operand_at(address);
    if (operand != nullptr && operand->span == Span::column) continue;  // It stays in the cache.
    const double loads = bytes_of(traffic.load_bytes, traffic.load_sectors);
    moved.all += bytes_of(traffic.store_bytes, traffic.store_sectors);
    const bool is_shared = !is_per_element(operand) && width < kWideBytes;
    (is_shared ? moved.shared_loads[operand] : moved.all) += loads;
    if (!is_per_element(operand)) continue;
    moved.element_loads += loads;
    const DType dtype = operand->dtype;
    // Such as a weight for each key, or a row-wise state.
    const bool lacks_columns = work_.problem().is_keyed() && operand->shape.size() < 2;
    if (!lacks_columns && (dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16)) {
      moved.widths[width] +=
          std::min(traffic.load_bytes, kSectorBytes * traffic.load_sectors) + traffic.store_bytes;
    }
  }
  return moved;
}

/// With an f32 for each column of the sums over rows. Rows that lie side by side come in whole
/// lines of the cache.
bool SimulatedCall::fits_in_a_block() const {
  const cases::Problem& problem = work_.problem();
  std::int64_t column_bytes = 0;
  for (const Operand& operand : problem.operands) {
    if (operand.span == Span::column && operand.is_output) column_bytes += sizeof(float);
    if (!is_per_element(&operand) || operand.is_output) continue;
    column_bytes +=
        problem.column_step() > 1 ? kLineBytes : static_cast<int>(size_of(operand.dtype));
  }
  int shared_bytes = 0;
  call_driver<decltype(cuDeviceGetAttribute)>("cuDeviceGetAttribute", &shared_bytes,
                                              CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                                              0);
  return column_bytes * problem.cols() <= shared_bytes - kReductionBytes;
}

void SimulatedCall::measure_traffic(Json& answer) const {
  const auto workspace =
      static_cast<double>(workspace_bytes_of(work_.call(), {.context = &context_}));
  Moved total;
  for (const stand_in::LaunchProfile& launch : launches_) {
    std::map<const Operand*, double> shared_loads;
    for (const auto& [number, line] : launch.lines) {
      const Moved moved = moved_by(line);
      total.element_loads += moved.element_loads;
      total.all += moved.all;
      for (const auto& [width, bytes] : moved.widths) total.widths[width] += bytes;
      for (const auto& [operand, bytes] : moved.shared_loads) shared_loads[operand] += bytes;
    }
    for (const auto& [operand, bytes] : shared_loads)
      total.all += std::min(bytes, operand == nullptr ? workspace : bytes_of(*operand));
  }
  double any_width = 0;
  for (const auto& [width, bytes] : total.widths) {
    answer["bytes by width"][std::to_string(width)] = bytes;
    any_width += static_cast<double>(bytes);
  }
  Json& figures = answer["figures"];
  if (any_width > 0)
    figures["16-byte %"] =
        rounded(100 * static_cast<double>(total.widths[kWideBytes]) / any_width, 0.01);

  const cases::Problem& problem = work_.problem();
  auto least = static_cast<double>(bytes_moved(problem));
  double element_inputs = 0;
  for (const Operand& operand : problem.operands) {
    if (operand.span == Span::column) least -= bytes_of(operand);
    if (is_per_element(&operand) && !operand.is_output) element_inputs += bytes_of(operand);
  }
  if (!problem.is_keyed()) figures["reads"] = rounded(total.element_loads / element_inputs, 0.01);
  figures["traffic"] = rounded(total.all / least, 0.001);
  answer["fits"] = !problem.is_keyed() && fits_in_a_block();
}

void SimulatedCall::measure_kernels(Json& answer) const {
  const cases::Problem& problem = work_.problem();
  const auto elements = static_cast<double>(
      problem.is_keyed() ? problem.rows() * problem.cols()
                         : cases::element_count(problem.at(copied_in(problem).from).shape));
  const auto loaded = [&](const stand_in::LineProfile& line) {
    return moved_by(line).element_loads;
  };
  std::map<const std::string*, std::map<std::string, MachineKernel>> modules;
  double instructions = 0, most_loaded = 0;
  Json main_kernel;
  for (const stand_in::LaunchProfile& launch : launches_) {
    if (!launch.cubin) throw std::runtime_error("NVRTC has no machine code for this architecture");
    auto& module = modules[launch.cubin.get()];
    if (module.empty()) module = disassemble(*launch.cubin);
    const MachineKernel& kernel = module.at(launch.kernel);
    const double own = count_instructions(kernel, launch) * kWarpThreads / elements;
    answer["launches"].push_back({{"kernel", launch.kernel},
                                  {"blocks", launch.blocks},
                                  {"threads", launch.threads},
                                  {"registers", launch.registers},
                                  {"shared bytes", launch.shared_bytes},
                                  {"instructions", own}});
    double bytes = 0;
    bool moves_elements = problem.is_keyed();
    for (const auto& [number, line] : launch.lines) {
      const Moved moved = moved_by(line);
      bytes += moved.element_loads;
      moves_elements = moves_elements || !moved.widths.empty();
    }
    if (moves_elements) instructions += own;
    if (bytes < most_loaded) continue;
    most_loaded = bytes;
    const int threads = launch.resident_blocks * launch.threads;
    const double in_flight = bytes_in_flight(kernel, launch, loaded) * threads / kWarpThreads;
    main_kernel = {{"registers", launch.registers},
                   {"threads", threads},
                   {"KB in flight", std::round(in_flight / 1024)}};
  }
  int spills = 0;
  for (const auto& [cubin, module] : modules) {
    for (const auto& [name, kernel] : module) {
      const int own = count_spills(kernel);
      if (own > 0) answer["notes"].push_back(name + " spills");
      spills += own;
    }
  }
  answer["figures"] = {{"instructions", std::ceil(10 * instructions) / 10}, {"spills", spills}};
  answer["figures"].update(main_kernel);
  measure_traffic(answer);
}

void SimulatedCall::measure_host(Json& answer, bool prepared) {
  if (prepared) prepared_.emplace(work_.call(), rowjit::Exec{.context = &context_});
  control().hold_stream(nullptr);  // So the GPU is busy, and nothing more is simulated.
  const HostWork plain = host_work_of([&] { work_.enqueue(context_, nullptr); });
  Json& figures = answer["figures"];
  figures["launches"] = plain.launches;
  figures["calls"] = plain.calls;
  if (prepared_) figures["prepared"] = host_work_of([&] { (*prepared_)(); }).calls;
}

}  // namespace bench
