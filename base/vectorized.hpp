#pragma once

namespace rowjit {

#ifdef __x86_64__
template <class Work>
[[gnu::flatten, gnu::target("avx2,fma,bmi2")]] void with_avx2(const Work& work) {
  const Work own = work;  // So that no store can change what it has captured.
  own();
}
#endif

/// Calls `work`, in a copy that is compiled for AVX2 and BMI2 if the CPU has them. The bits are the
/// same.
template <class Work>
void vectorized(const Work& work) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2"))
    return with_avx2(work);
#endif
  work();
}

}  // namespace rowjit
