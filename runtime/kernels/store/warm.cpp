#include <fcntl.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <rowjit/warm.hpp>

#include "base/file.hpp"
#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "base/home.hpp"
#include "runtime/cuda/tooling.hpp"
#include "runtime/kernels/dispatcher.hpp"
#include "runtime/kernels/store/gradients.hpp"
#include "runtime/kernels/store/kernels.hpp"
#include "runtime/kernels/store/manifest.hpp"

namespace rowjit {
namespace {

using runtime::Descriptor;
using runtime::ManifestEntry;
using runtime::Target;

[[noreturn]] void refuse_warm(const std::string& fault,
                              ErrorCode code = ErrorCode::invalid_argument) {
  throw Error(code, "warm: " + fault);
}

struct Source {
  std::vector<ManifestEntry> entries;
  std::vector<std::string> unread = {};  ///< The names of a store's entries that gave nothing.
};

Source read_old_store(const cache::Store& store) {
  Source source;
  for (const cache::Store::Item& item : store.list()) {
    try {
      if (!item.unfinished)
        source.entries.push_back(runtime::manifest_entry_of(store.read(item.name)));
    } catch (const Error&) {
      source.unread.push_back(item.name);
    }
  }
  if (source.entries.empty() && source.unread.empty())
    refuse_warm(store.path() + ": expected a store, got a folder with no kernels");
  return source;
}

/// Afterwards, so that the other entries are rebuilt, and may have replaced these.
void refuse_unread(const cache::Store& store, const std::vector<std::string>& names) {
  std::vector<std::string> faults;
  for (const std::string& name : names) {
    try {
      runtime::manifest_entry_of(store.read(name));
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    }
  }
  if (faults.empty()) return;
  refuse_warm(formatted("left out {} of the entries, such as {}; warm from the manifest, or run "
                        "rowjit cache prune",
                        faults.size(), faults[0]),
              ErrorCode::io_error);
}

/// The store to fill is the one named, or else the context's, or else the one that is rebuilt.
WarmArgs with_paths_resolved(WarmArgs args, const Config& config) {
  args.manifest = expand_home(args.manifest);
  args.dir = args.dir.empty() ? config.cache_dir.value_or("") : expand_home(args.dir);
  std::error_code ignored;
  if (args.dir.empty() && std::filesystem::is_directory(args.manifest, ignored))
    args.dir = args.manifest;
  if (args.dir.empty()) refuse_warm("there is no store; name a folder, or set ROWJIT_CACHE_DIR");
  return args;
}

Source read_source(const WarmArgs& args) {
  if (args.manifest.empty() == args.text.empty())
    refuse_warm("expected either a manifest's path or its text");
  if (args.manifest.empty()) return {runtime::parse_manifest(args.text, "text", "")};
  const File file(args.manifest, O_RDONLY);
  if (!file.is_open()) fail_with_errno(args.manifest);
  const mode_t mode = file.status().st_mode;
  if (S_ISDIR(mode)) return read_old_store(cache::Store(args.manifest));
  const std::string text =
      about(args.manifest, [&] { return file.read(runtime::kMaxManifestBytes); });
  const bool has_folder = S_ISREG(mode) && !args.manifest.starts_with("/dev/");
  std::vector<ManifestEntry> entries = runtime::parse_manifest(
      text, args.manifest, has_folder ? std::filesystem::path(args.manifest).parent_path() : "");
  // Or a check of the wrong file would pass.
  if (entries.empty()) refuse_warm(args.manifest + ": expected at least one descriptor, got none");
  return {std::move(entries)};
}

std::vector<Target> targets_here(const detail::Dispatcher& dispatcher) {
  std::vector<Target> targets;
  if (dispatcher.isa() != Isa::portable) targets.push_back({dispatcher.isa()});
  try {
    for (const runtime::GpuSummary& gpu : runtime::list_gpus())
      targets.push_back({.arch = gpu.arch});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
  }
  if (targets.empty()) refuse_warm("expected a target, as this machine runs no generated code");
  return targets;
}

struct Job {
  Descriptor descriptor;
  Target target;
};

std::vector<Job> list_jobs(const detail::Dispatcher& dispatcher, const WarmArgs& args,
                           const std::vector<ManifestEntry>& all) {
  std::vector<Target> given;
  given.reserve(args.targets.size());
  for (const std::string& name : args.targets) given.push_back(runtime::parse_target(name));
  if (given.empty() && !all.empty() && !all[0].target) given = targets_here(dispatcher);
  std::vector<Job> jobs;
  std::set<std::string> names;
  for (const ManifestEntry& entry : all) {
    for (const Target target : given.empty() ? std::vector{*entry.target} : given) {
      std::vector<Descriptor> kernels = kernels_for(entry, target);
      if (args.any_cols)
        std::ranges::copy(kernels_for(at_any_length(entry), target), back_inserter(kernels));
      for (const Descriptor& kernel : kernels) {
        if (names.insert(entry_for(kernel, target).file_name()).second)
          jobs.push_back({kernel, target});
      }
      if (jobs.size() > runtime::kMaxWarmed)
        refuse_warm(formatted("expected at most {} kernels, got more", runtime::kMaxWarmed));
    }
  }
  return jobs;
}

class Warmer {
 public:
  Warmer(detail::Dispatcher& dispatcher, const WarmArgs& args, std::vector<Job> jobs)
      : dispatcher_(dispatcher), args_(args), store_(args.dir), jobs_(std::move(jobs)) {}

  Warmed run() {
    static_cast<void>(store_.check());
    std::set<std::string> found_there;
    for (const cache::Store::Item& item : store_.list()) found_there.insert(item.name);
    std::atomic<std::size_t> next = 0;
    const int threads =
        static_cast<int>(std::clamp<std::size_t>(jobs_.size(), 1, dispatcher_.threads().count()));
    dispatcher_.threads().run(threads, [&](int) {
      try {
        for (std::size_t i = next++; i < jobs_.size(); i = next++) run_job(jobs_[i]);
      } catch (...) {
        next = jobs_.size();
        const std::lock_guard lock(mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
    });
    // A warm-up that fails costs the store nothing that it had.
    if (result_.compiled > 0)
      store_.trim(dispatcher_.config().disk_bytes, failure_ ? found_there : names_);
    if (failure_) std::rethrow_exception(failure_);
    std::ranges::sort(result_.missing, {}, [](const MissingKernel& kernel) {
      return std::tie(kernel.descriptor, kernel.target);
    });
    result_.dir = store_.path();
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool is_stored(const cache::Entry& entry, std::string& fault) const {
    try {
      return runtime::find_code(store_, entry).has_value();
    } catch (const Error& error) {
      fault = error.what();
      return false;  // It is written again.
    }
  }

  void run_job(const Job& job) {
    cache::Entry entry = entry_for(job.descriptor, job.target);
    const std::string name = entry.file_name();
    std::string fault;
    const bool present = is_stored(entry, fault);
    if (!args_.check) {
      if (!present) {
        dispatcher_.loader().count_compile(job.descriptor, job.target, [&] {
          entry.code = compile_for_store(job.descriptor, job.target);
        });
      }
      const std::uint64_t limit = dispatcher_.config().disk_bytes;
      const std::uint64_t total = bytes_ += present ? store_.touch(name) : encode(entry).size();
      if (total > limit) {
        refuse_warm(
            formatted("these kernels need more than the store's {} bytes; raise ROWJIT_DISK_BYTES",
                      limit),
            ErrorCode::io_error);
      }
      if (!present) store_.write(entry);
    }
    const std::lock_guard lock(mutex_);
    names_.insert(name);
    if (present) {
      ++result_.present;
    } else if (args_.check) {
      result_.missing.push_back({entry.descriptor, entry.target, fault});
    } else {
      ++result_.compiled;
    }
    if (args_.progress) args_.progress(names_.size(), jobs_.size());
  }

  detail::Dispatcher& dispatcher_;
  const WarmArgs& args_;
  cache::Store store_;
  std::vector<Job> jobs_;
  std::atomic<std::uint64_t> bytes_ = 0;

  std::mutex mutex_;
  std::set<std::string> names_;  // Of the jobs that are done.
  Warmed result_;
  std::exception_ptr failure_;
};

}  // namespace

Warmed warm(const WarmArgs& args, const Exec& exec) {
  const FloatMode mode(false);
  detail::Dispatcher& dispatcher = *detail::ContextAccess::dispatcher(exec);
  const Config& config = dispatcher.config();
  if (config.jit != Jit::on && !args.check)
    refuse_warm("it compiles, so ROWJIT_JIT must be on", ErrorCode::invalid_setting);
  const WarmArgs resolved = with_paths_resolved(args, config);
  Source source = read_source(resolved);
  runtime::add_current_gradients(source.entries);
  Warmed warmed =
      Warmer(dispatcher, resolved, list_jobs(dispatcher, resolved, source.entries)).run();
  refuse_unread(cache::Store(resolved.manifest), source.unread);
  return warmed;
}

}  // namespace rowjit
