// The x86 floating-point mode. On other processors these do nothing.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rowjit::test {

inline constexpr unsigned kDefaultMxcsr = 0x1f80;
/// All but the sticky exception flags.
inline constexpr unsigned kMxcsrControlBits = 0xffc0;

#if defined(__x86_64__)
inline unsigned read_mxcsr() { return _mm_getcsr(); }
inline void write_mxcsr(unsigned value) { _mm_setcsr(value); }
#else
inline unsigned read_mxcsr() { return kDefaultMxcsr; }
inline void write_mxcsr(unsigned /*value*/) {}
#endif

class ScopedMxcsr {
 public:
  explicit ScopedMxcsr(unsigned value) : saved_(read_mxcsr()) { write_mxcsr(value); }
  ScopedMxcsr(const ScopedMxcsr&) = delete;
  ScopedMxcsr& operator=(const ScopedMxcsr&) = delete;
  ~ScopedMxcsr() { write_mxcsr(saved_); }

 private:
  unsigned saved_;
};

}  // namespace rowjit::test
