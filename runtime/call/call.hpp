// A call of any op, before and after its arguments are checked.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <rowjit/tensor.hpp>
#include <span>
#include <string>
#include <string_view>

#include "base/dtypes.hpp"
#include "ir/interpret/binding.hpp"
#include "ir/ops/list.hpp"

namespace rowjit::runtime {

/// More than any machine has, and small enough that sizes worked out from it cannot overflow.
inline constexpr std::int64_t kMaxSize = std::int64_t{1} << 52;

/// Multiplies the size by an extent, unless that is 0. False if it is negative, or too large.
inline bool grow_size(std::int64_t& size, std::int64_t extent) {
  return extent >= 0 && !__builtin_mul_overflow(size, std::max<std::int64_t>(extent, 1), &size) &&
         size <= kMaxSize;
}

struct Call : ir::Arguments {
  const ir::Op* op;
  /// If not, the caller cuts the results for each key to their count, so what follows may be
  /// unwritten.
  bool pads = true;

  [[nodiscard]] int size() const { return static_cast<int>(op->parameters.size()); }
  [[nodiscard]] const Tensor& data() const { return *tensors[op->data]; }
  /// As in a Signature.
  [[nodiscard]] std::optional<DType> dtype(int parameter) const {
    if (!tensors[parameter]->defined()) return std::nullopt;
    return tensors[parameter]->dtype();
  }
  /// Once it is checked, all its tensors are on one device.
  [[nodiscard]] bool on_gpu() const { return data().device().kind != Device::Kind::cpu; }
};

/// Option::state, or for an implied flag what the shapes say.
int option_state(const Call& call, int option);
/// The option states of a call whose options are in range.
ir::OptionStates option_states(const Call& call);

/// The addresses that a tensor's elements lie between, or {0, 0} if it has none.
struct Span {
  std::int64_t low, high;

  /// Moved by the address of `data`.
  [[nodiscard]] Span at(const void* data) const {
    return moved(reinterpret_cast<std::intptr_t>(data));
  }
  [[nodiscard]] Span moved(std::int64_t bytes) const {
    return low == high ? *this : Span{low + bytes, high + bytes};
  }
  [[nodiscard]] bool meets(const Span& other) const { return low < other.high && other.low < high; }
};

using Spans = std::array<Span, ir::kMaxOperands>;

/// Four bits for each parameter, which are 0 where it is left out.
constexpr std::uint64_t dtype_bits(DType dtype, int parameter) {
  static_assert(kDTypes.size() < 16 && ir::kMaxOperands <= 16);
  return (static_cast<std::uint64_t>(dtype) + 1) << 4 * parameter;
}

/// What checking finds out about a call.
struct Checked {
  int first_column_axis, end_column_axis;
  std::int64_t rows, cols;
  std::uint64_t dtypes;  ///< The dtype_bits of every parameter that is given.
  ir::OptionStates options;

  bool contiguous;             ///< Every tensor is, and none is broadcast over the elements.
  bool is_later_step = false;  ///< Of a call that is under way, and so can no longer be refused.
  Spans spans;
  std::int64_t entries;  ///< Of the tables, if the op groups keys.
  std::int64_t bags;     ///< If it does: -1 unless the call has offsets.

  [[nodiscard]] bool has_f64() const {
    // Those that are f64 become zero, and only those borrow.
    constexpr std::uint64_t kOnes = 0x1111'1111'1111'1111;
    const std::uint64_t others = dtypes ^ kOnes * (static_cast<std::uint64_t>(DType::f64) + 1);
    return ((others - kOnes) & ~others & 8 * kOnes) != 0;
  }
  [[nodiscard]] bool is_column_axis(int axis) const {
    return axis >= first_column_axis && axis < end_column_axis;
  }
};

enum class Outputs : std::uint8_t { kRequired, kOptional };

/// Throws an Error for the first argument that is wrong.
Checked check(const Call& call, Outputs outputs = Outputs::kRequired);
/// The part of `check` that looks at options.
ir::OptionStates check_options(const Call& call);
/// For a workspace that is not empty.
void check_workspace(const Call& call, const Spans& spans, std::span<std::byte> workspace);

/// The shape and the usual dtype of an operand.
Dims expected_shape(const Call& call, const Checked& checked, int index);
DType usual_dtype(const ir::Parameter& parameter, DType data);
/// Throws if the parameter may not have this dtype beside such data, or for Precision::kLikeKeys
/// such keys.
void check_dtype(const ir::Op& op, const ir::Parameter& parameter, DType dtype, DType data);

ir::Signature signature_of(const Call& call);
inline ir::Program program_of(const Call& call) {
  return build_program(*call.op, signature_of(call));
}
/// The parameter behind an operand of the call's Program.
int parameter_of(const Call& call, int operand);
/// Whether an output has elements.
bool writes_anything(const Call& call, const Checked& checked);
/// "the cpu" or "cuda:0". Devices are the same if their names are.
std::string name_of(Device device);

std::string text_of(const Dims& dims);
/// What a call gives for a parameter, such as "dtype f16" or "no tensor".
std::string text_of(std::optional<DType> held, bool any_dtype = false);
/// The same for an option's state, such as "it set" or "sum".
std::string text_of(const ir::Option& option, int state);

[[noreturn]] void refuse_no_output(const ir::Op& op);
/// For a tensor with a negative extent, or with more than kMaxSize elements.
[[noreturn]] void refuse_extents(const Call& call, int parameter);
[[noreturn]] void refuse(const ir::Op& op, std::string_view argument, const std::string& fault,
                         ErrorCode code = ErrorCode::invalid_argument);
/// Throws ErrorCode::invalid_data. For an op, `fault.operand` is a parameter; for a call, an
/// operand of its Program.
[[noreturn]] void refuse_data(const ir::Op& op, const ir::DataFault& fault, bool is_u64);
[[noreturn]] void refuse_data(const Call& call, ir::DataFault fault);

}  // namespace rowjit::runtime
