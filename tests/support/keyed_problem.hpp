#pragma once

#include <string>

#include "tests/support/array.hpp"
#include "tests/support/keyed_call.hpp"

namespace rowjit::test {

/// Uniform in [0, bound).
Integers random_keys(std::int64_t count, std::int64_t bound, std::uint64_t seed = 1);
/// The same, but half of them are one key and a sixteenth are padding.
Integers skewed_keys(std::int64_t count, std::int64_t bound, std::uint64_t seed = 1);

/// What a call is to compute, wherever its operands lie. It starts with i64 keys of rank 1, every
/// output, and random floats.
struct KeyedProblem {
  KeyedProblem(KeyedOp which, Integers all_keys, std::int64_t table_rows = 0,
               std::int64_t row_width = 1, DType data = DType::f32);

  [[nodiscard]] bool has(Part part) const { return dtypes[part].has_value(); }
  [[nodiscard]] Dims shape_of(Part part) const;
  /// `step` or `lr`, as the op will see it.
  [[nodiscard]] double scalar(Part part) const;
  [[nodiscard]] std::string describe() const;

  /// Rounds what the part holds. This also makes a tensor of `step` or `lr`.
  KeyedProblem& set_dtype(Part part, DType dtype);
  /// Repeats `values` as often as they fit.
  KeyedProblem& set(Part part, const Values& values);
  KeyedProblem& leave_out(Part part);
  /// Makes `entries` the bound of the keys for every op.
  KeyedProblem& set_bound();

  KeyedOp op;
  Integers keys;
  Dims shape;  ///< Of the keys.
  std::int64_t entries, width;
  KeyedOptions options;
  ByPart<std::optional<DType>> dtypes;
  ByPart<Values> floats;  ///< The rows, the table and its state.
};

/// What a call has written, in row-major order.
struct KeyedResults {
  ByPart<Values> floats;
  ByPart<Integers> integers;
};

}  // namespace rowjit::test
