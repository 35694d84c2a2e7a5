#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <rowjit/tensor.hpp>
#include <span>

namespace workload {

/// Memory of f32, f16 or bf16 values, placed so that timings repeat from run to run.
class Array {
 public:
  /// Arrays in different slots start in different cache sets.
  Array(rowjit::DType dtype, std::int64_t size, int slot, bool unaligned);

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// These move the elements at `first`, `first + stride` and so on.
  void read(std::int64_t first, std::int64_t stride, std::span<double> values) const;
  void write(std::int64_t first, std::int64_t stride, std::span<const double> values);

  void fill_with_nan();

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  rowjit::DType dtype_;
  std::size_t bytes_;
  std::unique_ptr<std::byte, Free> memory_;
  void* data_ = nullptr;
};

}  // namespace workload
