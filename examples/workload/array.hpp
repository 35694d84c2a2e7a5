#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <rowjit/tensor.hpp>
#include <span>

namespace workload {

/// Memory placed so that timings repeat from run to run.
class Array {
 public:
  /// Arrays in different slots start in different cache sets.
  Array(rowjit::DType dtype, std::int64_t size, int slot, bool unaligned);
  /// Zeros, of which only the pages that are written take memory.
  static Array sparse(rowjit::DType dtype, std::int64_t size, int slot);

  [[nodiscard]] rowjit::DType dtype() const { return dtype_; }
  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  template <class T>
  [[nodiscard]] std::span<T> as() const {
    return {static_cast<T*>(data_), bytes_ / sizeof(T)};
  }

  /// For f32, f16 and bf16, these move the elements at `first`, `first + stride` and so on.
  void read(std::int64_t first, std::int64_t stride, std::span<double> values) const;
  void write(std::int64_t first, std::int64_t stride, std::span<const double> values);

  void fill_with_nan();

 private:
  rowjit::DType dtype_;
  std::size_t bytes_;
  std::unique_ptr<std::byte, std::function<void(std::byte*)>> memory_;
  void* data_ = nullptr;
};

}  // namespace workload
