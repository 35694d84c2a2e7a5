#include "output_files.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <list>
#include <random>

#include "base/file.hpp"
#include "failure.hpp"

namespace rowjit::tools {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;                                 // The kernel's own limit.
constexpr std::size_t kMaxWriteBytes = std::size_t{8} << 20;  // So that Ctrl-C is noticed soon.

volatile std::sig_atomic_t pending_signal = 0;

/// Turns the signals that would end the process into failed writes, so that temporary files are
/// removed, and raises them again afterwards.
class DeferredSignals {
 public:
  DeferredSignals() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      const int signal = kSignals[i];
      sigaction(signal, nullptr, &previous_[i]);
      if (previous_[i].sa_handler == SIG_IGN) continue;
      struct sigaction action = {};  // Without SA_RESTART, so that a blocked write returns.
      action.sa_handler = [](int number) { pending_signal = number; };
      // These two come with a write that fails, and its errno makes a better message.
      if (signal == SIGPIPE || signal == SIGXFSZ) action.sa_handler = SIG_IGN;
      sigaction(signal, &action, nullptr);
    }
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals() {
    for (std::size_t i = 0; i < kSignals.size(); ++i)
      sigaction(kSignals[i], &previous_[i], nullptr);
    if (pending_signal != 0) std::raise(pending_signal);
  }

  static void check() {
    if (pending_signal != 0) fail("interrupted");
  }

 private:
  static constexpr std::array kSignals = {SIGHUP, SIGINT, SIGTERM, SIGPIPE, SIGXFSZ};
  std::array<struct sigaction, kSignals.size()> previous_ = {};
};

void write_bytes(const File& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    DeferredSignals::check();
    const ssize_t written =
        write(file.descriptor(), bytes.data(), std::min(bytes.size(), kMaxWriteBytes));
    if (written >= 0) {
      bytes = bytes.subspan(written);
    } else if (errno != EINTR) {
      fail_with_errno("cannot write");
    }
  }
}

void write_contents(const File& file, const OutputFile& output) {
  write_bytes(file, std::as_bytes(std::span(output.preamble)));
  write_bytes(file, output.data);
}

void write_stream(const OutputFile& output) {
  const Destination& to = output.destination;
  DeferredSignals::check();
  File file(to.descriptor ? dup(*to.descriptor) : open(to.path.c_str(), O_WRONLY | O_NOCTTY),
            "cannot open");
  if (isatty(file.descriptor())) fail("will not write binary data to a terminal");
  write_contents(file, output);
  file.close();
}

/// A file written beside its destination, and then moved there. It leaves nothing else behind.
class Replacement {
 public:
  explicit Replacement(const OutputFile& output) : output_(output) {}
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  [[nodiscard]] const std::string& label() const { return output_.label; }

  void write() {
    const std::optional<struct stat>& old = output_.destination.status;
    std::random_device random;
    const fs::path name =
        target().parent_path() / fmt::format(".rowjit-{:08x}{:08x}.tmp", random(), random());
    File file(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL, old ? 0600 : 0666),
              "cannot create a file in its folder");
    temporary_ = name;
    if (old) {
      // As far as this user and this file system allow; otherwise the file stays private.
      const bool same_group = fchown(file.descriptor(), old->st_uid, old->st_gid) == 0 ||
                              fchown(file.descriptor(), -1, old->st_gid) == 0;
      fchmod(file.descriptor(), old->st_mode & (same_group ? 0777 : 0707));
    }
    write_contents(file, output_);
    if (fsync(file.descriptor()) != 0 && errno != EINVAL) fail_with_errno("cannot write");
    file.close();
  }

  /// Swaps with the old file where the file system can, so that `undo` can bring it back.
  void publish() {
    swapped_ = output_.destination.status && swap();
    if (!swapped_ && std::rename(temporary_.c_str(), target().c_str()) != 0) {
      fail_with_errno("cannot replace");
    }
    created_ = !output_.destination.status;
  }

  void undo() {
    if (swapped_) swap();
    if (created_) unlink(target().c_str());
  }

 private:
  [[nodiscard]] const fs::path& target() const { return output_.destination.path; }

  bool swap() {
    return renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, target().c_str(), RENAME_EXCHANGE) ==
           0;
  }

  const OutputFile& output_;
  fs::path temporary_;
  bool swapped_ = false;
  bool created_ = false;
};

/// The number in /proc/self/fd/N, where /dev/stdout and /dev/fd/N lead.
std::optional<int> own_descriptor(const fs::path& path) {
  std::error_code error;
  if (path.parent_path() != fs::canonical("/proc/self/fd", error)) return std::nullopt;
  const std::string name = path.filename();
  int number = -1;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return number;
}

/// Follows links one by one, because the last may dangle or stand for an open descriptor.
fs::path resolve(fs::path path) {
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code error;
    const fs::path given_folder = path.has_parent_path() ? path.parent_path() : ".";
    const fs::path folder = fs::canonical(given_folder, error);
    if (error) fail("cannot write in the folder {}: {}", given_folder.string(), error.message());
    path = folder / path.filename();
    if (own_descriptor(path)) return path;
    const fs::path link = fs::read_symlink(path, error);
    if (error) return path;
    path = folder / link;
  }
  fail("too many levels of symbolic links");
}

}  // namespace

Destination::Destination(const std::string& given)
    : path(given == "-" ? fs::path() : resolve(given)),
      descriptor(given == "-" ? STDOUT_FILENO : own_descriptor(path)) {
  struct stat found = {};
  if ((descriptor ? fstat(*descriptor, &found) : stat(path.c_str(), &found)) == 0) {
    status = found;
  } else if (errno != ENOENT) {
    fail_with_errno("cannot write");
  }
  if (status && S_ISDIR(status->st_mode)) fail("expected a file, got a folder");
  // A rename would replace a read-only file, which its owner meant to keep.
  if (status && !descriptor && access(path.c_str(), W_OK) != 0) fail_with_errno("cannot write");
  if (!is_stream() && access(path.parent_path().c_str(), W_OK) != 0) {
    fail_with_errno("cannot create a file in its folder");
  }
}

bool Destination::is_stream() const { return descriptor || (status && !S_ISREG(status->st_mode)); }

bool Destination::collides_with(const Destination& other) const {
  if (!status || !other.status) return path == other.path;
  // /dev/null may take any number of outputs.
  return !S_ISCHR(status->st_mode) && status->st_dev == other.status->st_dev &&
         status->st_ino == other.status->st_ino;
}

void write_all(const std::vector<OutputFile>& outputs) {
  const DeferredSignals signals;
  std::list<Replacement> files;
  for (const OutputFile& output : outputs) {
    if (output.destination.is_stream()) continue;
    about(output.label, [&] { files.emplace_back(output).write(); });
  }
  for (const OutputFile& output : outputs) {
    if (output.destination.is_stream()) about(output.label, [&] { write_stream(output); });
  }
  DeferredSignals::check();
  try {
    for (Replacement& file : files) about(file.label(), [&] { file.publish(); });
  } catch (...) {
    for (Replacement& file : files) file.undo();
    throw;
  }
}

}  // namespace rowjit::tools
