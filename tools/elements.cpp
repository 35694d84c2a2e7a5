#include "elements.hpp"

#include <cstdint>
#include <cstring>

namespace tools {
namespace {

using rowjit::DType;

template <class T>
T load(const std::byte* from) {
  T value = {};
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
void store(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof(T));
}

}  // namespace

bool is_integer(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

std::int64_t load_integer(DType dtype, const std::byte* from) {
  if (dtype == DType::boolean) return load<std::uint8_t>(from);
  return dtype == DType::i32 ? load<std::int32_t>(from) : load<std::int64_t>(from);
}

void store_integer(DType dtype, std::int64_t value, std::byte* to) {
  if (dtype == DType::boolean) return store(value != 0, to);
  if (dtype == DType::i32) return store(static_cast<std::int32_t>(value), to);
  store(value, to);
}

}  // namespace tools
