// The one table of dtypes. Code that treats each in a way of its own has a switch without a
// default, so that the compiler names every place that a new one needs.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <rowjit/tensor.hpp>
#include <string>
#include <string_view>

namespace rowjit {

/// The values are DLPack's type codes, and so those of the C API.
enum class DTypeCode : std::uint8_t {
  kInt = 0,
  kUnsigned = 1,
  kFloat = 2,
  kBrainFloat = 4,
  kBool = 6
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;       ///< In descriptors, IR text and messages.
  std::string_view long_name;  ///< In NumPy and PyTorch.
  DTypeCode code;
  int fraction_bits = 0;  ///< That a float stores.
  int min_exponent = 0;   ///< Of its least normal value.
};

inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::f32, "f32", "float32", DTypeCode::kFloat, 23, -126},
    {DType::f16, "f16", "float16", DTypeCode::kFloat, 10, -14},
    {DType::bf16, "bf16", "bfloat16", DTypeCode::kBrainFloat, 7, -126},
    {DType::f64, "f64", "float64", DTypeCode::kFloat, 52, -1022},
    {DType::i32, "i32", "int32", DTypeCode::kInt},
    {DType::i64, "i64", "int64", DTypeCode::kInt},
    {DType::boolean, "bool", "bool", DTypeCode::kBool},
    {DType::i8, "i8", "int8", DTypeCode::kInt},
    {DType::u8, "u8", "uint8", DTypeCode::kUnsigned},
    {DType::i16, "i16", "int16", DTypeCode::kInt},
    {DType::u16, "u16", "uint16", DTypeCode::kUnsigned},
    {DType::u32, "u32", "uint32", DTypeCode::kUnsigned},
    {DType::u64, "u64", "uint64", DTypeCode::kUnsigned},
});

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<std::size_t>(dtype)]; }

static_assert(
    [] {
      for (const DTypeInfo& entry : kDTypes) {
        if (&info(entry.dtype) != &entry) return false;
      }
      return size_of(static_cast<DType>(kDTypes.size())) == 0;
    }(),
    "kDTypes must have each DType, in order");

/// False for a value that is no DType.
template <DTypeCode... kCodes>
constexpr bool has_code(DType dtype) {
  constexpr unsigned kSet = [] {
    unsigned set = 0;
    for (const DTypeInfo& entry : kDTypes)
      set |= unsigned{((entry.code == kCodes) || ...)} << static_cast<int>(entry.dtype);
    return set;
  }();
  return static_cast<std::size_t>(dtype) < kDTypes.size() &&
         (kSet >> static_cast<int>(dtype) & 1) != 0;
}

constexpr bool is_float(DType dtype) {
  return has_code<DTypeCode::kFloat, DTypeCode::kBrainFloat>(dtype);
}
constexpr bool is_integer(DType dtype) {
  return has_code<DTypeCode::kInt, DTypeCode::kUnsigned>(dtype);
}
constexpr bool is_unsigned(DType dtype) { return has_code<DTypeCode::kUnsigned>(dtype); }
constexpr bool is_boolean(DType dtype) { return dtype == DType::boolean; }

/// The dtype in which keys come back. It can hold the -1 that pads them, which in u64 is all ones.
constexpr DType returned_key_dtype(DType keys) {
  return is_unsigned(keys) && keys != DType::u64 ? DType::i64 : keys;
}

std::string_view name_of(DType dtype);
/// Ignores case, and also takes the long names.
std::optional<DType> parse_dtype(std::string_view text);

/// By DLPack's code and size.
constexpr std::optional<DType> find_dtype(int code, std::int64_t bits) {
  for (const DTypeInfo& entry : kDTypes) {
    if (static_cast<int>(entry.code) == code && 8 * size_of(entry.dtype) == bits)
      return entry.dtype;
  }
  return std::nullopt;
}

/// Such as "f32, f16 or bf16": the names of all, or of those that pass a test.
std::string list_dtypes(bool (*test)(DType) = nullptr,
                        std::string_view DTypeInfo::* name = &DTypeInfo::name);

}  // namespace rowjit
