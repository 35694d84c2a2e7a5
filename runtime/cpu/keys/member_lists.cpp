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

  void place_bags() const {
    lists.rows.bags.for_each_bag([&](std::int64_t bag, std::int64_t first, std::int64_t end) {
      place_run(first, end, [=](std::int64_t) { return static_cast<std::int32_t>(bag); });
    });
  }

  template <class Float>
  void place_scaled_bags() const {
    lists.rows.template for_each_scaled_bag<Float>(
        numbers, [&](std::int64_t bag, std::int64_t first, std::int64_t end, auto factor_of) {
          place_run(first, end, [=](std::int64_t i) {
            return ScaledMember<Float>{static_cast<std::int32_t>(bag), factor_of(i)};
          });
        });
  }

  void place_all() const {
    if (!lists.rows.segment.in_bags) return place_rows();
    if (!lists.rows.segment.has_factor()) return place_bags();
    lists.lane == DType::f64 ? place_scaled_bags<double>() : place_scaled_bags<float>();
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
  Placer<Number>{*this, numbers, next}.place_all();
  const std::int64_t bytes = jit::cpu::member_bytes(rows.segment, lane);
  std::memset(members + std::ssize(numbers) * bytes, 0, jit::cpu::kMembersAhead * bytes);
  return {frequent, last_frequent};
}

template std::span<const std::int32_t> MemberLists::make(std::span<const std::int32_t>,
                                                         std::int64_t) const;
template std::span<const std::int32_t> MemberLists::make(std::span<const std::int64_t>,
                                                         std::int64_t) const;

void MemberLists::point_to_sum(std::int32_t group, std::int64_t row) const {
  store_integer(jit::cpu::member_dtype(rows.segment),
                members + begins[group] * jit::cpu::member_bytes(rows.segment, lane), row);
}

}  // namespace rowjit::runtime::keyed
