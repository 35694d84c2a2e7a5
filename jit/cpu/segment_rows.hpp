// How the code of a SegmentStage reaches memory: the fields of its arguments, and its rows, a few
// vectors at a time. segment.cpp has what it computes.
#pragma once

#include <limits>
#include <map>

#include "jit/cpu/segment.hpp"
#include "jit/cpu/vector/math.hpp"

namespace rowjit::jit::cpu {

class SegmentRows {
 protected:
  static constexpr int kMostVectors = 8;
  /// A lane reduces runs of this many vectors, and then the runs.
  static constexpr int kRunVectors = 16;

  SegmentRows(const Variant& variant, DType lane)
      : cols_(variant.cols),
        general_(variant.layout == Layout::general),
        b_(vector_target(general_ ? variant.isa : isa_for_dense_rows(variant.isa, lane, cols_.max),
                         lane)),
        arguments_(b_.parameter(0)),
        step_(general_ ? 1 : b_.width()),
        length_(cols_.exact() ? cols_.max
                              : b_.load_int(b_.at(arguments_, offsetof(SegmentArguments, cols)))) {}

  /// The vectors of an operand's row, from some column on.
  struct Block {
    Int column;
    int vectors;
    Lanes last;
  };

  using Sums = std::array<Reg, kMostVectors>;

  Int field(std::size_t offset) {
    const auto held = held_.find(offset);
    return held != held_.end() ? held->second : b_.load_int(b_.at(arguments_, offset));
  }
  /// Keeps a field in a register from here on.
  void hold(std::size_t offset) { held_.emplace(offset, field(offset)); }
  Int element(std::size_t array, Int index, DType dtype) {
    return b_.load_int(b_.at(field(array), index, size_of(dtype)), dtype);
  }
  static std::size_t operand_at(int index) {
    return offsetof(SegmentArguments, operands) + index * sizeof(SegmentArguments::Operand);
  }

  /// Whether each_block visits just one, and in no loop.
  [[nodiscard]] bool is_one_block() const {
    return !general_ && has_same_vectors() && cols_.max <= kMostVectors * step_;
  }

  template <class Visit>
  void each_block(Visit block) {
    if (general_) {
      const Lanes one = b_.first_lanes(1);
      return b_.count(0, length_, 1, [&](Int column) { block(Block{column, 1, one}); });
    }
    // Whole blocks, then the rest. In a class its vectors may differ in number, and go one by one.
    const int wide = kMostVectors * step_;
    const bool same_vectors = has_same_vectors();
    const Int whole = same_vectors ? (cols_.max - 1) / wide * wide : b_.bit_and(length_, -wide);
    b_.when({0, Condition::kLess, whole}, [&] {
      b_.count(0, whole, wide,
               [&](Int column) { block(Block{column, kMostVectors, b_.all_lanes()}); });
    });
    if (same_vectors) {
      const int vectors = static_cast<int>((cols_.max - 1 - whole.value) / step_) + 1;
      const Int lanes = b_.sub(length_, whole.value + (vectors - 1) * step_);
      return block(Block{whole, vectors, b_.first_lanes(lanes)});
    }
    b_.when({whole, Condition::kLess, length_}, [&] {
      b_.count(whole, length_, step_, [&](Int column) {
        block(Block{column, 1, b_.first_lanes(b_.min(b_.sub(length_, column), step_))});
      });
    });
  }

  /// Where the block starts in row `row` of the SegmentArguments::Operand at `operand`.
  Int start_of(std::size_t operand, DType dtype, Int row, const Block& at) {
    using Operand = SegmentArguments::Operand;
    const Int stride =
        general_ ? field(operand + offsetof(Operand, column_stride)) : size_of(dtype);
    Int start = b_.add(field(operand + offsetof(Operand, data)), b_.mul(at.column, stride));
    if (row.is(0)) return start;
    return b_.add(start, b_.mul(row, field(operand + offsetof(Operand, row_stride))));
  }

  [[nodiscard]] Lanes lanes(const Block& at, int vector) const {
    return vector + 1 == at.vectors ? at.last : b_.all_lanes();
  }

  Vector load(Address start, DType dtype, const Block& at, int vector) {
    const Address from = start + vector * step_ * size_of(dtype);
    if (dtype == b_.lane() && lanes(at, vector).all()) return from;
    return b_.load(from, dtype, lanes(at, vector));
  }

  void store(Int start, DType dtype, const Block& at, int vector, Reg value, bool streams = false) {
    // From f64, a store goes by way of f32, and would round twice.
    if (b_.target().is_wide() && size_of(dtype) == 2) {
      const Arguments3 exact = {value};
      compute(b_, dtype == DType::f16 ? ir::Opcode::kRoundF16 : ir::Opcode::kRoundBf16, {&exact, 1},
              {&value, 1}, false);
    }
    if (streams) {
      return b_.stream(b_.at(start) + vector * step_ * size_of(dtype), dtype,
                       b_.round_for(dtype, value));
    }
    b_.store(b_.at(start) + vector * step_ * size_of(dtype), dtype, b_.round_for(dtype, value),
             lanes(at, vector));
  }

  // The last byte too, as a row need not start on a line.
  void prefetch(Address start, DType dtype, const Block& at) {
    const std::int64_t bytes =
        std::min<std::int64_t>(at.vectors * step_, cols_.max) * size_of(dtype);
    for (std::int64_t offset = 0; offset < bytes; offset += kLineBytes) b_.prefetch(start + offset);
    if (!general_) b_.prefetch(start + (bytes - 1));
  }

  /// A scratch row is padded, so whole vectors can be stored unless they would overlap.
  [[nodiscard]] Block in_scratch(const Block& at) const {
    return general_ ? at : Block{at.column, at.vectors, b_.all_lanes()};
  }
  Int scratch_start(int row, const Block& at) {
    return start_of(offsetof(SegmentArguments, scratch), b_.lane(), row, at);
  }

  Sums declare_sums(const Block& at) {
    Sums sums = {};
    for (int vector = 0; vector < at.vectors; ++vector) sums[vector] = b_.declare();
    return sums;
  }
  void load_sums(Int start, const Block& at, const Sums& sums) {
    for (int vector = 0; vector < at.vectors; ++vector)
      b_.assign(sums[vector], b_.in_register(load(b_.at(start), b_.lane(), at, vector)));
  }
  void store_sums(Int start, const Block& at, const Sums& sums) {
    for (int vector = 0; vector < at.vectors; ++vector)
      store(start, b_.lane(), at, vector, sums[vector]);
  }

  static double identity_of(Op op) {
    return op == Op::kAdd ? -0.0 : -std::numeric_limits<double>::infinity();
  }

  /// For each lane, the sum or the maximum of its columns of a scratch row.
  Reg reduce_scratch(Op op, int row) {
    const double identity = identity_of(op);
    const int width = b_.width(), run = kRunVectors * width;
    const Int start = scratch_start(row, {0, 1, b_.all_lanes()});
    const Int whole = b_.bit_and(length_, -width);
    Reg total = b_.variable_vector(b_.constant(identity));
    b_.when({0, Condition::kLess, whole}, [&] {
      b_.count(0, whole, run, [&](Int first) {
        const Reg part = b_.variable_vector(b_.constant(identity));
        b_.count(first, b_.min(b_.add(first, run), whole), width, [&](Int column) {
          b_.apply(op, part, b_.at(start, column, b_.lane_bytes()), {}, part);
        });
        b_.apply(op, total, part, {}, total);
      });
    });
    b_.when({whole, Condition::kLess, length_}, [&] {
      const Reg mask = b_.first_lanes(b_.sub(length_, whole)).mask;
      const Reg last = b_.load(b_.at(start, whole, b_.lane_bytes()));
      b_.apply(op, total, b_.apply(Op::kSelect, mask, last, b_.constant(identity)), {}, total);
    });
    return total;
  }

  SizeClass cols_;
  bool general_;
  Builder b_;
  Int arguments_;
  int step_;  // Columns in a vector: with any strides, only one.
  Int length_;

 private:
  [[nodiscard]] bool has_same_vectors() const {
    return (cols_.min - 1) / step_ == (cols_.max - 1) / step_;
  }

  std::map<std::size_t, Int> held_;  // Fields of the arguments, by offset.
};

}  // namespace rowjit::jit::cpu
