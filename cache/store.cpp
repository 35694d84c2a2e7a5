#include "cache/store.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <memory>
#include <rowjit/error.hpp>

#include "base/file.hpp"

namespace rowjit::cache {
namespace {

constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY;
constexpr std::int64_t kSecond = 1'000'000'000, kSecondsToWrite = 600;

void check_trusted(const File& file) {
  const struct stat status = file.status();
  if (status.st_uid != 0 && status.st_uid != geteuid()) {
    throw Error(ErrorCode::io_error,
                "it belongs to user " + std::to_string(status.st_uid) +
                    ", and code is taken only from the caller's files or root's");
  }
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw Error(ErrorCode::io_error,
                "other users can write to it, so no code is taken from it; run chmod go-w on it");
  }
}

/// False if it does not exist.
bool check_opened(const File& file) {
  if (!file.is_open() && errno == ENOENT) return false;
  if (!file.is_open()) fail_with_errno("cannot open it");
  check_trusted(file);
  return true;
}

Entry read_entry(const File& file, const std::string& name) {
  if (!S_ISREG(file.status().st_mode))
    throw Error(ErrorCode::invalid_data, "it is not a regular file");
  Entry entry = decode(file.read(kMaxEntryBytes));
  if (entry.file_name() != name) throw Error(ErrorCode::invalid_data, "it holds another kernel");
  return entry;
}

/// Whatever the umask, only its owner can write to what this makes.
void make_folders(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string part = path.substr(0, end);
    if (access(part.c_str(), F_OK) != 0 && mkdir(part.c_str(), 0755) != 0 && errno != EEXIST)
      fail_with_errno("cannot make the folder");
  }
}

bool starts_as_entry(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == 32 && name.substr(32).starts_with(".rjk");
}

}  // namespace

bool Store::Item::is_abandoned() const {
  return unfinished && changed / kSecond < std::time(nullptr) - kSecondsToWrite;
}

bool Store::check() const {
  return about(path_, [&] { return check_opened(File(path_, kFolderFlags)); });
}

// Each check is of what was opened, so nothing can be swapped in behind it.
std::optional<std::string> Store::find(const Entry& wanted) const {
  const File folder(path_, kFolderFlags);
  if (!about(path_, [&] { return check_opened(folder); })) return std::nullopt;
  const std::string name = wanted.file_name();
  return about(path_ + "/" + name, [&]() -> std::optional<std::string> {
    const File file(name, O_RDONLY | O_NONBLOCK, &folder);
    if (!check_opened(file)) return std::nullopt;
    return read_entry(file, name).code;
  });
}

Entry Store::read(const std::string& name) const {
  const std::string path = path_ + "/" + name;
  return about(path, [&] {
    const File file(path, O_RDONLY | O_NONBLOCK);
    if (!file.is_open()) fail_with_errno("cannot open it");
    return read_entry(file, name);
  });
}

std::vector<Store::Item> Store::list() const {
  const auto close_folder = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir(path_.c_str()));
  if (!folder && errno == ENOENT) return {};
  if (!folder) fail_with_errno(path_);
  std::vector<Item> items;
  while (const dirent* const found = readdir(folder.get())) {
    const std::string name = found->d_name;
    const bool unfinished = name.ends_with(".tmp");
    struct stat status = {};
    if (!starts_as_entry(name) || (name.size() != 36 && !unfinished) ||
        fstatat(dirfd(folder.get()), name.c_str(), &status, 0) != 0 || S_ISDIR(status.st_mode)) {
      continue;
    }
    items.push_back({name, static_cast<std::uint64_t>(status.st_size),
                     status.st_mtim.tv_sec * kSecond + status.st_mtim.tv_nsec, unfinished});
  }
  std::ranges::sort(items, {}, &Item::changed);
  return items;
}

// It is not synced: what a power cut leaves fails its checksum, and is a miss.
void Store::write(const Entry& entry) const {
  static constinit std::atomic<std::uint64_t> serial = 0;
  const std::string bytes = encode(entry), name = entry.file_name();
  about(path_, [&] {
    make_folders(path_);
    const File folder(path_, kFolderFlags);
    if (!check_opened(folder)) fail_with_errno("cannot open it");
    for (;;) {
      const std::string draft =
          name + "." + std::to_string(getpid()) + "-" + std::to_string(++serial) + ".tmp";
      File file(draft, O_WRONLY | O_CREAT | O_EXCL, &folder);
      if (!file.is_open() && errno == EEXIST) continue;
      if (!file.is_open()) fail_with_errno("cannot write");
      try {
        file.write(bytes);
        file.close();
        if (renameat(folder.descriptor(), draft.c_str(), folder.descriptor(), name.c_str()) != 0)
          fail_with_errno("cannot write " + name);
        return;
      } catch (...) {
        unlinkat(folder.descriptor(), draft.c_str(), 0);
        throw;
      }
    }
  });
}

std::uint64_t Store::touch(const std::string& name) const {
  const std::string path = path_ + "/" + name;
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 ? status.st_size : 0;
}

void Store::remove(const std::string& name) const {
  const std::string path = path_ + "/" + name;
  if (unlink(path.c_str()) != 0 && errno != ENOENT) fail_with_errno(path + ": cannot remove it");
}

void Store::trim(std::uint64_t max_bytes, const std::set<std::string>& kept) const {
  const std::vector<Item> items = list();
  std::uint64_t total = 0;
  for (const Item& item : items) {
    if (item.is_abandoned()) remove(item.name);
    if (!item.unfinished) total += item.bytes;
  }
  for (const Item& item : items) {
    if (total <= max_bytes) return;
    if (item.unfinished || kept.contains(item.name)) continue;
    remove(item.name);
    total -= item.bytes;
  }
}

}  // namespace rowjit::cache
