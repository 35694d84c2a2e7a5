// The calls that a call of an op with steps is made of: their shapes, and the memory of each.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/call/call.hpp"
#include "runtime/kernels/steps/needs.hpp"

namespace rowjit::runtime {

/// A call of one step, with the tensors that it points to.
struct StepCall {
  StepCall() = default;
  StepCall(const StepCall&) = delete;
  StepCall& operator=(const StepCall&) = delete;

  Call call;
  std::array<Tensor, ir::kMaxOperands> tensors;
};

class StepCalls {
 public:
  /// Throws if a k does not fit the rows. Batches have about `batch_elements`, or with 0 all rows.
  StepCalls(const Call& call, const Checked& checked, bool in_f64, std::int64_t batch_elements);

  /// Of the temporaries, from a cache line. It also suffices for fewer rows.
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  void use_memory(std::byte* start) { memory_ = start; }

  /// Moves to the first batch of rows, or to the next. False if there is none.
  bool next_batch();
  /// For the rows of the batch. False if the call does not need that step.
  bool make(const ir::Step& step, StepCall& made) const;
  /// For a Length::Kind::kLongest, whose positions are in host memory: the largest k of the batch.
  /// Throws if any is out of range.
  [[nodiscard]] std::int64_t largest_k(const ir::Length& length) const;
  /// Makes a call of top_k select only so many.
  static void shorten(StepCall& select, std::int64_t k);

 private:
  /// Strides are in elements: one along each of the data's axes but the columns, and one along a
  /// row.
  struct View {
    std::byte* data = nullptr;
    DType dtype = DType::f32;
    ir::PerAxis strides = {};
    std::int64_t step = 0;
  };

  [[nodiscard]] std::int64_t length_of(const ir::Length& length) const;
  void check_k(const ir::Length& length) const;
  /// A step with a row for each rank has an axis more than the data.
  void check_axes() const;
  void choose_batches(std::int64_t elements);
  [[nodiscard]] View view_of(ir::Place place) const;
  [[nodiscard]] View view_of_operand(int index) const;
  [[nodiscard]] Tensor slice_of_operand(int index) const;
  [[nodiscard]] Tensor like_the_data(const View& view, ir::AxisSet axes) const;
  [[nodiscard]] Tensor in_rows(const View& view, ir::AxisSet axes, std::int64_t length,
                               bool row_for_each_rank) const;

  const Call& call_;
  const Checked& checked_;
  const ir::Steps& steps_;
  StepNeeds needs_;
  Dims shape_;  // The data's, within the batch.
  std::int64_t ranks_;

  // A batch is part of one axis of the data.
  int batch_axis_ = -1;
  std::int64_t batch_size_ = 1, first_ = -1, most_rows_;

  std::array<std::int64_t, ir::kMaxTemporaries> offsets_ = {};
  std::int64_t bytes_ = 0;
  std::byte* memory_ = nullptr;
};

}  // namespace rowjit::runtime
