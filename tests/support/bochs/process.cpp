#include "tests/support/bochs/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace rowjit::test {
namespace {

// Bochs derives the geometry from the size, which must be whole cylinders. The file is sparse.
constexpr std::size_t kDiskBytes = std::size_t{520} * 16 * 63 * 512;
constexpr std::chrono::seconds kBootPatience{60};

constexpr const char* kSettings =
    R"(cpu: model=corei7_skylake_x, ips=1000000, reset_on_triple_fault=0
memory: guest=512, host=512
ata0-master: type=disk, path=disk, mode=flat
display_library: term
sound: driver=dummy
speaker: enabled=0
magic_break: enabled=1
clock: sync=none
log: log
info: action=ignore
panic: action=fatal
)";

}  // namespace

BochsProcess::BochsProcess(const std::filesystem::path& rom) {
  create_files(rom);
  spawn();
  resume(kBootPatience);
  // Bochs has every file open by now, so a crash of the tests will leave nothing behind.
  std::filesystem::remove_all(directory_);
  directory_.clear();
}

BochsProcess::~BochsProcess() { stop(); }

void BochsProcess::create_files(const std::filesystem::path& rom) {
  std::string name = std::filesystem::temp_directory_path() / "rowjit-bochs-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail("cannot create " + name);
  directory_ = name;
  std::ofstream(directory_ / "bochsrc")
      << "romimage: file=" << std::filesystem::absolute(rom) << '\n'
      << kSettings;
  // The debugger reads commands with readline, which slows down as its history grows.
  std::ofstream(directory_ / "inputrc") << "set history-size 1\n";
  disk_file_ = open((directory_ / "disk").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (disk_file_ < 0 || ftruncate(disk_file_, kDiskBytes) != 0)
    fail("cannot create the disk image");
  void* image = mmap(nullptr, kDiskBytes, PROT_READ | PROT_WRITE, MAP_SHARED, disk_file_, 0);
  if (image == MAP_FAILED) fail("cannot map the disk image");
  disk_ = {static_cast<std::byte*>(image), kDiskBytes};
}

void BochsProcess::spawn() {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail("cannot create a socket pair");
  }
  console_ = ends[0];
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(ends[1], stream);
    if (chdir(directory_.c_str()) == 0) {
      execlp("env", "env", "TERM=dumb", "INPUTRC=./inputrc", "bochs", "-q", "-f", "bochsrc",
             nullptr);
    }
    _exit(EXIT_FAILURE);
  }
  close(ends[1]);
  if (pid_ < 0) fail("cannot fork");
}

void BochsProcess::resume(std::chrono::milliseconds patience) {
  if (pid_ < 0) fail("stopped after an earlier failure");
  // If Bochs has exited, the read below reports it together with its last words.
  send(console_, "c\n", 2, MSG_NOSIGNAL);
  std::string output;
  std::array<char, 1024> buffer = {};
  while (output.find("Magic breakpoint") == std::string::npos) {
    pollfd request = {.fd = console_, .events = POLLIN, .revents = 0};
    const int ready = poll(&request, 1, static_cast<int>(patience.count()));
    if (ready < 0 && errno == EINTR) continue;
    if (ready <= 0)
      fail("the guest did not stop within " + std::to_string(patience.count()) + " ms");
    const ssize_t count = ::read(console_, buffer.data(), buffer.size());
    if (count <= 0) fail("exited, saying:\n" + output);
    output.append(buffer.data(), static_cast<std::size_t>(count));
  }
}

void BochsProcess::stop() noexcept {
  if (pid_ > 0) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  if (!disk_.empty()) munmap(disk_.data(), disk_.size());
  if (disk_file_ >= 0) close(disk_file_);
  if (console_ >= 0) close(console_);
  pid_ = disk_file_ = console_ = -1;
  disk_ = {};
  std::error_code ignored;
  if (!directory_.empty()) std::filesystem::remove_all(directory_, ignored);
  directory_.clear();
}

void BochsProcess::fail(const std::string& message) {
  stop();
  throw std::runtime_error("Bochs: " + message);
}

}  // namespace rowjit::test
