// The offsets that cut the positions of keys into bags, in host memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>

#include "base/elements.hpp"
#include "ir/interpret/keyed_binding.hpp"

namespace rowjit::ir {

class BagOffsets {
 public:
  BagOffsets(const KeyedBinding& binding, int operand)
      : data_(binding.operands[operand].data),
        stride_(binding.operands[operand].row_strides[0]),
        bags_(binding.bags),
        positions_(binding.positions),
        dtype_(binding.operands[operand].dtype),
        operand_(operand) {}

  /// Where a bag starts, or after the last one where that ends.
  std::int64_t operator[](std::int64_t bag) const {
    const std::byte* const from = data_ + bag * stride_;
    if (dtype_ == DType::i64) return read<std::int64_t>(from);
    return dtype_ == DType::i32 ? read<std::int32_t>(from) : load_integer(dtype_, from);
  }

  /// The first offset that keeps them from rising from 0 to the number of positions.
  [[nodiscard]] std::optional<DataFault> find_fault() const {
    std::int64_t before = 0;
    for (std::int64_t bag = 0; bag <= bags_; ++bag) {
      const std::int64_t offset = (*this)[bag];
      if (offset < (bag == bags_ ? positions_ : before) || offset > (bag == 0 ? 0 : positions_))
        return DataFault{operand_, bag, positions_, offset};
      before = offset;
    }
    return std::nullopt;
  }

  /// Calls visit(bag, first position, end) for each bag. The offsets must have no fault.
  template <class Visit>
  void for_each_bag(Visit visit) const {
    const BagOffsets own = *this;  // So that no store can change it.
    for (std::int64_t bag = 0, first = 0; bag < own.bags_; ++bag) {
      const std::int64_t end = own[bag + 1];
      visit(bag, first, end);
      first = end;
    }
  }

 private:
  template <class Integer>
  static Integer read(const std::byte* from) {
    Integer value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }

  const std::byte* data_;
  std::int64_t stride_, bags_, positions_;
  DType dtype_;
  int operand_;
};

}  // namespace rowjit::ir
