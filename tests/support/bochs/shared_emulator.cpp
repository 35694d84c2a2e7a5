#include "tests/support/bochs/shared_emulator.hpp"

#include <cstdlib>
#include <mutex>
#include <string>

#include "tests/support/catch.hpp"
#include "tests/support/sample.hpp"

namespace rowjit::test {
namespace {

struct Shared {
  std::mutex mutex;
  std::unique_ptr<Emulator> emulator;
  std::string failure;

  Shared() {
    try {
      emulator = std::make_unique<Emulator>();
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
  }
};

Shared& shared() {
  static Shared instance;
  return instance;
}

}  // namespace

bool emulator_available() {
  if (is_quick()) return false;
  if (shared().emulator != nullptr) return true;
  const std::string advice = "Install the packages bochs and bochs-term.\n" + shared().failure;
  if (std::getenv("CI") != nullptr) FAIL("CI is set, so the emulator is required. " << advice);
  static std::once_flag warned;
  // tests/CMakeLists.txt looks for these first words.
  std::call_once(warned, [&] { WARN("Skipping emulated code. " << advice); });
  return false;
}

void emulate(const void* function, const Emulator::Arguments& arguments) {
  const std::scoped_lock lock(shared().mutex);
  shared().emulator->call(function, arguments);
}

}  // namespace rowjit::test
