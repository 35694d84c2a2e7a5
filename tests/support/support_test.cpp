// The instruments themselves: each must notice a fault that is planted for it.
#include <cmath>
#include <cstdint>

#include "tests/support/allocations.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

double decode(DType dtype, int bits) {
  const auto word = static_cast<std::uint16_t>(bits);
  return load(dtype, reinterpret_cast<const std::byte*>(&word));
}

int encode(DType dtype, double value) {
  std::uint16_t word = 0;
  store(dtype, reinterpret_cast<std::byte*>(&word), value);
  return word;
}

TEST_CASE("16-bit floats have the standard encodings", "[support]") {
  CHECK(decode(DType::f16, 0x0001) == 0x1p-24);
  CHECK(decode(DType::f16, 0x3c01) == 1 + 0x1p-10);
  CHECK(decode(DType::f16, 0xfbff) == -65504);
  CHECK(decode(DType::f16, 0x7c00) == kInfinity);
  CHECK(std::isnan(decode(DType::f16, 0x7c01)));
  CHECK(decode(DType::bf16, 0x0001) == 0x1p-133);
  CHECK(decode(DType::bf16, 0x3f81) == 1 + 0x1p-7);
  CHECK(decode(DType::bf16, 0xff80) == -kInfinity);
  CHECK(encode(DType::f16, 65519.9) == 0x7bff);
  CHECK(encode(DType::f16, 65520) == 0x7c00);
  CHECK(encode(DType::bf16, -0.0) == 0x8000);
}

TEST_CASE("16-bit floats round to nearest, ties to even", "[support]") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    int mistakes = 0;
    for (int bits = 0; std::isfinite(decode(dtype, bits + 1)); ++bits) {
      const double tie = (decode(dtype, bits) + decode(dtype, bits + 1)) / 2;
      mistakes += encode(dtype, decode(dtype, bits)) != bits;
      mistakes += encode(dtype, std::nextafter(tie, 0.0)) != bits;
      mistakes += encode(dtype, tie) != bits + (bits % 2);
      mistakes += encode(dtype, std::nextafter(tie, kInfinity)) != bits + 1;
    }
    CHECK(mistakes == 0);
  }
}

TEST_CASE("an array notices a write between or beside its elements", "[support]") {
  for (const int offset : {1, -3, 5}) {
    const Array array(DType::f32, {2, 2}, {4, -2}, Edge::start, 1);
    write(array.tensor(), Values{1, 2, 3, 4});
    CHECK(read(array.tensor()) == Values{1, 2, 3, 4});
    CHECK(array.gaps_intact());
    static_cast<float*>(array.tensor().data())[offset] = 0;
    CHECK_FALSE(array.gaps_intact());
  }
}

TEST_CASE("a result that is slightly wrong, or unwritten, is noticed", "[support]") {
  const Context interpreter = Backend{}.context();
  FOR_EACH_OP(op) {
    const Problem problem(op, {3, 5});
    const Results right = solve_and_check(problem, interpreter);
    for (const Arg arg : outputs_of(op)) {
      for (const double factor : {1 + 1e-5, kNan}) {
        CAPTURE(name_of(arg), factor);
        Results wrong = right;
        for (double& value : wrong[arg]) value *= factor;
        CHECK_FALSE(compare_with_formula(problem, wrong).empty());
        CHECK_FALSE(compare_bits(op, wrong, right).empty());
      }
    }
  }
}

TEST_CASE("allocations are counted", "[support]") {
  const std::uint64_t before = allocation_count();
  const Problem problem(Op::softmax, {1, 1});
  CHECK(allocation_count() > before);
}

}  // namespace
}  // namespace rowjit::test
