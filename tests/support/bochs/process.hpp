#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

namespace rowjit::test {

/// A Bochs process under its built-in debugger, and the disk image that it shares with this one.
/// It dies with the thread that made it.
class BochsProcess {
 public:
  /// Boots `rom` as far as its first magic breakpoint. Throws std::runtime_error, here and below.
  explicit BochsProcess(const std::filesystem::path& rom);
  BochsProcess(const BochsProcess&) = delete;
  BochsProcess& operator=(const BochsProcess&) = delete;
  ~BochsProcess();

  /// Runs the guest until its next magic breakpoint. After a failure the process is gone.
  void resume(std::chrono::milliseconds patience);

  [[nodiscard]] std::span<std::byte> disk() const { return disk_; }
  [[nodiscard]] int disk_file() const { return disk_file_; }

 private:
  void create_files(const std::filesystem::path& rom);
  void spawn();
  void stop() noexcept;
  [[noreturn]] void fail(const std::string& message);

  std::filesystem::path directory_;
  std::span<std::byte> disk_;
  int disk_file_ = -1;
  int console_ = -1;
  pid_t pid_ = -1;
};

}  // namespace rowjit::test
