#include "runtime/cuda/nvrtc/search.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "base/format.hpp"
#include "base/home.hpp"
#include "runtime/cuda/failure.hpp"

namespace rowjit::runtime::cuda {
namespace {

using std::filesystem::path;

constexpr int kOldestMajor = 12, kNewestMajor = 13;

path variable(const char* name) { return folder_in_variable(name); }

path folder_of(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? path(info.dli_fname).parent_path() : path();
}

std::vector<path> site_packages_under(const path& prefix) {
  std::vector<path> folders;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(prefix / "lib", error), end;
       !error && entry != end; entry.increment(error)) {
    if (!entry->path().filename().string().starts_with("python3")) continue;
    for (const char* name : {"site-packages", "dist-packages"})
      folders.push_back(entry->path() / name);
  }
  std::ranges::sort(folders);
  return folders;
}

/// In order. An empty one stands for the loader's own search, which includes what is loaded.
std::vector<path> folders_to_search(int major) {
  std::vector<path> folders, sites;
  for (const path& toolkit : {variable("CUDA_HOME"), variable("CUDA_PATH")}) {
    if (!toolkit.empty()) folders.insert(folders.end(), {toolkit / "lib64", toolkit / "lib"});
  }
  folders.emplace_back();
  std::error_code error;
  const path program = std::filesystem::read_symlink("/proc/self/exe", error);
  for (const path& prefix :
       {variable("VIRTUAL_ENV"), variable("CONDA_PREFIX"), program.parent_path().parent_path()}) {
    if (prefix.empty()) continue;
    folders.push_back(prefix / "lib");
    for (const path& site : site_packages_under(prefix)) sites.push_back(site);
  }
  // This code may itself be part of a Python package.
  const path own = folder_of(&kOldestMajor);
  if (own.is_absolute()) sites.push_back(own.parent_path());
  for (const path& site : sites) {
    folders.push_back(site / "nvidia" / formatted("cu{}", major) / "lib");
    folders.push_back(site / "nvidia/cuda_nvrtc/lib");
  }
  folders.insert(folders.end(), {"/usr/local/cuda/lib64", "/opt/cuda/lib64"});
  return folders;
}

}  // namespace

void* open_nvrtc_library(int driver_version) {
  // A driver runs what an NVRTC of the same or an older major version compiles, and perhaps nothing
  // newer.
  const int best = driver_version == 0 ? kNewestMajor : driver_version / 1000;
  std::vector<int> majors;
  for (int major = best; major >= kOldestMajor; --major) majors.push_back(major);
  for (int major = best + 1; major <= kNewestMajor; ++major) majors.push_back(major);
  std::string fault;
  for (const int major : majors) {
    for (const path& folder : folders_to_search(major)) {
      const path file = folder / formatted("libnvrtc.so.{}", major);
      if (void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
      const std::string reason = dlerror();
      std::error_code error;
      if (fault.empty() && !folder.empty() && exists(file, error)) fault = " (" + reason + ")";
    }
  }
  throw Failure(ErrorCode::unsupported,
                formatted("NVRTC (libnvrtc.so.{} or .{}) was not found{}; set CUDA_HOME to a CUDA "
                          "toolkit, or install nvidia-cuda-nvrtc with pip or cuda-nvrtc with conda",
                          kOldestMajor, kNewestMajor, fault));
}

void preload_builtins(const void* nvrtc_function, int major, int minor) {
  // If this fails, NVRTC looks for itself, and reports what it misses.
  dlopen(
      (folder_of(nvrtc_function) / formatted("libnvrtc-builtins.so.{}.{}", major, minor)).c_str(),
      RTLD_NOW | RTLD_LOCAL);
}

}  // namespace rowjit::runtime::cuda
