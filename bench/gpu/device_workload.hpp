// A workload's tensors on the first GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <rowjit/context.hpp>
#include <span>
#include <vector>

#include "workload/arguments.hpp"

namespace bench {

/// The device holds the rows of `tile` several times over, so that a tensor far larger than the
/// GPU's cache costs the host little to fill and to check.
class DeviceWorkload {
 public:
  DeviceWorkload(const workload::Case& tile, std::int64_t copies);

  /// Compiles the op's kernels, and makes the workspace large enough for them.
  void prepare(const rowjit::Context& context);
  /// The size of the workspace for another number of copies.
  [[nodiscard]] std::size_t workspace_bytes(const rowjit::Context& context,
                                            std::int64_t copies) const;
  /// Queues the op. The context must have been prepared for.
  void enqueue(const rowjit::Context& context, void* stream) const;
  /// Queues a copy from x to the result.
  void enqueue_copy(void* stream) const;
  /// Waits for the default stream.
  void wait() const;

  /// Runs the op, and gives its largest relative error against f64. That is infinite unless all
  /// copies of the rows got the same bits.
  double error(const rowjit::Context& context);
  [[nodiscard]] double tolerance() const { return host_.tolerance(); }

  /// The op's tensors that have a value for each row or element.
  [[nodiscard]] const std::vector<std::span<std::byte>>& row_tensors() const {
    return row_tensors_;
  }
  [[nodiscard]] std::span<std::byte> workspace() const { return workspace_; }
  /// The sizes of the op's tensors: those in `row_tensors`, and those with a value for each column.
  [[nodiscard]] std::size_t row_bytes() const { return row_bytes_; }
  [[nodiscard]] std::size_t column_bytes() const { return column_bytes_; }

 private:
  [[nodiscard]] workload::Placement placement() const;
  [[nodiscard]] bool is_per_column(const workload::Array& array) const;
  std::byte* place(const workload::Array& array);
  void upload(const workload::Array& array);
  bool download_result();
  void download_sum(workload::Array& array);

  workload::Workload host_;
  std::int64_t copies_;
  std::map<const workload::Array*, std::byte*> addresses_;
  std::vector<std::shared_ptr<void>> tensor_memory_;
  std::shared_ptr<void> workspace_memory_;
  std::vector<std::span<std::byte>> row_tensors_;
  std::span<std::byte> workspace_;
  std::size_t row_bytes_ = 0;
  std::size_t column_bytes_ = 0;
};

}  // namespace bench
