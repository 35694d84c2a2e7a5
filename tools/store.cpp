#include "store.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/home.hpp"
#include "failure.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/kernels/store/upkeep.hpp"

namespace rowjit::tools {
namespace {

using runtime::StoredFile;
using State = StoredFile::State;

/// On standard error, and gone when it is destroyed.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (shown_ > 0) std::fputs("\r\033[K", stderr);
  }

  void show(std::size_t done, std::size_t total) {
    constexpr std::size_t kWidth = 40, kSteps = 1000;
    const std::size_t step = 1 + kSteps * done / total;
    if (std::exchange(shown_, step) == step) return;
    fmt::print(stderr, "\r[{:<{}}] {}/{}", std::string(kWidth * done / total, '#'), kWidth, done,
               total);
  }

 private:
  std::size_t shown_ = 0;
};

std::string kernels(std::size_t count) {
  return fmt::format("{} kernel{}", count, count == 1 ? "" : "s");
}

std::string size_text(const std::vector<StoredFile>& files) {
  std::uint64_t bytes = 0;
  for (const StoredFile& file : files) bytes += file.bytes;
  return fmt::format("{} KiB", (bytes + 1023) >> 10);
}

void print_file(const StoredFile& file) {
  constexpr std::array kStates = {"ok", "other-build", "damaged", "refused", "unfinished"};
  fmt::print("{:<12}{:<8}{:>9}  {}\n", kStates[static_cast<std::size_t>(file.state)],
             file.target.empty() ? "-" : file.target, file.bytes,
             file.text.empty() ? file.name : file.text);
}

}  // namespace

void warm(WarmArgs args) {
  if (args.manifest == "-") args.manifest = "/dev/stdin";
  std::error_code ignored;
  if (args.dir.empty() && !runtime::environment_names_a_store() &&
      std::filesystem::is_directory(expand_home(args.manifest), ignored)) {
    args.dir = args.manifest;
  }
  Warmed warmed;
  {
    ProgressBar bar;
    if (isatty(STDERR_FILENO) != 0 && default_context().config().verbose == 0)
      args.progress = [&](std::size_t done, std::size_t total) { bar.show(done, total); };
    warmed = rowjit::warm(args);
  }
  for (const auto& [descriptor, target, fault] : warmed.missing)
    fmt::print("{}  # {}{}{}\n", descriptor, target, fault.empty() ? "" : ": ", fault);
  std::fflush(stdout);
  if (!warmed.missing.empty()) {
    fail("{} lacks {} of {}", warmed.dir, warmed.missing.size(),
         kernels(warmed.missing.size() + warmed.present));
  }
  fmt::print("{}: {} compiled, {} already there\n", warmed.dir, kernels(warmed.compiled),
             warmed.present);
}

void look_after_store(const CacheOptions& options) {
  const Config& config = default_context().config();
  if (options.dir.empty() && !config.cache_dir)
    fail("there is no store; give --dir, or set ROWJIT_CACHE_DIR");
  const std::string dir = options.dir.empty() ? *config.cache_dir : expand_home(options.dir);
  const bool verifies = options.action == "verify";
  if (options.other_builds && options.action != "prune") fail("--other-builds is only for prune");
  std::error_code ignored;
  if (verifies && !std::filesystem::exists(dir, ignored)) fail("{}: there is no such folder", dir);

  std::vector<StoredFile> files = runtime::list_store(dir, verifies);
  if (options.action == "prune" || options.action == "clear") {
    options.action == "clear" ? runtime::clear_store(dir)
                              : runtime::prune_store(dir, config.disk_bytes, options.other_builds);
    const std::vector<StoredFile> left = runtime::list_store(dir, false);
    fmt::print("{}: removed {} of {} files; {} are left\n", dir,
               files.size() - std::min(files.size(), left.size()), files.size(), size_text(left));
    return;
  }
  std::ranges::sort(files, {}, [](const StoredFile& file) {
    return std::tie(file.state, file.target, file.text);
  });
  for (const StoredFile& file : files) {
    if (!verifies || file.state == State::damaged || file.state == State::refused) print_file(file);
  }
  const auto count = [&](State state) {
    return std::ranges::count(files, state, &StoredFile::state);
  };
  fmt::print("{}: {} of this build, {} of others, {} in all\n", dir, kernels(count(State::usable)),
             count(State::other_build), size_text(files));
  std::fflush(stdout);
  if (!verifies) return;
  if (const std::size_t bad = count(State::damaged) + count(State::refused); bad > 0)
    fail("{}: {} cannot be used", dir, kernels(bad));
  if (count(State::usable) == 0 && count(State::other_build) > 0)
    fail("{0}: no kernel is of this build; run rowjit warm {0} --dir {0}", dir);
}

}  // namespace rowjit::tools
