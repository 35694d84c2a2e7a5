#include "tests/support/child.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "tests/support/catch.hpp"

namespace rowjit::test {
namespace {

constexpr const char* kFreshMark = "TEST_IN_FRESH_PROCESS";

bool ends_well(pid_t child) {
  int status = 0;
  REQUIRE(child > 0);
  REQUIRE(waitpid(child, &status, 0) == child);
  return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS;
}

}  // namespace

bool succeeds_in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    // Catch2's handlers would report a crash as if it were the parent's.
    for (const int number : {SIGSEGV, SIGABRT, SIGILL}) std::signal(number, SIG_DFL);
    alarm(60);
    try {
      _exit(work() ? EXIT_SUCCESS : EXIT_FAILURE);
    } catch (...) {
      _exit(EXIT_FAILURE);
    }
  }
  return ends_well(child);
}

bool is_fresh_process() { return std::getenv(kFreshMark) != nullptr; }

void rerun_in_fresh_process(std::vector<std::string> variables) {
  CAPTURE(variables);
  variables.push_back(std::string(kFreshMark) + "=1");
  // Of two variables with one name, getenv finds the first.
  std::vector<char*> environment;
  environment.reserve(variables.size());
  for (std::string& variable : variables) environment.push_back(variable.data());
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);

  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::string name = Catch::getResultCapture().getCurrentTestName();
  // A comma would part it in two names that match no test.
  REQUIRE_FALSE(contains(name, ","));
  std::vector<char*> arguments = {program.data(), name.data(), nullptr};
  if (char* emulator = std::getenv("TEST_EMULATOR")) arguments.insert(arguments.begin(), emulator);
  pid_t child = 0;
  REQUIRE(posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(),
                       environment.data()) == 0);
  CHECK(ends_well(child));
}

}  // namespace rowjit::test
