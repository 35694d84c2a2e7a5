#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <ranges>
#include <rowjit/error.hpp>
#include <string>
#include <type_traits>

namespace rowjit {

inline constexpr int kMaxRank = 8;

/// A boolean is a byte, and true unless it is 0.
enum class DType : std::uint8_t {
  f32,
  f16,
  bf16,
  f64,
  i32,
  i64,
  boolean,
  i8,
  u8,
  i16,
  u16,
  u32,
  u64
};

/// Bytes per element.
constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::i8:
    case DType::u8:
      return 1;
    case DType::f16:
    case DType::bf16:
    case DType::i16:
    case DType::u16:
      return 2;
    case DType::f32:
    case DType::i32:
    case DType::u32:
      return 4;
    case DType::f64:
    case DType::i64:
    case DType::u64:
      return 8;
  }
  return 0;
}

/// Where a tensor's memory lives.
struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  friend bool operator==(const Device&, const Device&) = default;
};

/// A shape or its strides. Made from a braced list, or any container of integers.
class Dims {
 public:
  constexpr Dims() : unused_() {}

  template <std::integral... Integers>
    requires(sizeof...(Integers) > 0)
  Dims(Integers... values) {
    (push_back(static_cast<std::int64_t>(values)), ...);
  }

  template <std::ranges::input_range Range>
    requires std::integral<std::ranges::range_value_t<Range>>
  Dims(const Range& values) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }

  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) {
      throw Error(ErrorCode::invalid_argument,
                  "tensor: expected a rank of at most " + std::to_string(kMaxRank) + ", got more");
    }
    values_[size_++] = value;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const std::int64_t* begin() const { return values_; }
  [[nodiscard]] const std::int64_t* end() const { return values_ + size_; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }

  friend bool operator==(const Dims& a, const Dims& b) {
    if (a.size_ != b.size_) return false;
    int axis = a.size_;
    while (axis > 0 && a[axis - 1] == b[axis - 1]) --axis;
    return axis == 0;
  }

 private:
  int size_ = 0;
  // The values beyond the size are never set. Clearing them would be a large part of a small call.
  union {
    char unused_;
    std::int64_t values_[kMaxRank];
  };
};

/// A view of memory that the caller owns. Strides count elements and may be zero or negative; left
/// out, they are row-major. A view made from a pointer to const cannot be an output.
class Tensor {
 public:
  /// An argument that is left out.
  constexpr Tensor() {}  // NOLINT(modernize-use-equals-default): that would clear the Dims

  Tensor(void* data, DType dtype, const Dims& shape, const Dims& strides = {}, Device device = {})
      : data_(data),
        dtype_(dtype),
        defined_(true),
        writable_(true),
        contiguous_(true),
        device_(device),
        shape_(shape),
        strides_(strides.size() == 0 ? shape : strides) {
    if (strides.size() != 0 && strides.size() != shape.size()) {
      throw Error(ErrorCode::invalid_argument, "tensor: expected " + std::to_string(shape.size()) +
                                                   " strides, one for each axis, got " +
                                                   std::to_string(strides.size()));
    }
    // Unsigned, so that a shape too large to exist wraps here and is refused by the op, by name.
    std::uint64_t product = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      const auto row_major = static_cast<std::int64_t>(product);
      if (strides.size() == 0) strides_[axis] = row_major;
      contiguous_ = contiguous_ && (strides_[axis] == row_major || shape_[axis] == 1);
      product *= static_cast<std::uint64_t>(shape_[axis]);
    }
  }

  Tensor(const void* data, DType dtype, const Dims& shape, const Dims& strides = {},
         Device device = {})
      : Tensor(const_cast<void*>(data), dtype, shape, strides, device) {
    writable_ = false;
  }

  /// A tensor without elements needs no memory.
  Tensor(std::nullptr_t, DType dtype, const Dims& shape, const Dims& strides = {},
         Device device = {})
      : Tensor(static_cast<void*>(nullptr), dtype, shape, strides, device) {}

  template <class Float>
    requires std::same_as<const Float, const float> || std::same_as<const Float, const double>
  Tensor(Float* data, const Dims& shape, const Dims& strides = {}, Device device = {})
      : Tensor(data, std::same_as<const Float, const float> ? DType::f32 : DType::f64, shape,
               strides, device) {}

  /// Not for `char`, whose sign depends on the platform.
  template <std::integral Integer>
    requires(sizeof(Integer) <= 8 && !std::same_as<const Integer, const bool> &&
             !std::same_as<const Integer, const char>)
  Tensor(Integer* data, const Dims& shape, const Dims& strides = {}, Device device = {})
      : Tensor(data, integer_dtype(sizeof(Integer), std::is_signed_v<Integer>), shape, strides,
               device) {}

  template <class Bool>
    requires std::same_as<const Bool, const bool>
  Tensor(Bool* data, const Dims& shape, const Dims& strides = {}, Device device = {})
      : Tensor(data, DType::boolean, shape, strides, device) {}

  [[nodiscard]] bool defined() const { return defined_; }
  [[nodiscard]] bool writable() const { return writable_; }
  /// Row-major, with no gaps.
  [[nodiscard]] bool contiguous() const { return contiguous_; }
  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] int rank() const { return shape_.size(); }
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] const Dims& strides() const { return strides_; }

 private:
  static constexpr DType integer_dtype(std::size_t bytes, bool is_signed) {
    if (bytes == 1) return is_signed ? DType::i8 : DType::u8;
    if (bytes == 2) return is_signed ? DType::i16 : DType::u16;
    if (bytes == 4) return is_signed ? DType::i32 : DType::u32;
    return is_signed ? DType::i64 : DType::u64;
  }

  void* data_ = nullptr;
  DType dtype_ = DType::f32;
  bool defined_ = false;
  bool writable_ = false;
  bool contiguous_ = false;
  Device device_;
  Dims shape_;
  Dims strides_;
};

/// An option that is a number, or a tensor of one element that is read when the op runs. With the
/// latter, a captured CUDA graph sees a new value at each launch.
class Scalar {
 public:
  /// An option that is left out.
  Scalar() = default;
  constexpr Scalar(double number) : number_(number) {}
  Scalar(const Tensor& tensor) : tensor_(tensor) {}

  [[nodiscard]] constexpr double number() const { return number_; }
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

 private:
  double number_ = std::numeric_limits<double>::quiet_NaN();
  Tensor tensor_;
};

}  // namespace rowjit
