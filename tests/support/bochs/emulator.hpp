// Runs x86-64 code of this process on a Skylake-X emulated by Bochs.
//
// Memory is mirrored a page at a time, on demand and at the same addresses, so pointers need no
// translation and guard pages fault as they would natively. The code may not make system calls or
// use thread-local storage. A call costs about 0.5 ms and each page touched 0.3 ms, unless the call
// before has left it in the guest.
//
// Where Bochs 2.7 differs from hardware:
// - vcvtps2ph rounds ties away from zero;
// - masked vcvtph2ps, vpmovzxwd and vpexpandd from memory fault on lanes that are masked off;
// - vpconflictd/q give wrong lanes, and kshiftlw/kshiftrw by 15 give 0;
// - a gather or scatter with its indices in zmm17 raises #UD;
// - there is no AVX512_BF16.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

namespace rowjit::test {

class BochsProcess;

/// The emulated code raised a CPU exception. Host memory is as it was before the call.
class GuestFault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// For one thread at a time. Bochs dies with the thread that made the Emulator.
class Emulator {
 public:
  using Arguments = std::array<const void*, 4>;

  /// Throws std::runtime_error if Bochs does not start. `patience` bounds the time that a call
  /// may run without touching a new page.
  explicit Emulator(std::chrono::milliseconds patience = std::chrono::minutes(2));
  Emulator(const Emulator&) = delete;
  Emulator& operator=(const Emulator&) = delete;
  ~Emulator();

  /// Calls `function` under this thread's MXCSR. Throws GuestFault, after which the emulator is
  /// still usable, or std::runtime_error for an endless loop, after which it is not.
  void call(const void* function, const Arguments& arguments);

 private:
  static constexpr std::size_t kPageBytes = 4096;

  struct FetchedPage {
    std::byte* address;
    bool writable;
    std::array<std::byte, kPageBytes> before;
  };

  [[nodiscard]] std::uint64_t mail(std::size_t offset) const;
  void post(std::size_t offset, std::uint64_t word);
  void resume(std::uint64_t command);
  [[nodiscard]] bool copy_to_disk(std::uint64_t page, std::size_t index) const;
  [[nodiscard]] bool keep_pages();
  [[nodiscard]] std::uint64_t fetch(std::uint64_t address);
  void write_back() const;
  [[noreturn]] void report_fault(const void* function) const;

  std::chrono::milliseconds patience_;
  std::unique_ptr<BochsProcess> bochs_;
  std::vector<FetchedPage> fetched_;
  bool returned_ = false;  ///< The last call did, so the disk has what the guest has.
};

}  // namespace rowjit::test
