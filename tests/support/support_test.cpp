// The instruments themselves: each must notice a fault that is planted for it.
#include <cmath>
#include <cstdint>

#include "ir/ops/list.hpp"
#include "tests/support/allocations.hpp"
#include "tests/support/cases/workload.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

double decode(DType dtype, int bits) {
  const auto word = static_cast<std::uint16_t>(bits);
  return load_element(dtype, reinterpret_cast<const std::byte*>(&word));
}

int encode(DType dtype, double value) {
  std::uint16_t word = 0;
  store_element(dtype, reinterpret_cast<std::byte*>(&word), value);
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

TEST_CASE("every op of the library has cases, which can be named and read back", "[support]") {
  REQUIRE(all_op_cases().size() == ir::all_ops().size());
  for (const ir::Op* op : ir::all_ops()) {
    CAPTURE(op->name);
    CHECK_FALSE(cases_of(op->name).variants.empty());
    const Case first = usual_cases(cases_of(op->name)).at(0);
    CHECK(name_of(parse_case(name_of(first))) == name_of(first));
  }
  const std::string full =
      "softmax 4x5 bf16 sorted axis=0 scale=0.5 +mask -bias =y y:f32 mask[1x5] gapped unaligned "
      "in-place";
  CHECK(name_of(parse_case(full)) == full);
  for (const char* text :
       {"softmux 4x5", "softmax 4x", "softmax eps=1", "softmax +weight", "softmax y:f31"})
    CHECK_THROWS_AS(parse_case(text), std::invalid_argument);
}

TEST_CASE("a result that is slightly wrong, or unwritten, is noticed", "[support]") {
  for (const OpCases& op : all_op_cases()) {
    for (const Variant& variant : op.variants) {
      const Case form =
          parse_case(std::string(op.name) + " 8x5 varied " + std::string(variant.words));
      const Problem problem(form);
      const Results right = solve_and_check(problem, Backend().context());
      for (const auto& [name, values] : right) {
        for (const double factor : {1 + 1e-5, kNan}) {
          CAPTURE(name_of(form), name, factor);
          Results wrong = right;
          for (double& value : wrong[name]) value *= factor;
          if (wrong.integers.contains(name))
            wrong[name][0] = static_cast<double>(wrong.integers[name][0] ^= 1);
          CHECK_FALSE(compare_with_formula(problem, wrong).empty());
          CHECK_FALSE(compare_bits(wrong, right).empty());
        }
      }
    }
  }
}

TEST_CASE("a workload runs every op, plain and prepared, and notices one that does nothing",
          "[support]") {
  std::vector<Case> forms = {parse_case("sparse_sgd 100x2 of 100000000")};
  for (const OpCases& op : all_op_cases()) forms.push_back(usual_cases(op).at(0));
  for (const Case& form : forms) {
    CAPTURE(name_of(form));
    Workload work(form);
    for (const Work& run : {work.plain({}), work.prepared({})}) {
      const Verdict verdict = work.verdict_of(run);
      REQUIRE_NO_DIFFERENCE(verdict.difference);
      CHECK(verdict.error < 1e-5);
    }
    CHECK(work.verdict_of([] {}).error > 1e-3);
  }
  CHECK(bytes_moved(Problem(parse_case("rms_norm 3x5 bf16"))) == (2 * 30) + 10 + 12);
  CHECK(bytes_moved(with_keys("sparse_sgd", {1, 1, 4}, 9, 2)) == 24 + 24 + (2 * 16));
}

TEST_CASE("allocations are counted", "[support]") {
  const std::uint64_t before = allocation_count();
  const Problem problem("softmax", {1, 1});
  CHECK(allocation_count() > before);
}

}  // namespace
}  // namespace rowjit::test
