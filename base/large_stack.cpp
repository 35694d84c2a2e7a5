// It switches stacks, since a new thread may be refused, and a context with an executor starts
// none.
#include "base/large_stack.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <rowjit/error.hpp>

namespace rowjit {
namespace {

// As much as a main thread has. Only the pages that get used take memory.
constexpr std::size_t kStackBytes = 8 << 20, kStackGuardBytes = 64 << 10;

/// Stacks that are not in use, so that a warm call maps nothing.
constinit std::array<std::atomic<void*>, 64> spare_stacks = {};

void* take_stack() {
  for (std::atomic<void*>& spare : spare_stacks) {
    if (void* const stack = spare != nullptr ? spare.exchange(nullptr) : nullptr) return stack;
  }
  void* const stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack != MAP_FAILED && mprotect(stack, kStackGuardBytes, PROT_NONE) == 0) return stack;
  if (stack != MAP_FAILED) munmap(stack, kStackBytes);
  throw Error(ErrorCode::out_of_memory, "could not allocate a stack of 8 MB");
}

void give_back_stack(void* stack) {
  for (std::atomic<void*>& spare : spare_stacks) {
    if (void* none = nullptr; spare.compare_exchange_strong(none, stack)) return;
  }
  munmap(stack, kStackBytes);
}

/// As swapcontext, about which AddressSanitizer would print a warning in the host's log.
[[gnu::noinline]] void switch_context(ucontext_t& from, const ucontext_t& to) {
  volatile bool is_back = false;
  getcontext(&from);
  if (is_back) return;
  is_back = true;
  setcontext(&to);
}

/// The compiler takes getcontext for a setjmp, and would warn of every variable around it.
[[gnu::noinline]] void start_context(ucontext_t& context) { getcontext(&context); }

// makecontext can pass no pointer.
thread_local void (*next_function)(const void*) noexcept = nullptr;
thread_local const void* next_state = nullptr;

}  // namespace

void on_large_stack(void (*function)(const void*) noexcept, const void* state) {
  void* const stack = take_stack();
  next_function = function;
  next_state = state;
  ucontext_t caller, callee;
  start_context(callee);
  callee.uc_stack.ss_sp = static_cast<std::byte*>(stack) + kStackGuardBytes;
  callee.uc_stack.ss_size = kStackBytes - kStackGuardBytes;
  callee.uc_link = &caller;
  makecontext(&callee, [] { next_function(next_state); }, 0);
  switch_context(caller, callee);
  give_back_stack(stack);
}

}  // namespace rowjit
