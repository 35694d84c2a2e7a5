#include "bench/gpu/machine_code.hpp"

#include <cuda_occupancy.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <regex>
#include <sstream>
#include <stdexcept>

#include "runtime/kernels/listing.hpp"

namespace bench {
namespace {

using rowjit::runtime::Listing;

/// The limits of one multiprocessor that differ between architectures.
struct Multiprocessor {
  int arch;
  int threads;
  std::size_t shared_kib;
};

constexpr std::array<Multiprocessor, 3> kMultiprocessors = {
    {{80, 2048, 164}, {90, 2048, 228}, {120, 1536, 100}}};

struct Resources {
  int local_bytes = 0;
  int spill_bytes = 0;
  int registers = 0;
  int shared_bytes = 0;
};

Resources read_log(const std::string& log, const std::string& kernel) {
  static const std::regex kFigures(
      R"((\d+) bytes stack frame, (\d+) bytes spill stores.*\n.*Used (\d+) registers)"
      R"((?:.* (\d+) bytes smem)?)");
  const std::size_t start = log.find("Function properties for " + kernel + "\n");
  std::smatch match;
  if (start == std::string::npos ||
      !std::regex_search(log.begin() + start, log.end(), match, kFigures)) {
    throw std::runtime_error(fmt::format("NVRTC's log has no figures for {}:\n{}", kernel, log));
  }
  const auto figure = [&](int i) { return match[i].matched ? std::stoi(match[i]) : 0; };
  return {figure(1), figure(2), figure(3), figure(4)};
}

/// By NVIDIA's own calculator, which knows the units in which each resource is handed out.
int resident_threads(int arch, const Listing::Kernel& kernel, const Resources& resources) {
  const auto* const limits = std::ranges::find(kMultiprocessors, arch, &Multiprocessor::arch);
  if (limits == kMultiprocessors.end()) throw std::invalid_argument("unknown architecture");
  cudaOccDeviceProp device;
  device.computeMajor = arch / 10;
  device.computeMinor = arch % 10;
  device.maxThreadsPerBlock = 1024;
  device.maxThreadsPerMultiprocessor = limits->threads;
  device.regsPerBlock = device.regsPerMultiprocessor = 65536;
  device.warpSize = 32;
  device.numSms = 1;
  device.sharedMemPerBlock = 48 << 10;
  device.sharedMemPerMultiprocessor = limits->shared_kib << 10;
  device.reservedSharedMemPerBlock = 1 << 10;
  device.sharedMemPerBlockOptin =
      device.sharedMemPerMultiprocessor - device.reservedSharedMemPerBlock;

  cudaOccFuncAttributes function;
  function.maxThreadsPerBlock = kernel.threads;
  function.numRegs = resources.registers;
  function.sharedSizeBytes = resources.shared_bytes;
  function.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  function.maxDynamicSharedSizeBytes = kernel.dynamic_shared_bytes;
  function.numBlockBarriers = 1;

  const cudaOccDeviceState state;
  cudaOccResult result = {};
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &function, &state, kernel.threads,
                                              kernel.dynamic_shared_bytes) != CUDA_OCC_SUCCESS) {
    throw std::runtime_error(fmt::format("cuda_occupancy.h does not know sm_{}", arch));
  }
  return result.activeBlocksPerMultiprocessor * kernel.threads;
}

std::string disassemble(const std::vector<char>& cubin) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::tmpfile(), std::fclose);
  if (!file || std::fwrite(cubin.data(), cubin.size(), 1, file.get()) != 1 ||
      std::fflush(file.get()) != 0) {
    throw std::runtime_error("cannot write a temporary file");
  }
  const std::string command = fmt::format("nvdisasm --print-code --no-dataflow /proc/{}/fd/{}",
                                          getpid(), fileno(file.get()));
  std::FILE* const pipe = popen(command.c_str(), "re");
  if (pipe == nullptr) throw std::runtime_error("cannot start nvdisasm");
  std::string text;
  std::array<char, 4096> piece = {};
  while (const std::size_t size = std::fread(piece.data(), 1, piece.size(), pipe)) {
    text.append(piece.data(), size);
  }
  if (pclose(pipe) != 0) {
    throw std::runtime_error("nvdisasm failed, or is not on the path; ./dev bench installs it");
  }
  return text;
}

Accesses count_accesses(const std::string& listing, const std::string& kernel) {
  const std::size_t start = listing.find("\n.text." + kernel + ":");
  if (start == std::string::npos) throw std::runtime_error("nvdisasm shows no kernel " + kernel);
  std::istringstream words(listing.substr(start, listing.find("\n.text.", start + 1) - start));
  Accesses accesses;
  for (std::string word; words >> word;) {
    const bool load = word.starts_with("LDG") || word.starts_with("LD.");
    if (!load && !word.starts_with("STG") && !word.starts_with("ST.")) continue;
    if (word.find(".128") == std::string::npos) {
      ++accesses.narrow;
    } else {
      ++(load ? accesses.wide_loads : accesses.wide_stores);
    }
  }
  return accesses;
}

}  // namespace

MachineCode inspect(const std::string& descriptor, int arch) {
  const Listing listing = rowjit::runtime::compile_listing(descriptor, {.arch = arch},
                                                           rowjit::runtime::ListingDepth::kBinary);
  const std::string instructions = disassemble(listing.cubin);
  MachineCode code;
  code.first_registers = read_log(listing.log, listing.kernels.front().name).registers;
  for (const Listing::Kernel& kernel : listing.kernels) {
    const Resources resources = read_log(listing.log, kernel.name);
    code.most_registers = std::max(code.most_registers, resources.registers);
    code.spill_bytes = std::max(code.spill_bytes, resources.spill_bytes);
    code.local_bytes = std::max(code.local_bytes, resources.local_bytes);
    if (kernel.name.ends_with("_unaligned")) {
      code.unaligned_accesses = count_accesses(instructions, kernel.name);
    }
    if (!kernel.aligned || kernel.across_rows) continue;  // Of several, the last one stores.
    code.registers = resources.registers;
    code.shared_bytes = resources.shared_bytes + kernel.dynamic_shared_bytes;
    code.resident_threads = resident_threads(arch, kernel, resources);
    code.batch_bytes = kernel.batch_bytes;
    code.mask_bytes = kernel.mask_bytes;
    code.slots = kernel.slots;
    code.accesses = count_accesses(instructions, kernel.name);
  }
  if (code.registers == 0 && code.unaligned_accesses.narrow > 0)
    throw std::runtime_error(descriptor + " has no aligned kernel");
  return code;
}

}  // namespace bench
