// Functions for which CUDA's own cost more than they need to.

// As accurate as exp, in half the instructions, for an argument of at most 1. `rest` is what
// rounding took from the power. That is rounded down, so the clamp changes only the NaN of -inf.
DEVICE float exp_nonpositive(float x) {
  const float power = __fmul_rd(x, 0x1.715478p+0f), rough = exp2f(power);
  float rest;
  asm("fma.rn.sat.f32 %0, %1, %2, %3;" : "=f"(rest) : "f"(power), "f"(-0x1.62e43p-1f), "f"(x));
  return fmaf(rough, rest, rough);
}

DEVICE double exp_nonpositive(double x) { return exp(x); }
