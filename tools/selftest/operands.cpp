#include "operands.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <random>

#include "base/elements.hpp"

namespace rowjit::tools::selftest {
namespace {

using ir::OptionKind;
using ir::Precision;
using ir::Role;

constexpr std::int64_t kIgnoredTarget = -100, kPaddingIndex = 1;
constexpr std::int64_t kSamples = 2, kChannelsPerGroup = 3;

class Maker {
 public:
  Maker(const ir::Op& op, const Trial& trial)
      : op_(op),
        shape_(trial.shape),
        dtype_(trial.dtype),
        with_options_(trial.with_options),
        is_norm_(op.reduces == ir::Reduces::kTrailingAxes || op.reduces == ir::Reduces::kByGroup),
        bounded_(shape_.bounded || op.option_named("key_bound") < 0),
        in_bags_(shape_.bags > 0 && op.parameter_with(ir::Shape::kOffsets) >= 0),
        groups_(std::max<std::int64_t>(shape_.rows / (kSamples * kChannelsPerGroup), 1)),
        generator_(shape_.cols + op.name.size()) {}

  Operands make(Buffers saved) {
    Operands made = {runtime::usual_call(op_)};
    for (int index = 0; index < std::ssize(op_.options); ++index) {
      const ir::Option& option = op_.options[index];
      if (option.kind != OptionKind::kChoice) {
        if (const auto value = value_of(option)) set_number(made.call, index, *value);
      } else if (with_options_) {
        const int word = (1 + static_cast<int>(dtype_)) % static_cast<int>(option.below);
        set_word(made.call, option.name, option.word(word));
      }
    }
    ir::OptionStates states = option_states(made.call);
    if (const int flag = op_.option_for(Role::kRowwise); flag >= 0)
      states.set(flag, in_bags_ ? 1 : 0);
    // The required tensors, and any offsets, decide the types of the others.
    if (in_bags_) made.inputs["offsets"] = random_offsets();
    for (int index = 0; index < made.call.size(); ++index) {
      const ir::Parameter& parameter = op_.parameters[index];
      const std::string name(parameter.name);
      if (parameter.use != ir::Use::kOutput && saved.contains(name)) {
        made.inputs.insert(saved.extract(name));
      } else if (parameter.is_required()) {
        const ir::AxisSet axes = op_.axes_of(index, states, in_bags_);
        (parameter.is_written() ? made.outputs : made.inputs)[name] =
            random_buffer(parameter, required_type(parameter, axes));
      }
    }
    runtime::Call required = made.call;
    add_tensors(required, made.inputs);
    add_tensors(required, made.outputs);
    for (const ir::Parameter& parameter : op_.parameters) {
      const std::string name(parameter.name);
      if (parameter.is_required() || made.inputs.contains(name)) continue;
      if (parameter.is_written()) {
        made.outputs[name] = blank_buffer(parameter, infer_output(required, name));
      } else if (const int option = op_.option_named(name); option >= 0) {
        if (!with_options_) continue;
        Buffer& buffer = made.inputs[name] = blank_buffer(parameter, {DType::f32, {}});
        store_element(DType::f32, buffer.bytes.data(), made.call.scalars[option]);
      } else if (op_.is_keyed() ? name == "weights" && in_bags_ && has_weights()
                                : with_options_ || is_norm_) {
        made.inputs[name] = random_buffer(parameter, infer_output(required, name));
      }
    }
    return made;
  }

 private:
  [[nodiscard]] bool has_weights() const { return with_options_ && dtype_ != DType::f16; }

  /// Nothing leaves it at its default.
  [[nodiscard]] std::optional<double> value_of(const ir::Option& option) const {
    const auto only_if = [](bool wanted, auto value) {
      return wanted ? std::optional(static_cast<double>(value)) : std::nullopt;
    };
    if (option.role == Role::kGroups) return groups_;
    if (option.role == Role::kEntries) return shape_.entries;
    if (option.role == Role::kRanks) return std::min<double>(shape_.cols, with_options_ ? 50 : 3);
    if (option.role == Role::kQueries) return with_options_ && 2 * shape_.rows < shape_.cols;
    if (option.is_implied()) return std::nullopt;
    if (option.name == "mean") return in_bags_ && with_options_ && !has_weights();
    if (option.name == "key_bound") return only_if(bounded_, shape_.entries);
    if (option.name == "padding_idx") return only_if(with_options_, kPaddingIndex);
    // A value near a tie may round either way, and the weight would take that beyond the tolerance.
    if (option.name == "round_before_weight") return std::nullopt;
    if (option.name == "min_p") return only_if(with_options_, 0.125);
    if (option.per_row)
      return only_if(with_options_, option.whole ? std::ceil(shape_.cols / 4.0) : 0.75);
    if (option.kind == OptionKind::kFlag) return with_options_;
    // It counts ranks. With random targets, about half are then hits.
    if (option.kind == OptionKind::kInteger)
      return only_if(option.required || option.in_key, shape_.cols / 2);
    return only_if(option.required || (option.in_key && with_options_),
                   std::max(option.min, 0.0) + 0.75);
  }

  [[nodiscard]] runtime::OutputType required_type(const ir::Parameter& parameter,
                                                  ir::AxisSet axes) const {
    const bool has_columns = (axes & ir::kPerColumn) != 0;
    DType dtype = has_columns && parameter.precision != Precision::kWide ? dtype_ : DType::f32;
    if (parameter.holds_integers()) dtype = dtype_ == DType::f16 ? DType::i32 : DType::i64;
    if (op_.reduces == ir::Reduces::kByGroup)
      return {dtype, {kSamples, groups_ * kChannelsPerGroup, shape_.cols}};
    Dims dims;
    if ((axes & ir::kPerRow) != 0) dims.push_back(shape_.rows);
    if (op_.is_keyed() && (axes & ir::kPerEntry) != 0) dims.push_back(shape_.entries);
    if ((axes & ir::kPerBag) != 0) dims.push_back(shape_.bags);
    if (has_columns) dims.push_back(shape_.cols);
    return {dtype, dims};
  }

  /// The layout applies to the tensors that have both rows and columns.
  [[nodiscard]] Buffer blank_buffer(const ir::Parameter& parameter,
                                    const runtime::OutputType& type) const {
    const auto& [dtype, dims] = type;
    Dims strides = Tensor(nullptr, dtype, dims).strides();
    const Layout layout = (parameter.axes & ir::kPerColumn) != 0 ? shape_.layout : Layout::dense;
    if (dims.size() == 2) {
      if (layout == Layout::transposed) strides = {1, dims[0]};
      if (layout == Layout::gapped) strides = {2 * dims[1] + 3, 2};
    } else if (dims.size() == 3) {
      if (layout == Layout::transposed) strides = {dims[1] * dims[2], 1, dims[1]};
      if (layout == Layout::gapped) strides = {2 * dims[1] * dims[2] + 3, 2 * dims[2], 2};
    }
    std::int64_t elements = 1;
    for (int axis = 0; axis < dims.size(); ++axis) elements += (dims[axis] - 1) * strides[axis];
    // All ones is a NaN in every dtype.
    return {Tensor(nullptr, dtype, dims, strides),
            std::vector(elements * size_of(dtype), std::byte{0xff})};
  }

  Buffer random_buffer(const ir::Parameter& parameter, const runtime::OutputType& type) {
    Buffer buffer = blank_buffer(parameter, type);
    for (std::size_t at = 0; at < buffer.bytes.size(); at += size_of(type.dtype)) {
      if (is_float(type.dtype)) {
        store_element(type.dtype, &buffer.bytes[at], random_float(parameter));
      } else {
        store_integer(type.dtype, &buffer.bytes[at],
                      op_.is_keyed() ? random_key(type.dtype) : random_integer(parameter));
      }
    }
    return buffer;
  }

  /// The last bag has half of the keys.
  Buffer random_offsets() {
    const DType dtype = dtype_ == DType::f16 ? DType::i32 : DType::i64;
    std::vector<std::int64_t> offsets = {0, shape_.rows};
    while (std::ssize(offsets) <= shape_.bags) offsets.push_back(below(shape_.rows / 2 + 1));
    std::ranges::sort(offsets);
    Buffer buffer = blank_buffer(op_.parameters[op_.parameter_with(ir::Shape::kOffsets)],
                                 {dtype, {shape_.bags + 1}});
    for (std::size_t i = 0; i < offsets.size(); ++i)
      store_integer(dtype, &buffer.bytes[i * size_of(dtype)], offsets[i]);
    return buffer;
  }

  std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(generator_() % end); }

  /// Not centred on 0, so that a mean which is left out shows.
  double random_float(const ir::Parameter& parameter) {
    if (op_.is_keyed()) {
      // Multiples of 1/64, whose sums are exact in f32 in any order. So the tolerance need not grow
      // with the number of terms. An optimizer takes the square root of some of its state.
      const std::int64_t least = parameter.precision == Precision::kWide ? 1 : -96;
      return static_cast<double>(least + below(129 - least)) / 64;
    }
    if (parameter.precision == Precision::kSingleOrDouble)
      return static_cast<double>(below(1 << 24)) * 0x1p-24;
    const bool weighs_classes = parameter.axes == ir::kPerColumn && !is_norm_;  // None may cancel.
    return std::uniform_real_distribution<float>(weighs_classes ? 0.5f : -2, 3)(generator_);
  }

  /// Of a mask, of lengths, or of targets.
  std::int64_t random_integer(const ir::Parameter& parameter) {
    if (parameter.precision == Precision::kBoolean) return below(4);
    if (!parameter.is_required()) return below(8) == 0 ? 0 : shape_.cols - below(shape_.cols);
    return with_options_ && below(8) == 0 ? kIgnoredTarget : below(shape_.cols);
  }

  /// Some are padding. Other negative keys are among them unless they would index a table.
  std::int64_t random_key(DType dtype) {
    const std::int64_t most = dtype == DType::i32 ? std::numeric_limits<std::int32_t>::max()
                                                  : std::numeric_limits<std::int64_t>::max();
    const bool index_table = op_.parameters[op_.data].use == ir::Use::kUpdate;
    const std::array<std::int64_t, 5> edges = {-1, index_table ? -1 : -most - 1, 0, kPaddingIndex,
                                               bounded_ ? shape_.entries - 1 : most};
    const std::int64_t spacing = bounded_ ? 1 : most / shape_.entries;
    if (shape_.frequent && below(2) == 0) return shape_.entries / 2 * spacing;
    return below(16) == 0 ? edges[below(edges.size())] : below(shape_.entries) * spacing;
  }

  const ir::Op& op_;
  Shape shape_;
  DType dtype_;
  bool with_options_, is_norm_, bounded_, in_bags_;
  std::int64_t groups_;
  std::minstd_rand generator_;
};

}  // namespace

const Tensor& Buffer::view() {
  return tensor = Tensor(bytes.data(), tensor.dtype(), tensor.shape(), tensor.strides());
}

Operands make_operands(const ir::Op& op, const Trial& trial, Buffers saved) {
  return Maker(op, trial).make(std::move(saved));
}

Storage add_tensors(runtime::Call& call, Buffers& buffers) {
  Storage storage;
  for (auto& [name, buffer] : buffers) {
    set_tensor(call, name, buffer.view());
    storage[name] = buffer.bytes;
  }
  return storage;
}

}  // namespace rowjit::tools::selftest
