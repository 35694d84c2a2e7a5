#include "tests/support/bochs/emulator.hpp"

#include <fmt/format.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include "tests/support/bochs/process.hpp"
#include "tests/support/bochs/protocol.h"
#include "tests/support/mxcsr.hpp"

namespace rowjit::test {
namespace {

// Empty where the toolchain cannot assemble x86-64.
constexpr std::string_view kRomPath = TEST_BOCHS_ROM;

// 125 MiB, which with their page tables fit in the guest's memory and on its disk.
constexpr std::size_t kMaxPages = 32000;

constexpr std::uint64_t kInvalidOpcode = 6;
constexpr std::uint64_t kGeneralProtection = 13;
constexpr std::uint64_t kPageFault = 14;
// Bits of a page fault's error code.
constexpr std::uint64_t kPagePresent = 1;
constexpr std::uint64_t kAccessWasWrite = 2;

constexpr std::uint64_t kNoCommand = 0;

/// An atomic add of zero, done by the kernel: it answers EFAULT where a store would raise a signal.
bool is_writable(std::uint64_t page) {
  return syscall(SYS_futex, page, FUTEX_WAKE_OP_PRIVATE, 0, 0L, page,
                 FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

}  // namespace

Emulator::Emulator(std::chrono::milliseconds patience) : patience_(patience) {
  if (kRomPath.empty()) throw std::runtime_error("Bochs: the firmware is built on x86-64 only");
  bochs_ = std::make_unique<BochsProcess>(kRomPath);
}

Emulator::~Emulator() = default;

void Emulator::call(const void* function, const Arguments& arguments) {
  if (bochs_->disk().empty()) throw std::runtime_error("Bochs: stopped after an earlier failure");
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    post(MAIL_ARGUMENTS + (8 * i), std::bit_cast<std::uint64_t>(arguments[i]));
  }
  post(MAIL_ADDRESS, std::bit_cast<std::uint64_t>(function));
  post(MAIL_MXCSR, read_mxcsr());
  const bool keeps = std::exchange(returned_, false) && keep_pages();
  if (!keeps) fetched_.clear();
  resume(keeps ? COMMAND_CALL_WITH_PAGES : COMMAND_CALL);
  while (mail(MAIL_STATUS) != STATUS_RETURNED) {
    const bool absent =
        mail(MAIL_STATUS) == kPageFault && (mail(MAIL_ERROR_CODE) & kPagePresent) == 0;
    const std::uint64_t command = absent ? fetch(mail(MAIL_ADDRESS)) : kNoCommand;
    if (command == kNoCommand) report_fault(function);
    resume(command);
  }
  write_back();
  returned_ = true;
}

std::uint64_t Emulator::mail(std::size_t offset) const {
  std::uint64_t word = 0;
  std::memcpy(&word, &bochs_->disk()[offset], sizeof word);
  return word;
}

void Emulator::post(std::size_t offset, std::uint64_t word) {
  std::memcpy(&bochs_->disk()[offset], &word, sizeof word);
}

void Emulator::resume(std::uint64_t command) {
  post(MAIL_COMMAND, command);
  bochs_->resume(patience_);
}

/// False if the page is not readable.
bool Emulator::copy_to_disk(std::uint64_t page, std::size_t index) const {
  const std::size_t offset = (index + 1) * kPageBytes;
  // The raw system call answers EFAULT for a guard page, and sanitizers do not object to it.
  if (syscall(SYS_pwrite64, bochs_->disk_file(), page, kPageBytes, offset) == long{kPageBytes})
    return true;
  if (errno != EFAULT) throw std::runtime_error("Bochs: cannot write the disk image");
  return false;
}

/// Brings the pages of the last call up to date, which pays where a kernel is called for row after
/// row. False if one has other rights now, or if so many have changed that most will be of no use.
bool Emulator::keep_pages() {
  constexpr std::size_t kMostKept = 64;  // The bits of MAIL_STALE.
  constexpr int kMostStale = 8;
  if (fetched_.size() > kMostKept) return false;
  std::uint64_t stale = 0;
  for (std::size_t i = 0; i < fetched_.size(); ++i) {
    auto& [address, writable, before] = fetched_[i];
    const auto page = std::bit_cast<std::uint64_t>(address);
    const std::byte* const on_disk = &bochs_->disk()[(i + 1) * kPageBytes];
    std::memcpy(before.data(), on_disk, kPageBytes);
    if (!copy_to_disk(page, i) || is_writable(page) != writable) return false;
    if (std::memcmp(before.data(), on_disk, kPageBytes) == 0) continue;
    std::memcpy(before.data(), on_disk, kPageBytes);
    stale |= std::uint64_t{1} << i;
  }
  post(MAIL_STALE, stale);
  return std::popcount(stale) <= kMostStale;
}

/// Copies the page of `address` to the disk, and gives the command that maps it, if it is readable.
std::uint64_t Emulator::fetch(std::uint64_t address) {
  if (fetched_.size() == kMaxPages) throw GuestFault("the emulated code touched too much memory");
  const std::uint64_t page = address - (address % kPageBytes);
  if (!copy_to_disk(page, fetched_.size())) return kNoCommand;
  FetchedPage& fetched = fetched_.emplace_back();
  fetched.address = std::bit_cast<std::byte*>(page);
  fetched.writable = is_writable(page);
  std::memcpy(fetched.before.data(), &bochs_->disk()[fetched_.size() * kPageBytes], kPageBytes);
  return fetched.writable ? COMMAND_MAP_WRITABLE : COMMAND_MAP_READ_ONLY;
}

/// Only bytes that the guest changed go back: the rest of a page may be live heap or stack.
void Emulator::write_back() const {
  const std::byte* after = bochs_->disk().data();
  for (const auto& [address, writable, before] : fetched_) {
    after += kPageBytes;
    if (std::memcmp(after, before.data(), kPageBytes) == 0) continue;
    for (std::size_t i = 0; i < kPageBytes; ++i) {
      if (after[i] != before[i]) address[i] = after[i];
    }
  }
}

void Emulator::report_fault(const void* function) const {
  const std::uint64_t vector = mail(MAIL_STATUS);
  std::string what = fmt::format("exception {}", vector);
  if (vector == kPageFault) {
    const bool write = (mail(MAIL_ERROR_CODE) & kAccessWasWrite) != 0;
    what = fmt::format("forbidden {} at {:#x}", write ? "write" : "read", mail(MAIL_ADDRESS));
  } else if (vector == kInvalidOpcode) {
    what = "invalid opcode";
  } else if (vector == kGeneralProtection) {
    what = "misaligned or non-canonical address";
  }
  const auto offset =
      static_cast<std::int64_t>(mail(MAIL_RIP) - std::bit_cast<std::uint64_t>(function));
  throw GuestFault(fmt::format("the emulated code faulted: {}, by the instruction at entry{:+#x}",
                               what, offset));
}

}  // namespace rowjit::test
