#include "dense_problem.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "base/elements.hpp"

namespace rowjit::tools::selftest {
namespace {

constexpr std::int64_t kIgnoredTarget = -100;
constexpr std::int64_t kChannelsPerGroup = 3;
constexpr std::int64_t kSamples = 2;

/// Makes a call and its inputs, by the names that the op has.
class Maker {
 public:
  Maker(const ir::Op& op, DType dtype, const Shape& shape, bool with_options)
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
    for (const ir::Parameter& operand : op_.parameters) {
      const std::string name(operand.name);
      if ((operand.use == ir::Use::kOutput)) continue;
      if (saved.contains(name)) {
        inputs.insert(saved.extract(name));
      } else if (operand.is_required()) {
        inputs[name] = random_input(name, required_type(operand));
      }
    }
    runtime::Call required = call_;
    add_tensors(required, inputs);
    Buffers outputs;
    for (const ir::Parameter& operand : op_.parameters) {
      const std::string name(operand.name);
      if (inputs.contains(name)) continue;
      const runtime::OutputType type = infer_output(required, name);
      if ((operand.use == ir::Use::kOutput)) {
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
    const auto set = [&](const char* name, double value) {
      if (op_.option_named(name) >= 0) set_number(call_, name, value);
    };
    const auto [rows, cols, layout] = shape_;
    set("groups", std::max<std::int64_t>(rows / (kSamples * kChannelsPerGroup), 1));
    // With random targets, about half are then hits.
    const std::int64_t half = cols / 2, few = std::min<std::int64_t>(cols, with_options_ ? 50 : 3);
    set("top_k", half);
    set("k", op_.name == "top_k" ? few : half);
    if (!with_options_) return;
    set("scale", 0.75);
    set("weight_offset", 1);
    set("label_smoothing", 0.125);
    set("causal", 2 * rows < cols);
    for (const ir::Option& option : op_.options) {
      if (option.kind != ir::OptionKind::kChoice) continue;
      set_word(call_, option.name,
               option.word((1 + static_cast<int>(dtype_)) % static_cast<int>(option.below)));
    }
  }

  [[nodiscard]] runtime::OutputType required_type(const ir::Parameter& operand) const {
    const auto [rows, cols, layout] = shape_;
    if (operand.holds_integers()) return {dtype_ == DType::f16 ? DType::i32 : DType::i64, {rows}};
    if (operand.name == "dloss") {
      const bool per_row = op_.axes_of(0, option_states(call_)) != 0;
      return {DType::f32, per_row ? Dims{rows} : Dims{}};
    }
    if (op_.option_named("groups") < 0) return {dtype_, {rows, cols}};
    return {dtype_,
            {kSamples, call_.integers[op_.option_named("groups")] * kChannelsPerGroup, cols}};
  }

  std::int64_t random_integer(const std::string& name) {
    const auto below = [&](std::int64_t end) {
      return static_cast<std::int64_t>(generator_() % end);
    };
    if (name == "mask") return below(4);
    if (name == "lengths") return below(8) == 0 ? 0 : shape_.cols - below(shape_.cols);
    return with_options_ && below(8) == 0 ? kIgnoredTarget : below(shape_.cols);
  }

  Buffer random_input(const std::string& name, const runtime::OutputType& type) {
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

  const ir::Op& op_;
  DType dtype_;
  Shape shape_;
  bool with_options_;
  std::minstd_rand generator_;
  runtime::Call call_ = runtime::usual_call(op_);
};

}  // namespace

Problem make_dense_problem(const ir::Op& op, DType dtype, const Shape& shape, bool with_options) {
  Buffers saved;
  for (const ir::Op* forward : ir::all_ops()) {
    if (std::string(forward->name) + "_backward" != op.name) continue;
    saved = Maker(*forward, dtype, shape, with_options).make({}).operands();
  }
  return Maker(op, dtype, shape, with_options).make(std::move(saved));
}

}  // namespace rowjit::tools::selftest
