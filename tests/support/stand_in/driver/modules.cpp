// Modules, functions and launches.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "tests/support/stand_in/driver/cubin.hpp"
#include "tests/support/stand_in/driver/entry.hpp"

namespace rowjit::stand_in {
namespace {

/// The CUDA release that brought a version of PTX: 12040 for 8.4. CUDA 12.6 brought none.
int release_of(int ptx_version) {
  const int skipped = ptx_version >= 86 && ptx_version < 90 ? 1 : 0;
  return (ptx_version / 10 + 4) * 1000 + (ptx_version % 10 + skipped) * 10;
}

Program parse(std::string text) {
  require(text.find(".version") != std::string::npos, "the image is neither a cubin nor PTX",
          CUDA_ERROR_INVALID_IMAGE);
  try {
    return parse_ptx(std::move(text));
  } catch (const UnsupportedPtx& error) {
    if (driver().config.verbose != 0) std::fprintf(stderr, "stand-in: %s\n", error.what());
    refuse(CUDA_ERROR_NOT_SUPPORTED, error.what());
  }
}

void load_cubin(const char* image, Module& module) {
  const Config& config = driver().config;
  Cubin cubin = read_cubin(image);
  require(cubin.arch != 0, "the image is not a cubin", CUDA_ERROR_INVALID_IMAGE);
  const std::string mismatch =
      join("a cubin for sm_", cubin.arch, " does not run on sm_", config.arch);
  require(cubin.arch / 10 == config.arch / 10 && cubin.arch <= config.arch, mismatch.c_str(),
          CUDA_ERROR_NO_BINARY_FOR_GPU);
  require(!cubin.ptx.empty(), "the cubin holds no PTX: compile it with -lineinfo",
          CUDA_ERROR_NOT_SUPPORTED);
  module.program = parse(std::move(cubin.ptx));
  module.registers = std::move(cubin.registers);
  module.cubin = std::make_shared<const std::string>(image, cubin.bytes);
  require(!module.program.arch_specific || cubin.arch == config.arch, mismatch.c_str(),
          CUDA_ERROR_NO_BINARY_FOR_GPU);
  const bool newer = release_of(module.program.version) / 1000 > config.driver_version / 1000;
  require(!newer || config.refuse_newer_cubins == 0,
          "the cubin is from a later major release than the driver", CUDA_ERROR_INVALID_IMAGE);
}

void load_ptx(const char* text, Module& module) {
  const Config& config = driver().config;
  const Program& program = module.program = parse(text);
  require(release_of(program.version) <= config.driver_version, "the PTX is newer than the driver",
          CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  require(program.arch_specific ? program.arch == config.arch : program.arch <= config.arch,
          "the target of the PTX is beyond the device", CUDA_ERROR_INVALID_PTX);
  for (const Kernel& kernel : program.kernels) {
    require(kernel.static_shared_bytes <= kDefaultSharedBytes, "too much static shared memory",
            CUDA_ERROR_INVALID_PTX);
  }
}

void load_module(CUmodule* handle, const void* image) {
  auto module = std::make_shared<Module>();
  module->context = &current_context();
  require(handle != nullptr && image != nullptr, "a null pointer");
  const auto* bytes = static_cast<const char*>(image);
  (is_cubin(bytes) ? load_cubin : load_ptx)(bytes, *module);
  ++driver().counts.module_loads;
  *handle = driver().modules.add(std::move(module));
}

std::shared_ptr<Module> module_of_current_context(CUmodule handle) {
  const Context& context = current_context();
  std::shared_ptr<Module> module = driver().modules.at(handle);
  require(module->context == &context, "the module is of another context",
          CUDA_ERROR_INVALID_HANDLE);
  return module;
}

void unload_module(CUmodule handle) {
  const std::shared_ptr<Module> module = module_of_current_context(handle);
  forbid_during_capture();
  for (const auto& [name, function] : module->functions) driver().functions.remove(function);
  driver().modules.remove(handle);
  ++driver().counts.module_unloads;
}

void get_function(CUfunction* handle, CUmodule module_handle, const char* name) {
  const std::shared_ptr<Module> module = module_of_current_context(module_handle);
  require(handle != nullptr && name != nullptr, "a null pointer");
  const auto kernel = std::ranges::find(module->program.kernels, name, &Kernel::name);
  require(kernel != module->program.kernels.end(), "there is no such kernel", CUDA_ERROR_NOT_FOUND);
  CUfunction& known = module->functions[name];
  if (known == nullptr) {
    known = driver().functions.add(std::make_shared<Function>(
        Function{module, &*kernel, module->context, module->registers[name],
                 kDefaultSharedBytes - kernel->static_shared_bytes}));
  }
  *handle = known;
}

void set_function_attribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  current_context();
  Function& function = *driver().functions.at(handle);
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
    return require(value >= -1 && value <= 100, "the carveout is not a percentage");
  }
  require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          "the attribute is not simulated", CUDA_ERROR_NOT_SUPPORTED);
  const DeviceLimits limits = device_limits();
  require(value >= 0 && value + int64_t{function.kernel->static_shared_bytes} <=
                            limits.shared_bytes - limits.reserved_shared_bytes,
          "more shared memory than a block can have");
  function.max_dynamic_shared_bytes = value;
}

int round_up(int value, int step) { return (value + step - 1) / step * step; }

/// Each of the four partitions of a multiprocessor holds whole warps.
int warps_by_registers(int registers) {
  return kMultiprocessorRegisters / 4 / (round_up(registers, 8) * kLanes) * 4;
}

int resident_blocks(const Function& function, int threads, uint32_t dynamic_shared_bytes) {
  const Kernel& kernel = *function.kernel;
  const DeviceLimits limits = device_limits();
  const int warps = round_up(threads, kLanes) / kLanes;
  // For PTX, the fewest that the directives let the compiler leave room for.
  const int promised_warps = kernel.min_blocks * round_up(kernel.max_threads, kLanes) / kLanes;
  const int register_warps =
      function.registers != 0 ? warps_by_registers(function.registers)
                              : std::max(promised_warps, warps_by_registers(kernel.max_registers));
  const int shared_bytes =
      round_up(static_cast<int>(kernel.static_shared_bytes + dynamic_shared_bytes) +
                   limits.reserved_shared_bytes,
               128);
  return std::min({limits.blocks, limits.threads / kLanes / warps, register_warps / warps,
                   limits.shared_bytes / std::max(shared_bytes, 1)});
}

void get_occupancy(int* blocks, CUfunction handle, int threads, std::size_t shared_bytes) {
  current_context();
  const Function& function = *driver().functions.at(handle);
  require(threads > 0, "a block of no threads");
  const bool fits =
      threads <= function.kernel->max_threads && shared_bytes <= function.max_dynamic_shared_bytes;
  output(blocks) = fits ? resident_blocks(function, threads, shared_bytes) : 0;
}

void check_launch(const Function& function, const Launch& launch) {
  const Kernel& kernel = *function.kernel;
  const auto& [grid, block] = std::tie(launch.grid, launch.block);
  require(grid[0] <= INT32_MAX && grid[1] <= 65535 && grid[2] <= 65535 && volume(grid) > 0,
          "an invalid grid");
  require(block[0] <= 1024 && block[1] <= 1024 && block[2] <= 64 && volume(block) > 0 &&
              volume(block) <= 1024,
          "an invalid block");
  const auto threads = static_cast<int>(volume(block));
  require(threads <= kernel.max_threads, "more threads than .maxntid allows");
  require(kernel.required_threads[0] == 0 || kernel.required_threads == block,
          "a block other than .reqntid asks for");
  require(launch.dynamic_shared_bytes <= function.max_dynamic_shared_bytes,
          "more dynamic shared memory than the function has opted in to");
  require(resident_blocks(function, threads, launch.dynamic_shared_bytes) > 0,
          "a block needs more registers or shared memory than there is",
          CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

/// A line of PTX may have become several instructions.
std::map<int, LineProfile> by_line(const Kernel& kernel, std::vector<LineProfile> instructions) {
  std::map<int, LineProfile> lines;
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    if (instructions[i].runs == 0 || kernel.code[i].line == 0) continue;
    LineProfile& line = lines[kernel.code[i].line];
    line.runs = std::max(line.runs, instructions[i].runs);
    for (const auto& [key, traffic] : instructions[i].traffic) line.traffic[key] += traffic;
  }
  return lines;
}

/// All but what the launch does.
LaunchProfile profile_of(const Function& function, const Launch& launch) {
  const auto threads = static_cast<int>(volume(launch.block));
  return {.kernel = function.kernel->name,
          .cubin = function.module.lock()->cubin,
          .blocks = static_cast<int64_t>(volume(launch.grid)),
          .threads = threads,
          .registers = function.registers,
          .shared_bytes =
              static_cast<int>(function.kernel->static_shared_bytes + launch.dynamic_shared_bytes),
          .resident_blocks = resident_blocks(function, threads, launch.dynamic_shared_bytes),
          .lines = {}};
}

void submit_launch(CUfunction handle, Launch launch, CUstream stream_handle, void** arguments) {
  const std::shared_ptr<Stream> stream = stream_for_work(stream_handle);
  const Function& function = *driver().functions.at(handle);
  require(function.context == stream->context && function.context == &current_context(),
          "the function, the stream and the thread must have one context",
          CUDA_ERROR_INVALID_HANDLE);
  check_launch(function, launch);
  const Kernel* kernel = function.kernel;
  require(arguments != nullptr || kernel->parameters.empty(), "no arguments");
  launch.device = function.context->device;
  launch.parameters.resize(kernel->parameter_bytes);
  for (const auto& [offset, bytes] : kernel->parameters) {
    std::memcpy(&launch.parameters[offset], *arguments++, bytes);
  }
  ++driver().counts.launches;
  submit(stream, [function, kernel, name = kernel->name, what = std::move(launch)] {
    if (function.module.expired()) {
      throw Fault(Fault::kIllegalAddress,
                  join("kernel ", name, ": its module was unloaded before the launch had run"));
    }
    Machine& machine = driver().machine;
    std::vector<LaunchProfile>* const recorded = driver().recorded_launches;
    machine.profile.assign(recorded == nullptr ? 0 : kernel->code.size(), {});
    machine.run(*kernel, what, driver().config);
    if (recorded == nullptr) return;
    recorded->push_back(profile_of(function, what));
    recorded->back().lines = by_line(*kernel, std::move(machine.profile));
  });
}

void launch_kernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   CUstream stream, void** arguments, void** extra) {
  require(extra == nullptr, "packed arguments are not simulated", CUDA_ERROR_NOT_SUPPORTED);
  submit_launch(function, {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes},
                stream, arguments);
}

}  // namespace

STAND_IN_ENTRY(cuModuleLoadData, , 2000, load_module)
STAND_IN_ENTRY(cuModuleUnload, , 2000, unload_module)
STAND_IN_ENTRY(cuModuleGetFunction, , 2000, get_function)
STAND_IN_ENTRY(cuFuncSetAttribute, , 9000, set_function_attribute)
STAND_IN_ENTRY(cuOccupancyMaxActiveBlocksPerMultiprocessor, , 6050, get_occupancy)
STAND_IN_ENTRY(cuLaunchKernel, , 4000, launch_kernel)

}  // namespace rowjit::stand_in
