#include "keyed_problem.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <random>
#include <utility>

#include "base/elements.hpp"

namespace rowjit::tools::selftest {
namespace {

constexpr std::int64_t kPaddingIndex = 1;

/// Some are padding. Other negative keys are among them unless they would be an error.
Buffer random_keys(DType dtype, const KeyedShape& shape, bool bounded, bool index_table,
                   std::mt19937_64& generator) {
  const std::int64_t most = dtype == DType::i32 ? std::numeric_limits<std::int32_t>::max()
                                                : std::numeric_limits<std::int64_t>::max();
  const std::array<std::int64_t, 5> edges = {-1, index_table ? -1 : -most - 1, 0, kPaddingIndex,
                                             bounded ? shape.entries - 1 : most};
  const std::int64_t spacing = bounded ? 1 : most / shape.entries;
  Buffer keys = make_buffer(dtype, {shape.rows.rows}, {});
  for (std::size_t at = 0; at < keys.bytes.size(); at += size_of(dtype)) {
    std::int64_t key = static_cast<std::int64_t>(generator() % shape.entries) * spacing;
    if (generator() % 16 == 0) key = edges[generator() % edges.size()];
    if (shape.frequent && generator() % 2 == 0) key = shape.entries / 2 * spacing;
    store_integer(dtype, &keys.bytes[at], key);
  }
  return keys;
}

// Multiples of 1/64, whose sums are exact in f32 in any order. So the tolerance need not grow with
// the number of terms.
Buffer random_rows(DType dtype, const Shape& shape, int least, std::mt19937_64& generator) {
  Buffer rows = make_buffer(dtype, {shape.rows, shape.cols}, shape);
  std::uniform_int_distribution<int> sixty_fourths(least, 128);
  for (std::size_t at = 0; at < rows.bytes.size(); at += size_of(dtype)) {
    store_element(dtype, &rows.bytes[at], sixty_fourths(generator) / 64.0);
  }
  return rows;
}

Buffer scalar(float value) {
  Buffer buffer = make_buffer(DType::f32, {}, {});
  store_element(DType::f32, buffer.bytes.data(), value);
  return buffer;
}

}  // namespace

Problem make_keyed_problem(const ir::Op& op, DType dtype, const KeyedShape& shape) {
  const bool with_extras = dtype == DType::bf16;
  runtime::Call call = runtime::usual_call(op);
  const bool bounded = op.option_named("key_bound") < 0 || shape.bounded;
  for (const ir::Option& option : op.options) {
    const std::string_view name = option.name;
    if (option.kind == ir::OptionKind::kFlag) set_integer(call, name, with_extras);
    if (option.kind != ir::OptionKind::kInteger) continue;
    if (name == "padding_idx" ? !with_extras : !bounded) continue;
    set_integer(call, name, name == "padding_idx" ? kPaddingIndex : shape.entries);
  }

  std::mt19937_64 generator(shape.rows.rows);
  const Shape table = {shape.entries, shape.rows.cols, shape.rows.layout};
  const bool updates = op.parameters[0].use == ir::Use::kUpdate;
  Buffers inputs;
  Buffers outputs;
  for (const ir::Parameter& operand : op.parameters) {
    const std::string name(operand.name);
    if (operand.holds_integers() && !(operand.use == ir::Use::kOutput)) {
      const DType key_dtype = dtype == DType::f16 ? DType::i32 : DType::i64;
      inputs[name] = random_keys(key_dtype, shape, bounded, updates, generator);
    } else if ((operand.use == ir::Use::kUpdate)) {
      // An optimizer's state is f32, and it takes the square root of some.
      outputs[name] = name == "table" ? random_rows(dtype, table, -96, generator)
                                      : random_rows(DType::f32, table, 1, generator);
    } else if (operand.is_required()) {
      inputs[name] = random_rows(dtype, shape.rows, -96, generator);
    } else if (!(operand.use == ir::Use::kOutput)) {
      const float value = name == "step" ? 7 : 0.3f;
      if (with_extras) {
        inputs[name] = scalar(value);
      } else {
        set_number(call, name, value);
      }
    }
  }

  runtime::Call inputs_only = call;
  add_tensors(inputs_only, inputs);
  for (const ir::Parameter& operand : op.parameters) {
    if (!(operand.use == ir::Use::kOutput)) continue;
    const auto [type, dims] = infer_output(inputs_only, operand.name);
    const Shape layout = dims.size() == 2 ? Shape{dims[0], dims[1], shape.rows.layout} : Shape{};
    outputs[std::string(operand.name)] = make_buffer(type, dims, layout);
  }
  // A frequent key's sum would raise a root mean square, and with it the other rows' tolerance.
  return {call, std::move(inputs), std::move(outputs), 1};
}

}  // namespace rowjit::tools::selftest
