// For LD_PRELOAD: makes the interpreter's exp slightly wrong, and leaves generated code as it is.
#include <cmath>
#include <numbers>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's is reserved
extern "C" double exp(double x) noexcept { return std::exp2(x * 1.00002 * std::numbers::log2e); }
