#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rowjit {

/// Sets the floating-point mode that our code needs, and restores the one it found. Every task of a
/// worker thread needs its own: the thread has the mode of whoever started it.
class FloatMode {
 public:
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

#if defined(__x86_64__)
  explicit FloatMode(bool flush_subnormals) : saved_(_mm_getcsr()) {
    constexpr unsigned kFlags = 0x3f, kNearestNoTraps = 0x1f80, kFlushAndTreatAsZero = 0x8040;
    const unsigned wanted =
        (saved_ & kFlags) | kNearestNoTraps | (flush_subnormals ? kFlushAndTreatAsZero : 0);
    changed_ = wanted != saved_;
    if (changed_) set(wanted);
  }
  ~FloatMode() {
    if (changed_) set(saved_);
  }

 private:
  // The clobber keeps the loads and stores of a computation between the two switches.
  static void set(unsigned mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }

  unsigned saved_;
  bool changed_;
#else
  explicit FloatMode(bool) {}
#endif
};

}  // namespace rowjit
