#include "runtime/cpu/keys/launch.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/elements.hpp"
#include "base/float_mode.hpp"
#include "ir/interpret/offsets.hpp"
#include "runtime/cpu/keys/ascending.hpp"
#include "runtime/cpu/keys/conditions.hpp"
#include "runtime/cpu/keys/segments.hpp"
#include "runtime/cpu/keys/sort.hpp"

namespace rowjit::runtime::keyed {
namespace {

using jit::padded;

template <class Integer>
void put(std::byte* to, std::int64_t value) {
  const auto narrow = static_cast<Integer>(value);
  std::memcpy(to, &narrow, sizeof narrow);
}

/// Calls use(0), with a 0 of the C++ type of an integer dtype.
template <class Use>
void with_integer_type(DType dtype, Use use) {
  const auto of_size = [&]<class Signed>(Signed zero) {
    is_unsigned(dtype) ? use(std::make_unsigned_t<Signed>{}) : use(zero);
  };
  if (size_of(dtype) == 1) return of_size(std::int8_t{});
  if (size_of(dtype) == 2) return of_size(std::int16_t{});
  size_of(dtype) == 4 ? of_size(std::int32_t{}) : of_size(std::int64_t{});
}

}  // namespace

Launch::Launch(detail::Dispatcher& dispatcher, const Executable& executable, const Call& call,
               const ir::KeyedBinding& binding)
    : dispatcher_(dispatcher),
      executable_(executable),
      call_(call),
      group_(std::get<jit::GroupStage>(executable.plan.stages[0])),
      binding_(binding),
      numbered_(jit::cpu::numbered_dtype(group_)),
      integers_(group_.evaluate_integers(binding)),
      numbering_(dispatcher, executable, group_, binding.positions, integers_) {
  const std::int64_t keys = binding.positions, key_bytes = size_of(numbered_);
  const auto reserve = [&](std::int64_t bytes) {
    return std::exchange(scratch_start_, scratch_start_ + padded(keys * bytes));
  };
  const std::int64_t for_keys = reserve(key_bytes), for_distinct = reserve(key_bytes);
  const std::int64_t for_numbers = reserve(jit::cpu::number_bytes(group_));
  const auto serves = [&](int operand, DType dtype) {
    return operand >= 0 && binding.operands[operand].dtype == dtype && is_dense(operand);
  };
  if (!serves(group_.keys, numbered_)) keys_start_ = for_keys;
  if (!serves(group_.key.operand, numbered_)) distinct_start_ = for_distinct;
  if (!serves(group_.inverse.operand, DType::i64)) numbers_start_ = for_numbers;
  scratch_bytes_ =
      std::max({numbering_.scratch_bytes(), group_.sorted ? sort_scratch_bytes(keys) : 0,
                group_.lists_members ? Segments::scratch_bytes(executable.plan, binding,
                                                               dispatcher.threads().count())
                                     : padded(4 * keys + 4)});
}

bool Launch::is_dense(int operand) const {
  const View& view = binding_.operands[operand];
  const std::int64_t size = size_of(view.dtype);
  return (view.axes != ir::kPerRow || binding_.rank == 1) && view.row_strides[0] == size &&
         reinterpret_cast<std::uintptr_t>(view.data) % size == 0;
}

std::optional<ir::DataFault> Launch::evaluate_uniforms(jit::LaneUniforms& uniforms) const {
  std::array<double, ir::kMaxOperands> loads;
  for (int i = 0; i < binding_.size; ++i) {
    const View& view = binding_.operands[i];
    if (view.axes != 0 || group_.program.operands[i].output) continue;
    loads[i] = load_element(view.dtype, view.data);
  }
  const DType precision = executable_.plan.precision;
  executable_.plan.uniforms.evaluate(binding_.scalars, binding_.positions, binding_.cols, precision,
                                     uniforms, loads);
  for (const jit::GroupStage::Requirement& required : group_.of_scalars) {
    const int slot = group_.uniform_of(required);
    if ((precision == DType::f64 ? uniforms.f64[slot] : uniforms.f32[slot]) > 0) continue;
    return ir::DataFault{required.operand, 0, integer(required.limit),
                         std::bit_cast<std::int64_t>(loads[required.operand])};
  }
  return std::nullopt;
}

void Launch::copy_keys(std::byte* to) const {
  const View& given = binding_.operands[group_.keys];
  const std::int64_t run = binding_.extents[0], stride = given.row_strides[0];
  with_integer_type(given.dtype, [&]<class Key>(Key key) {
    using Numbered = std::conditional_t<std::is_same_v<Key, std::int32_t>, Key, std::int64_t>;
    for (std::int64_t first = 0; first < binding_.positions; first += run) {
      const std::byte* const from = given.data + binding_.offset(given, first);
      for (std::int64_t i = 0; i < run; ++i) {
        std::memcpy(&key, from + i * stride, sizeof key);
        put<Numbered>(to + (first + i) * sizeof(Numbered), static_cast<std::int64_t>(key));
      }
    }
  });
}

void Launch::run(std::byte* workspace) const {
  const FloatMode mode(group_.program.flush_subnormals);
  jit::LaneUniforms uniforms;
  if (const auto fault = evaluate_uniforms(uniforms)) refuse_data(call_, *fault);
  if (group_.offsets >= 0) {
    if (const auto fault = ir::BagOffsets(binding_, group_.offsets).find_fault())
      refuse_data(call_, *fault);
  }

  const auto place = [&](std::int64_t start, int operand) {
    return start >= 0 ? workspace + start : binding_.operands[operand].data;
  };
  std::byte* const keys = place(keys_start_, group_.keys);
  std::byte* const distinct = place(distinct_start_, group_.key.operand);
  std::byte* const numbers = place(numbers_start_, group_.inverse.operand);
  std::byte* const scratch = workspace + scratch_start_;
  if (keys_start_ >= 0) copy_keys(keys);

  const Numbering::Memory memory = {keys, distinct, numbers, scratch};
  if (sum_by_key(memory, uniforms)) return;
  const auto finish_with = [&](std::int64_t count, bool sorts) {
    if (jit::cpu::number_bytes(group_) == 8)
      return finish(count, sorts, distinct, reinterpret_cast<std::int64_t*>(numbers), uniforms,
                    scratch);
    finish(count, sorts, distinct, reinterpret_cast<std::int32_t*>(numbers), uniforms, scratch);
  };
  if (const auto count = number_by_bits(memory)) return finish_with(*count, false);
  if (const auto count = sort_without_numbering(memory)) return write_keys(*count, distinct);

  const auto result = binding_.positions > 0 ? numbering_.run(memory) : Numbering::Result{0, -1};
  if (result.failed_at >= 0) {
    refuse_data(call_, {group_.keys, result.failed_at, integer(group_.of_keys->limit),
                        load_integer(numbered_, keys + result.failed_at * size_of(numbered_))});
  }
  finish_with(result.count, group_.sorted);
}

std::optional<std::int64_t> Launch::number_by_bits(const Numbering::Memory& memory) const {
  if (!group_.sorted) return std::nullopt;
  return number_ascending(group_, Conditions(group_, integers_), binding_.positions,
                          integer(group_.bound), memory);
}

bool Launch::sum_by_key(const Numbering::Memory& memory, const jit::LaneUniforms& uniforms) const {
  const std::array outputs = {group_.key, group_.members, group_.first, group_.inverse,
                              group_.distinct};
  const auto is_given = [](const jit::GroupStage::Output& output) { return output.operand >= 0; };
  if (!group_.lists_members || std::ranges::any_of(outputs, is_given)) return false;
  Segments segments(dispatcher_, executable_, group_, binding_, uniforms, memory.scratch);
  const auto run = [&]<class Key>(Key) {
    return segments.run_by_key<Key>(
        std::span(reinterpret_cast<const Key*>(memory.keys), binding_.positions),
        integer(group_.bound), Conditions(group_, integers_));
  };
  return numbered_ == DType::i32 ? run(std::int32_t{}) : run(std::int64_t{});
}

std::optional<std::int64_t> Launch::sort_without_numbering(const Numbering::Memory& memory) const {
  const std::int64_t keys = binding_.positions;
  if (!group_.sorted || group_.numbers_positions() || keys == 0 || numbering_.repeats_often(memory))
    return std::nullopt;
  const std::int64_t count = sort_distinct(numbered_, memory.keys, memory.distinct, keys,
                                           dispatcher_.threads(), memory.scratch);
  std::int64_t low = load_integer(numbered_, memory.distinct);
  std::int64_t high = load_integer(numbered_, memory.distinct + (count - 1) * size_of(numbered_));
  if (low > high) low = INT64_MIN, high = INT64_MAX;  // Conditions take a u64 as signed.
  if (!Conditions(group_, integers_).all_are(Conditions::kKept, low, high)) return std::nullopt;
  return count;
}

/// Stores value(i) for each i below `count`, unless it is null, and pads the rest.
template <class Value>
void Launch::write(const jit::GroupStage::Output& output, std::int64_t count, Value value) const {
  if (output.operand < 0) return;
  const View view = binding_.operands[output.operand];
  const std::int64_t end = binding_.extent(view.axes), padding = integer(output.padding);
  with_integer_type(view.dtype, [&]<class Integer>(Integer) {
    if constexpr (!std::is_null_pointer_v<Value>) {
      for (std::int64_t i = 0; i < count; ++i)
        put<Integer>(view.data + binding_.offset(view, i), value(i));
    }
    if (!call_.pads) return;
    if (count < end && is_dense(output.operand) && (padding == 0 || padding == -1)) {
      std::memset(view.data + count * view.row_strides[0], static_cast<int>(padding),
                  (end - count) * view.row_strides[0]);
      return;
    }
    for (std::int64_t i = count; i < end; ++i)
      put<Integer>(view.data + i * view.row_strides[0], padding);
  });
}

void Launch::write_keys(std::int64_t count, const std::byte* distinct) const {
  if (distinct_start_ >= 0) {
    write(group_.key, count, [&](std::int64_t i) {
      return load_integer(numbered_, distinct + i * size_of(numbered_));
    });
  } else {
    write(group_.key, count, nullptr);
  }
  write(group_.distinct, 1, [&](std::int64_t) { return count; });
}

template <class Number>
void Launch::finish(std::int64_t count, bool sorts, std::byte* distinct, Number* numbers,
                    const jit::LaneUniforms& uniforms, std::byte* scratch) const {
  const std::span positions(numbers, group_.numbers_positions() ? binding_.positions : 0);
  if (sorts && positions.empty()) {
    sort_distinct(numbered_, distinct, distinct, count, dispatcher_.threads(), scratch);
  } else if (sorts) {
    const std::int32_t* const places =
        sort_with_places(numbered_, distinct, count, dispatcher_.threads(), scratch);
    for (Number& number : positions) number = number < 0 ? number : places[number];
  }
  // Index -1 takes the positions that are not kept.
  std::int32_t* const tally = reinterpret_cast<std::int32_t*>(scratch) + 1;
  const auto tallied = [&](std::int64_t group) { return tally[group]; };
  if (group_.members.operand >= 0) {
    std::fill_n(tally - 1, count + 1, 0);
    for (const Number number : positions) ++tally[number];
    write(group_.members, count, tallied);
  }
  if (group_.first.operand >= 0) {
    for (auto i = static_cast<std::int32_t>(positions.size()); i-- > 0;) tally[positions[i]] = i;
    write(group_.first, count, tallied);
  }
  if (numbers_start_ >= 0) {
    write(group_.inverse, binding_.positions, [&](std::int64_t i) { return positions[i]; });
  }
  write_keys(count, distinct);
  if (group_.lists_members) {
    Segments(dispatcher_, executable_, group_, binding_, uniforms, scratch)
        .run<Number>(positions, count, distinct);
  }
}

}  // namespace rowjit::runtime::keyed
