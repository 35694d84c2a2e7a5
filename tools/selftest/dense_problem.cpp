#include "dense_problem.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "base/elements.hpp"

namespace rowjit::tools::selftest {
namespace {

using detail::OpSummary;

constexpr std::int64_t kIgnoredTarget = -100;
constexpr std::int64_t kChannelsPerGroup = 3;
constexpr std::int64_t kSamples = 2;

/// Makes a call and its inputs, by the names that the op has.
class Maker {
 public:
  Maker(const OpSummary& op, DType dtype, const Shape& shape, bool with_options)
      : op_(op),
        dtype_(dtype),
        shape_(shape),
        with_options_(with_options),
        generator_(shape.cols + op.name.size()) {
    choose_options();
  }

  /// Inputs come from `saved` where it has them.
  Problem make(Buffers saved) {
    Buffers inputs;
    for (const OpSummary::Operand& operand : op_.operands) {
      const std::string name(operand.name);
      if (operand.output) continue;
      if (saved.contains(name)) {
        inputs.insert(saved.extract(name));
      } else if (operand.required) {
        inputs[name] = random_input(name, required_type(operand));
      }
    }
    NamedCall required = call_;
    add_tensors(required, inputs);
    Buffers outputs;
    for (const OpSummary::Operand& operand : op_.operands) {
      const std::string name(operand.name);
      if (inputs.contains(name)) continue;
      const detail::OutputType type = infer_output(required, name);
      if (operand.output) {
        outputs[name] = make_buffer(type.dtype, type.shape, shape_);
      } else if (with_options_ || is_norm()) {
        inputs[name] = random_input(name, type);
      }
    }
    return {call_, std::move(inputs), std::move(outputs)};
  }

 private:
  [[nodiscard]] bool is_norm() const { return op_.name.find("_norm") != std::string::npos; }

  void choose_options() {
    const auto set = [](const auto& names, auto& given, const char* name, auto value) {
      if (std::ranges::count(names, name) > 0) given[name] = value;
    };
    const auto [rows, cols, layout] = shape_;
    set(op_.integers, call_.integers, "groups",
        std::max<std::int64_t>(rows / (kSamples * kChannelsPerGroup), 1));
    // With random targets, about half are then hits.
    set(op_.integers, call_.integers, "top_k", cols / 2);
    const std::int64_t few = std::min<std::int64_t>(cols, with_options_ ? 50 : 3);
    set(op_.integers, call_.integers, "k", op_.name == "top_k" ? few : cols / 2);
    if (!with_options_) return;
    set(op_.options, call_.options, "scale", 0.75);
    set(op_.options, call_.options, "weight_offset", 1);
    set(op_.options, call_.options, "label_smoothing", 0.125);
    set(op_.flags, call_.integers, "causal", 2 * rows < cols);
    for (const auto& [name, words] : op_.choices) {
      call_.choices[std::string(name)] = words[(1 + static_cast<int>(dtype_)) % words.size()];
    }
  }

  [[nodiscard]] detail::OutputType required_type(const OpSummary::Operand& operand) const {
    const auto [rows, cols, layout] = shape_;
    if (operand.integer) return {dtype_ == DType::f16 ? DType::i32 : DType::i64, {rows}};
    if (operand.name == "dloss") {
      const bool per_row = with_options_ && call_.choices.at("reduction") == "none";
      return {DType::f32, per_row ? Dims{rows} : Dims{}};
    }
    if (!call_.integers.contains("groups")) return {dtype_, {rows, cols}};
    return {dtype_, {kSamples, call_.integers.at("groups") * kChannelsPerGroup, cols}};
  }

  std::int64_t random_integer(const std::string& name) {
    const auto below = [&](std::int64_t end) {
      return static_cast<std::int64_t>(generator_() % end);
    };
    if (name == "mask") return below(4);
    if (name == "lengths") return below(8) == 0 ? 0 : shape_.cols - below(shape_.cols);
    return with_options_ && below(8) == 0 ? kIgnoredTarget : below(shape_.cols);
  }

  Buffer random_input(const std::string& name, const detail::OutputType& type) {
    Buffer buffer = make_buffer(type.dtype, type.shape, shape_);
    // Not centred on 0, so that a mean which is left out shows. Class weights must not cancel.
    std::uniform_real_distribution<float> uniform(name == "weight" && !is_norm() ? 0.5f : -2, 3);
    for (std::size_t at = 0; at < buffer.bytes.size(); at += size_of(type.dtype)) {
      if (is_integer(type.dtype) || type.dtype == DType::boolean) {
        store_integer(type.dtype, &buffer.bytes[at], random_integer(name));
      } else {
        store_element(type.dtype, &buffer.bytes[at], uniform(generator_));
      }
    }
    return buffer;
  }

  const OpSummary& op_;
  DType dtype_;
  Shape shape_;
  bool with_options_;
  std::minstd_rand generator_;
  NamedCall call_ = {std::string(op_.name), {}, {}};
};

}  // namespace

Problem make_dense_problem(const OpSummary& op, DType dtype, const Shape& shape,
                           bool with_options) {
  Buffers saved;
  for (const OpSummary& forward : detail::list_ops()) {
    if (std::string(forward.name) + "_backward" != op.name) continue;
    saved = Maker(forward, dtype, shape, with_options).make({}).operands();
  }
  return Maker(op, dtype, shape, with_options).make(std::move(saved));
}

}  // namespace rowjit::tools::selftest
