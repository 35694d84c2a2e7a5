#include <bit>
#include <cstdint>
#include <rowjit/ir.hpp>
#include <vector>

#include "tests/support/backend.hpp"
#include "tests/support/cases.hpp"

namespace rowjit::test {
namespace {

/// Ties, carries into the exponent and to infinity, subnormals, and NaNs that a carry would undo.
std::vector<float> hard_to_round() {
  std::vector<float> values;
  for (const std::uint32_t sign : {0U, 0x8000U}) {
    for (const std::uint32_t upper :
         {0, 1, 0x7f, 0x80, 0x3f80, 0x3f81, 0x3fff, 0x7f7e, 0x7f7f, 0x7fc0, 0x7ffe, 0x7fff}) {
      for (const std::uint32_t lower : {0, 1, 0x7ffe, 0x7fff, 0x8000, 0x8001, 0xffff})
        values.push_back(std::bit_cast<float>((sign | upper) << 16 | lower));
    }
    values.push_back(std::bit_cast<float>((sign | 0x7f80) << 16));
  }
  return values;
}

TEST_CASE("bf16 is rounded to the nearest even, in single vectors and in pairs") {
  Builder op("negate");
  op.output("y", -op.input("x"));
  const Program negate = op.build();
  const std::vector<float> hard = hard_to_round();
  FOR_EACH_CPU_BACKEND(backend) {
    const Context context = backend.context(Specialize::always);
    for (const std::int64_t cols : {8, 16, 32, 57, 333}) {
      constexpr std::int64_t kRows = 33;
      std::vector<float> x(kRows * cols);
      for (std::size_t i = 0; i < x.size(); ++i) x[i] = hard[i % hard.size()];
      std::vector<std::byte> y(2 * x.size());
      rowjit::run(
          {negate,
           {{"x", {x.data(), {kRows, cols}}}, {"y", {y.data(), DType::bf16, {kRows, cols}}}}},
          {.context = &context});
      std::vector<std::uint32_t> wrong;
      for (std::size_t i = 0; i < x.size(); ++i) {
        if (!same_bits(load_element(DType::bf16, &y[2 * i]), round_to(DType::bf16, -x[i])))
          wrong.push_back(std::bit_cast<std::uint32_t>(x[i]));
      }
      INFO(cols << " columns");
      CHECK(wrong == std::vector<std::uint32_t>());
    }
  }
}

}  // namespace
}  // namespace rowjit::test
