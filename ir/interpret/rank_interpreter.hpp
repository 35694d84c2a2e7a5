#pragma once

#include "ir/interpret/binding.hpp"
#include "ir/ranking.hpp"

namespace rowjit::ir {

/// The memory of one run. Row axes are merged, and the one with the least stride in x is first.
struct RankBinding {
  struct View {
    std::byte* data = nullptr;
    std::int64_t step = 0;  ///< Between columns or ranks. Strides are in bytes.
    Binding::PerDimension strides = {};
  };
  /// An output that the call leaves out is null.
  struct Row {
    std::byte *x, *values, *indices;
  };

  /// k must be at most the length of the rows, which lie along one dimension.
  RankBinding(const Ranking& ranking, const Binding& binding);

  [[nodiscard]] Row row(std::int64_t number) const;

  std::int64_t rows = 1, cols = 1, k, element_bytes;
  int rank = 1;
  Binding::PerDimension extents = {1};
  View x, values, indices;
};

/// For a Ranking that spreads, on some of the rows. An index outside the row is passed over.
void spread_rows(const RankBinding& binding, std::int64_t begin, std::int64_t end);

/// This defines the meaning of `top_k`, `argmax` and `spread`.
void interpret(const Ranking& ranking, const RankBinding& binding);

}  // namespace rowjit::ir
