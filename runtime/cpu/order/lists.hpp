// The functions of an OrderStage, as calls on lists of keys. `Lane` is the Plan's precision.
#pragma once

#include <cmath>
#include <limits>
#include <span>

#include "jit/cpu/order.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime::ordering {

template <class Lane>
inline constexpr Lane kEnd = std::numeric_limits<Lane>::infinity();

/// The next number down, also where subnormals count as 0.
template <class Lane>
Lane just_below(Lane key) {
  const Lane next = std::nextafter(key, -kEnd<Lane>);
  return next < key || std::isinf(key) ? next : -std::numeric_limits<Lane>::min();
}

template <class Lane>
struct List {
  const Lane* keys;
  std::int64_t count;
  const Lane* weights = nullptr;  ///< Without them, each key weighs 1.
};

/// The keys above `low`, up to `high`.
template <class Lane>
struct Bracket {
  Lane low, high;
};

template <class Lane>
class Functions {
 public:
  using Arguments = jit::cpu::OrderArguments<Lane>;

  Functions(const detail::Dispatcher& dispatcher, const Executable& executable)
      : dispatcher_(dispatcher),
        executable_(executable),
        lanes_(jit::cpu::lanes_of(executable.plan.variant.isa, executable.plan.precision)),
        chunk_bits_(std::countr_zero(static_cast<unsigned>(jit::cpu::kChunkVectors * lanes_))) {}

  [[nodiscard]] std::int64_t lanes() const { return lanes_; }
  /// Its keys.
  [[nodiscard]] std::int64_t chunk() const { return std::int64_t{1} << chunk_bits_; }
  [[nodiscard]] std::int64_t chunks(std::int64_t count) const {
    return (count + chunk() - 1) >> chunk_bits_;
  }

  std::int64_t operator()(int function, const Arguments& arguments) const {
    std::int64_t result = 0;
    dispatcher_.invoke(executable_, executable_.plan.stage_code[0].functions[function], &arguments,
                       &result);
    return result;
  }

  /// Of what a call has left for its chunks, in f64.
  [[nodiscard]] double total(const Arguments& arguments) const {
    std::array<double, 4> sums = {};
    const std::int64_t count = chunks(arguments.count), whole = count & -4;
    for (std::int64_t i = 0; i < whole; i += 4) {
      for (int j = 0; j < 4; ++j) sums[j] += arguments.chunks[i + j];
    }
    for (std::int64_t i = whole; i < count; ++i) sums[0] += arguments.chunks[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  /// Calls a function that splits, and gives the number of keys that it has packed.
  [[nodiscard]] std::int64_t packed_by(int function, const Arguments& arguments) const {
    const auto start = reinterpret_cast<std::intptr_t>(arguments.to);
    return ((*this)(function, arguments) - start) / std::int64_t{sizeof(Lane)};
  }

  struct Split {
    List<Lane> within;  ///< Without weights.
    double below;       ///< The weight of the keys under the bracket.
  };
  /// `sums` is room for a number for each chunk.
  Split split(const List<Lane>& list, Bracket<Lane> bracket, Lane* to, Lane* sums) const {
    const Arguments arguments = {.keys = list.keys,
                                 .weights = list.weights,
                                 .to = to,
                                 .chunks = sums,
                                 .count = list.count,
                                 .low = {bracket.low},
                                 .high = {bracket.high}};
    const int function = list.weights != nullptr ? jit::cpu::kSplit : jit::cpu::kSplitByCount;
    return {{to, packed_by(function, arguments)}, total(arguments)};
  }

 private:
  const detail::Dispatcher& dispatcher_;
  const Executable& executable_;
  int lanes_, chunk_bits_;
};

/// One Weight, with a row's values and a floor.
template <class Lane>
struct Weigher {
  int function;
  Functions<Lane>::Arguments arguments;

  /// Gives the list its weights, which go to `to`, and gives their total.
  double operator()(const Functions<Lane>& run, List<Lane>& list, Lane* to, Lane* sums) {
    list.weights = to;
    if (list.count == 0) return 0;
    arguments.keys = list.keys, arguments.count = list.count;
    arguments.to = to, arguments.chunks = sums;
    run(function, arguments);
    return run.total(arguments);
  }
};

}  // namespace rowjit::runtime::ordering
