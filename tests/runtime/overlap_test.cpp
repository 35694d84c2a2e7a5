#include "runtime/call/overlap.hpp"

#include <set>

#include "tests/support/cases.hpp"
#include "tests/support/catch.hpp"

namespace rowjit::test {
namespace {

std::multiset<const std::byte*> bytes_of(const Tensor& tensor) {
  const std::int64_t size = size_of(tensor.dtype());
  std::multiset<const std::byte*> bytes;
  for (std::int64_t i = 0; i < size; ++i)
    bytes.insert(static_cast<const std::byte*>(tensor.data()) + i);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    for (const std::byte* byte : std::multiset(bytes)) {
      for (std::int64_t i = 1; i < tensor.shape()[axis]; ++i)
        bytes.insert(byte + i * tensor.strides()[axis] * size);
    }
  }
  return bytes;
}

}  // namespace

TEST_CASE("Overlap is decided as a count of every byte would decide it") {
  std::array<std::byte, 4096> memory = {};
  Random random(1);
  const auto view = [&] {
    Dims shape, strides;
    for (std::int64_t axis = random.below(3); axis >= 0; --axis) {
      shape.push_back(1 + random.below(4));
      strides.push_back(random.below(41) - 20);
    }
    return Tensor(&memory[2000 + random.below(64)], random.below(2) == 0 ? DType::f32 : DType::f16,
                  shape, strides);
  };
  int wrong = 0, overlapping = 0, folded = 0;
  constexpr int kTrials = 3000;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Tensor a = view(), b = view();
    bool meets_other = false, meets_itself = false;
    const auto of_a = bytes_of(a), of_b = bytes_of(b);
    for (const std::byte* byte : of_a) {
      meets_other = meets_other || of_b.contains(byte);
      meets_itself = meets_itself || of_a.count(byte) > 1;
    }
    wrong +=
        runtime::may_overlap(a, b) != meets_other || runtime::may_overlap_itself(a) != meets_itself;
    overlapping += meets_other;
    folded += meets_itself;
  }
  CHECK(wrong == 0);
  CHECK((overlapping > kTrials / 10 && overlapping < kTrials * 9 / 10 && folded > kTrials / 50));
}

}  // namespace rowjit::test
