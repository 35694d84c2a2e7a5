#include "runtime/descriptor.hpp"

#include <algorithm>
#include <map>

#include "ir/format.hpp"
#include "ir/storage.hpp"
#include "ir/words.hpp"
#include "runtime/call.hpp"

namespace rowjit::runtime {
namespace {

constexpr std::array<std::string_view, 4> kLayoutNames = {"contiguous", "strided", "split",
                                                          "general"};
constexpr std::int64_t kMaxCols = std::int64_t{1} << 52;

/// The inputs that are required, and the first output.
bool is_given_by_default(const ir::Op& op, std::size_t index) {
  const ir::Use use = op.parameters[index].use;
  return use == ir::Use::kInput ||
         (use == ir::Use::kOutput && op.parameters[index - 1].use != ir::Use::kOutput);
}

DType dtype_named(const ir::Op& op, std::string_view argument, std::string_view text) {
  if (const std::optional<DType> dtype = ir::parse_dtype(text)) return *dtype;
  refuse(op, argument, formatted("expected f32, f16, bf16 or f64, got '{}'", text));
}

jit::SizeClass parse_cols(const ir::Op& op, std::string_view text) {
  const std::size_t dots = text.find("..");
  const std::string_view last = dots == std::string_view::npos ? text : text.substr(dots + 2);
  const std::int64_t min = ir::parse_number<std::int64_t>(text.substr(0, dots)).value_or(0);
  const std::int64_t max =
      last.empty() ? jit::kAnyLength : ir::parse_number<std::int64_t>(last).value_or(0);
  if (min < 1 || min > kMaxCols || max < min) {
    refuse(
        op, "cols",
        formatted("expected a length from 1 to 2^52, or a range such as 129..512, got '{}'", text));
  }
  return {min, max};
}

}  // namespace

const ir::Op& find_op(std::string_view name) {
  std::string names;
  for (const ir::Op* op : ir::all_ops()) {
    if (op->name == name) return *op;
    names += (names.empty() ? "" : ", ") + std::string(op->name);
  }
  throw Error(ErrorCode::invalid_argument,
              formatted("op: expected one of {}, got '{}'", names, name));
}

int find_parameter(const ir::Op& op, std::string_view name) {
  std::string names;
  for (int index = 0; index < std::ssize(op.parameters); ++index) {
    if (op.parameters[index].name == name) return index;
    names += (names.empty() ? "" : ", ") + std::string(op.parameters[index].name);
  }
  refuse(op, name, "there is no such tensor; expected one of " + names);
}

std::string print(const Descriptor& descriptor) {
  const auto& [op, signature, layout, cols] = descriptor;
  const DType data = signature[op->data].value_or(DType::f32);
  std::string text = formatted("{} dtype={} cols={}", op->name, ir::name_of(data), cols.min);
  if (!cols.exact()) text += cols.max == jit::kAnyLength ? ".." : formatted("..{}", cols.max);
  if (layout != jit::Layout::contiguous)
    text += formatted(" layout={}", kLayoutNames[static_cast<std::size_t>(layout)]);
  for (std::size_t index = 0; index < op->parameters.size(); ++index) {
    const ir::Parameter& parameter = op->parameters[index];
    const std::optional<DType> dtype = signature[index];
    if (dtype && dtype != usual_dtype(parameter, data)) {
      text += formatted(" {}={}", parameter.name, ir::name_of(*dtype));
    } else if (dtype.has_value() != is_given_by_default(*op, index)) {
      text += formatted(" {}{}", parameter.name, dtype ? "" : "=none");
    }
  }
  return text;
}

void widen_to_class(Descriptor& descriptor, jit::SizeClass size_class, std::string_view target) {
  if (descriptor.cols.exact()) return;
  if (descriptor.cols.max > size_class.max) {
    refuse(*descriptor.op, "cols",
           formatted("expected a range within one size class of {}, such as {}..{}, "
                     "got one that goes beyond it",
                     target, size_class.min, size_class.max));
  }
  descriptor.cols = size_class;
}

Descriptor parse_descriptor(std::string_view text) {
  const std::string lower = ir::lower_case(text);
  const std::vector<std::string_view> words = ir::split_words(lower);
  const ir::Op& op = find_op(words.empty() ? "" : words[0]);
  std::map<std::string_view, std::optional<std::string_view>> fields;
  for (const std::string_view word : std::span(words).subspan(1)) {
    const std::size_t equals = word.find('=');
    const auto value =
        equals == std::string_view::npos ? std::nullopt : std::optional(word.substr(equals + 1));
    if (!fields.emplace(word.substr(0, equals), value).second) {
      refuse(op, word.substr(0, equals), "expected it once, got it twice");
    }
  }
  const auto take = [&](std::string_view name, std::string_view usual) {
    const auto field = fields.extract(name);
    return field ? field.mapped().value_or("") : usual;
  };

  Descriptor descriptor = {.op = &op};
  const DType data = dtype_named(op, "dtype", take("dtype", "f32"));
  if (!fields.contains("cols"))
    refuse(op, "cols", "expected the row length, such as cols=768, got none");
  descriptor.cols = parse_cols(op, take("cols", ""));
  const std::string_view layout = take("layout", kLayoutNames[0]);
  const auto* const found = std::ranges::find(kLayoutNames, layout);
  if (found == kLayoutNames.end()) {
    refuse(op, "layout",
           formatted("expected contiguous, strided, split or general, got '{}'", layout));
  }
  descriptor.layout = static_cast<jit::Layout>(found - kLayoutNames.begin());

  for (std::size_t index = 0; index < op.parameters.size(); ++index) {
    if (is_given_by_default(op, index))
      descriptor.signature[index] = usual_dtype(op.parameters[index], data);
  }
  for (const auto& [name, value] : fields) {
    if (name == "axis" || std::ranges::count(op.options, name, &ir::Option::name) > 0) {
      refuse(op, name, "expected no option in a descriptor, as one kernel serves all their values");
    }
    const int index = find_parameter(op, name);
    const ir::Parameter& parameter = op.parameters[index];
    if (value == "none" && parameter.use != ir::Use::kInput) {
      descriptor.signature[index].reset();
      continue;
    }
    const DType dtype = value ? dtype_named(op, name, *value) : usual_dtype(parameter, data);
    if (index == op.data && dtype != data) refuse(op, name, "its dtype is the one given as dtype=");
    check_dtype(op, parameter, dtype, data);
    descriptor.signature[index] = dtype;
  }
  return descriptor;
}

}  // namespace rowjit::runtime
