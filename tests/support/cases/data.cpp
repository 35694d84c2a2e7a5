#include "tests/support/cases/data.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "tests/support/cases/memory/array.hpp"

namespace rowjit::cases {
namespace {

/// Standard normal values. Drawing each afresh would take longer than timing the case, so they come
/// from a table whose length is prime.
class Noise {
 public:
  explicit Noise(Random& random) : next_(random.below(kPeriod)) {}

  void fill(Values& values) {
    static const Values kTable = [] {
      Random random(1);
      Values table(kPeriod);
      for (double& value : table) {  // Box and Muller's transform.
        value = std::sqrt(-2 * std::log(1 - random.uniform(0, 1)));
        value *= std::cos(random.uniform(0, 2 * std::numbers::pi));
      }
      return table;
    }();
    for (double& value : values) {
      value = kTable[next_];
      if (++next_ == kPeriod) next_ = 0;
    }
  }

 private:
  static constexpr std::int64_t kPeriod = 100'003;
  std::int64_t next_;
};

void fill_uniformly(Values& values, double low, double high, Random& random) {
  for (double& value : values) value = random.uniform(low, high);
}

void fill_rows(const Problem& problem, Values& all, Random& random) {
  const Data kind = problem.kind_of_data();
  Noise noise(random);
  Values row(static_cast<std::size_t>(problem.cols()));
  const auto second_half = row.end() - (std::ssize(row) / 2);
  for (std::int64_t index = 0; index < problem.rows() && !row.empty(); ++index) {
    if (kind == Data::varied) {
      const double centre = random.uniform(-3, 3);
      const double spread = random.uniform(0.25, 4);
      fill_uniformly(row, centre - spread, centre + spread, random);
    } else {
      noise.fill(row);
    }
    if (kind == Data::masked) std::fill(second_half, row.end(), -kInfinity);
    if (kind == Data::underflowing) std::fill(second_half, row.end(), -100);
    if (kind == Data::sorted) std::ranges::sort(row);
    if (kind == Data::descending) std::ranges::sort(row, std::greater());
    if (kind == Data::equal) std::fill(row.begin() + 1, row.end(), row.front());
    double* start = all.data() + problem.place(index, 0);
    for (std::int64_t col = 0; col < problem.cols(); ++col)
      start[col * problem.column_step()] = row[col];
  }
}

/// Masks, or positions along a row.
void fill_integers(const Problem& problem, Operand& operand, Random& random) {
  const bool varied = problem.kind_of_data() == Data::varied;
  // Any byte but 0 is true.
  constexpr std::array kBytes = {0, 0, 1, 1, 1, 2, -128, -1};
  for (std::int64_t& value : operand.integers) {
    if (operand.dtype == DType::boolean) {
      value = kBytes[random.below(8)];
      if (!varied) value = value != 0 ? 1 : 0;
    } else {
      value = varied ? edge_up_to(problem.cols(), random) : problem.cols() / 4;
    }
  }
}

/// Varied bags crowd at the start, where many are empty, and one has half of the keys.
Integers draw_offsets(const Problem& problem, std::int64_t size, Random& random) {
  const std::int64_t keys = problem.rows();
  Integers offsets(size, keys);
  for (std::int64_t bag = 0; bag + 1 < size; ++bag) {
    const double varied = bag == 0 ? 0 : std::pow(random.uniform(0, 1), 4) / 2;
    offsets[bag] = problem.kind_of_data() == Data::varied
                       ? static_cast<std::int64_t>(varied * static_cast<double>(keys))
                       : keys * bag / (size - 1);
  }
  std::ranges::sort(offsets);
  return offsets;
}

}  // namespace

void fill(const Problem& problem, Operand& operand, std::uint64_t seed, Random& random) {
  const std::int64_t size = element_count(operand.shape);
  if (!is_float(operand.dtype)) {
    if (operand.name == "offsets") {
      operand.integers = draw_offsets(problem, size, random);
      return;
    }
    if (problem.is_keyed()) {
      operand.integers = draw_keys(problem.kind_of_data(), size, problem.entries(), seed);
      return;
    }
    operand.integers.resize(static_cast<std::size_t>(size));
    return fill_integers(problem, operand, random);
  }
  operand.values.resize(static_cast<std::size_t>(size));
  if (&operand == &problem.source() && !problem.is_keyed()) {
    fill_rows(problem, operand.values, random);
  } else if (&operand == &problem.data() && !problem.is_keyed()) {
    return;  // It is derived from the source.
  } else if (problem.kind_of_data() != Data::varied) {
    Noise(random).fill(operand.values);
  } else if (operand.span == Span::column) {
    fill_uniformly(operand.values, -2, 2, random);
  } else {
    fill_uniformly(operand.values, -1, problem.is_keyed() ? 1 : 1.5, random);
  }
  round_all(operand.dtype, operand.values);
}

std::int64_t edge_up_to(std::int64_t last, Random& random) {
  const std::int64_t unit = std::int64_t{1}
                            << random.below(std::bit_width(static_cast<std::uint64_t>(last)) + 1);
  const std::int64_t multiple = random.below(6) == 0 ? last : unit * random.below(last / unit + 2);
  return std::clamp<std::int64_t>(multiple + random.below(3) - 1, 0, last);
}

Integers draw_keys(Data kind, std::int64_t count, std::int64_t bound, std::uint64_t seed) {
  if (kind == Data::varied) return skewed_keys(count, bound == 0 ? count + 1 : bound, seed);
  Random random(seed);
  const auto as_key = [&](std::uint64_t bits) {
    return static_cast<std::int64_t>(bound == 0 ? bits : bits % static_cast<std::uint64_t>(bound));
  };
  const double log_ids = std::log1p(static_cast<double>(bound == 0 ? 10 * count : bound));
  const std::int64_t favourite = as_key(random.bits());
  std::uint64_t multiple = seed * static_cast<std::uint64_t>(count);
  Integers keys(count);
  for (std::int64_t& key : keys) {
    if (kind == Data::zipf) {
      const auto rank = static_cast<std::uint64_t>(std::exp(random.uniform(0, log_ids)));
      // The factor is prime, so that ranks stay apart below any smaller bound.
      key = as_key(bound == 0 ? Random(rank).bits() : rank * 2'654'435'761);
    } else if (kind == Data::times_2_16 || kind == Data::times_2_32) {
      key = as_key(multiple++ << (kind == Data::times_2_16 ? 16 : 32));
    } else if (kind == Data::equal || (kind == Data::half && random.below(2) == 0)) {
      key = favourite;
    } else {
      key = as_key(random.bits());
    }
  }
  if (kind == Data::sorted) std::ranges::sort(keys);
  return keys;
}

Integers random_keys(std::int64_t count, std::int64_t bound, std::uint64_t seed) {
  Random random(seed);
  Integers keys(count);
  for (std::int64_t& key : keys) key = random.below(bound);
  return keys;
}

Integers skewed_keys(std::int64_t count, std::int64_t bound, std::uint64_t seed) {
  Random random(~seed);
  Integers keys = random_keys(count, bound, seed);
  for (std::int64_t& key : keys) {
    const std::int64_t kind = random.below(16);
    if (kind < 8) key = bound / 2;
    if (kind == 8) key = -1;
  }
  return keys;
}

}  // namespace rowjit::cases
