#include "runtime/cpu/keys/member_lists.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/elements.hpp"
#include "jit/cpu/segment.hpp"

namespace rowjit::runtime::keyed {
namespace {

using jit::cpu::ScaledMember;

// Members between the prefetch of a place in their list and its store.
constexpr std::int64_t kListAhead = 16;

/// Puts each position's member in the next place of its group's list.
template <class Number>
struct Placer {
  const MemberLists& lists;
  std::span<const Number> numbers;
  std::int32_t* next;

  template <class MemberOf>
  void place_run(std::int64_t first, std::int64_t end, MemberOf member_of) const {
    auto* const members = reinterpret_cast<decltype(member_of(0))*>(lists.members);
    for (std::int64_t i = first; i < end; ++i) {
      if (i + kListAhead < std::ssize(numbers))
        __builtin_prefetch(members + next[numbers[i + kListAhead]]);
      members[next[numbers[i]]++] = member_of(i);
    }
  }

  void place_rows() const {
    lists.rows.for_each_run(
        [&](std::int64_t first, std::int64_t end, std::int64_t offset, std::int64_t stride) {
          place_run(first, end, [=](std::int64_t i) { return offset + (i - first) * stride; });
        });
  }

  void place_bags(const ir::Offsets& bags) const {
    bags.for_each_bag([&](std::int64_t bag, std::int64_t first, std::int64_t end) {
      place_run(first, end, [=](std::int64_t) { return static_cast<std::int32_t>(bag); });
    });
  }

  /// factors_of(first, end) gives a function from each position of that bag to its factor.
  template <class Float, class FactorsOf>
  void place_scaled(const ir::Offsets& bags, FactorsOf factors_of) const {
    bags.for_each_bag([&](std::int64_t bag, std::int64_t first, std::int64_t end) {
      place_run(first, end, [bag, factor_of = factors_of(first, end)](std::int64_t i) {
        return ScaledMember<Float>{static_cast<std::int32_t>(bag), factor_of(i)};
      });
    });
  }

  template <class Float>
  void place_shares(const ir::Offsets& bags, bool keeps_all) const {
    place_scaled<Float>(bags, [&](std::int64_t first, std::int64_t end) {
      const std::int64_t left_out =
          keeps_all ? 0 : std::count(numbers.begin() + first, numbers.begin() + end, -1);
      const Float share = 1 / static_cast<Float>(std::max<std::int64_t>(end - first - left_out, 1));
      return [share](std::int64_t) { return share; };
    });
  }

  template <class Float>
  void place_weights(const ir::Offsets& bags) const {
    const ir::KeyedBinding::View& weights = lists.rows.binding.operands[lists.segment.weights];
    const auto weight_of = [data = weights.data, stride = weights.row_strides[0],
                            dtype = weights.dtype, lane = lists.lane](std::int64_t i) {
      if (dtype != lane) return static_cast<Float>(load_element(dtype, data + i * stride));
      Float weight;
      std::memcpy(&weight, data + i * stride, sizeof weight);
      return weight;
    };
    place_scaled<Float>(bags, [&](std::int64_t, std::int64_t) { return weight_of; });
  }

  template <class Float>
  void place_all() const {
    const auto& bags = lists.rows.bags;
    if (!bags) return place_rows();
    switch (lists.segment.factor) {
      case jit::SegmentStage::Factor::kNone:
        return place_bags(*bags);
      case jit::SegmentStage::Factor::kWeight:
        return place_weights<Float>(*bags);
      case jit::SegmentStage::Factor::kShare:
        return place_shares<Float>(*bags, next[0] == 0);
    }
  }
};

}  // namespace

template <class Number>
std::span<const std::int32_t> MemberLists::make(std::span<const Number> numbers,
                                                std::int64_t count) const {
  std::int32_t* const next = begins + 1;  // In the end, that of a group is where it ends.
  std::fill_n(next - 1, count + 1, 0);
  for (const Number number : numbers) ++next[number];
  const std::int64_t chain = jit::chain_length(rows.binding.cols);
  std::int32_t total = 0;
  std::int32_t* last_frequent = frequent;
  for (std::int32_t group = -1; group < count; ++group) {
    const std::int32_t size = std::exchange(next[group], total);
    total += size;
    if (size > chain && group >= 0) *last_frequent++ = group;
  }
  const Placer<Number> placer = {*this, numbers, next};
  lane == DType::f64 ? placer.template place_all<double>() : placer.template place_all<float>();
  const std::int64_t bytes = jit::cpu::member_bytes(segment, lane);
  std::memset(members + std::ssize(numbers) * bytes, 0, jit::cpu::kMembersAhead * bytes);
  return {frequent, last_frequent};
}

template std::span<const std::int32_t> MemberLists::make(std::span<const std::int32_t>,
                                                         std::int64_t) const;
template std::span<const std::int32_t> MemberLists::make(std::span<const std::int64_t>,
                                                         std::int64_t) const;

void MemberLists::point_to_sum(std::int32_t group, std::int64_t row) const {
  store_integer(jit::cpu::member_dtype(segment),
                members + begins[group] * jit::cpu::member_bytes(segment, lane), row);
}

}  // namespace rowjit::runtime::keyed
