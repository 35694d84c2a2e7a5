#include "runtime/kernels/descriptor.hpp"

#include <algorithm>
#include <map>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "base/words.hpp"
#include "runtime/call/call.hpp"
#include "runtime/call/names.hpp"
#include "runtime/kernels/backend.hpp"

namespace rowjit::runtime {
namespace {

constexpr std::array<std::string_view, 4> kLayoutNames = {"contiguous", "strided", "split",
                                                          "general"};

/// The inputs that are required, the first output, and the rows of keys or all the ranks.
bool is_given_by_default(const ir::Op& op, std::size_t index) {
  const ir::Parameter& parameter = op.parameters[index];
  return parameter.is_required() ||
         (parameter.use == ir::Use::kOutput && (op.parameters[index - 1].use != ir::Use::kOutput ||
                                                parameter.shape == ir::Shape::kRanks ||
                                                parameter.axes == (ir::kPerKey | ir::kPerColumn)));
}

DType deciding_dtype(const ir::Op& op, const ir::Signature& signature,
                     const ir::Parameter& parameter) {
  return signature[op.deciding(parameter)].value_or(DType::f32);
}

DType dtype_named(const ir::Op& op, std::string_view argument, std::string_view text) {
  if (const std::optional<DType> dtype = parse_dtype(text)) return *dtype;
  std::vector<std::string_view> names;
  for (const DTypeInfo& entry : kDTypes) names.insert(names.end(), {entry.name, entry.long_name});
  refuse(op, argument,
         formatted("expected {}, got '{}'{}", list_dtypes(), text, suggestion(text, names)));
}

jit::SizeClass parse_cols(const ir::Op& op, std::string_view text, std::int64_t least) {
  const std::size_t dots = text.find("..");
  const std::string_view last = dots == std::string_view::npos ? text : text.substr(dots + 2);
  const auto length = [](std::string_view digits) {
    // In cols=1,024 that would be a length of 24.
    if (digits.size() > 1 && digits[0] == '0') return std::int64_t{-1};
    const std::int64_t number = parse_number<std::int64_t>(digits).value_or(-1);
    return number <= kMaxSize ? number : -1;
  };
  const std::int64_t min = length(text.substr(0, dots));
  const std::int64_t max = last.empty() ? jit::kAnyLength : length(last);
  if (min < least || max < min) {
    refuse(
        op, "cols",
        formatted("expected a length from 1 to 2^52, or a range such as 129..512, got '{}'", text));
  }
  return {min, max};
}

/// Whether any back end has more than one for the op.
bool has_layouts(const ir::Op& op) {
  return std::ranges::any_of(all_backends(), [&](const Backend* backend) {
    return backend->kernels_of(op).layouts != LayoutSet{jit::Layout::contiguous};
  });
}

using Fields = std::map<std::string_view, std::optional<std::string_view>>;

Fields read_fields(const ir::Op& op, std::string_view text) {
  const std::vector<std::string_view> own_words = {"dtype", "cols", "layout"};
  Fields fields;
  for (const std::string_view word : split_words(text)) {
    const std::size_t equals = word.find('=');
    const std::string_view name = word.substr(0, equals);
    const auto value =
        equals == std::string_view::npos ? std::nullopt : std::optional(word.substr(equals + 1));
    if (!fields.emplace(name, value).second) refuse(op, name, "expected it once, got it twice");
    if (std::ranges::count(own_words, name) > 0) continue;

    const int index = op.option_named(name);
    const bool in_key = index >= 0 && op.options[index].in_key;
    const bool is_tensor = op.parameter_named(name) >= 0;
    const bool gives_number = value && parse_number<double>(*value) && index >= 0 &&
                              op.options[index].kind == ir::OptionKind::kNumber;
    // An option's name alone, or with a dtype, says that it is set, or comes in a tensor.
    if (name == "axis" || gives_number || (index >= 0 && !in_key && !is_tensor)) {
      refuse(
          op, name,
          formatted("expected no option in a descriptor, as one kernel serves all their values{}",
                    in_key ? formatted("; did you mean '{}' alone?", name) : ""));
    }
    if (!in_key && !is_tensor) refuse_name(op, name, own_words);
    if (in_key && op.options[index].kind != ir::OptionKind::kChoice && value && value != "none")
      refuse(op, name, "expected its name alone, as a kernel depends only on whether it is given");
  }
  return fields;
}

// These two give a word after a blank, or nothing where the descriptor has the default.
std::string print_parameter(const Descriptor& descriptor, int index) {
  const ir::Op& op = *descriptor.op;
  const ir::Parameter& parameter = op.parameters[index];
  const std::optional<DType> dtype = descriptor.signature[index];
  if (dtype && dtype != usual_dtype(parameter, deciding_dtype(op, descriptor.signature, parameter)))
    return formatted(" {}={}", parameter.name, name_of(*dtype));
  if (dtype.has_value() == is_given_by_default(op, index)) return {};
  return formatted(" {}{}", parameter.name, dtype ? "" : "=none");
}

std::string print_option(const Descriptor& descriptor, int index) {
  const ir::Option& option = descriptor.op->options[index];
  const int state = descriptor.signature.options[index];
  if (state == 0) return {};
  if (option.kind != ir::OptionKind::kChoice) return formatted(" {}", option.name);
  return formatted(" {}={}", option.name, option.word(state));
}

}  // namespace

bool has_columns(const ir::Op& op) {
  return std::ranges::any_of(op.parameters, [](const ir::Parameter& parameter) {
    return (parameter.axes & ir::kPerColumn) != 0;
  });
}

std::string print(const Descriptor& descriptor) {
  const auto& [op, signature, layout, cols] = descriptor;
  const DType data = signature[op->data].value_or(DType::f32);
  std::string text = op->user != nullptr ? formatted("@{}.rjir", op->name) : std::string(op->name);
  text += formatted(" dtype={}", name_of(data));
  if (has_columns(*op)) text += formatted(" cols={}", cols.min);
  if (has_columns(*op) && !cols.exact())
    text += cols.max == jit::kAnyLength ? ".." : formatted("..{}", cols.max);
  if (layout != jit::Layout::contiguous)
    text += formatted(" layout={}", kLayoutNames[static_cast<std::size_t>(layout)]);
  op->for_each_argument([&](int index) { text += print_parameter(descriptor, index); },
                        [&](int index) { text += print_option(descriptor, index); });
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
  const std::vector<std::string_view> words = split_words(text);
  const std::string_view first = words.empty() ? text.substr(0, 0) : words[0];
  // A path keeps its case.
  return parse_descriptor(find_op(first.starts_with('@') ? std::string(first) : lower_case(first)),
                          text.substr(first.end() - text.begin()), 1);
}

Descriptor parse_descriptor(const ir::Op& op, std::string_view text, std::int64_t least_cols) {
  const std::string lower = lower_case(text);
  Fields fields = read_fields(op, lower);
  const auto take = [&](std::string_view name, std::string_view usual) {
    const auto field = fields.extract(name);
    return field ? field.mapped().value_or("") : usual;
  };

  Descriptor descriptor = {.op = &op};
  const DType data = dtype_named(op, "dtype", take("dtype", has_columns(op) ? "f32" : "i64"));
  check_dtype(op, op.parameters[op.data], data, data);
  descriptor.signature[op.data] = data;
  if (has_columns(op) != fields.contains("cols")) {
    refuse(op, "cols",
           has_columns(op) ? "expected the row length, such as cols=768, got none"
                           : "expected none, as this op has no rows");
  }
  descriptor.cols = parse_cols(op, take("cols", "1"), least_cols);
  const std::string_view layout = take("layout", kLayoutNames[0]);
  const auto* const found = std::ranges::find(kLayoutNames, layout);
  if (found == kLayoutNames.end()) {
    refuse(op, "layout",
           formatted("expected contiguous, strided, split or general, got '{}'{}", layout,
                     suggestion(layout, kLayoutNames)));
  }
  if (!has_layouts(op) && found != kLayoutNames.begin())
    refuse(op, "layout", "expected none, as one kernel takes any strides");
  descriptor.layout = static_cast<jit::Layout>(found - kLayoutNames.begin());

  for (int index = 0; index < std::ssize(op.options); ++index) {
    const ir::Option& option = op.options[index];
    const auto field = fields.find(option.name);
    if (!option.in_key || field == fields.end()) continue;
    const std::string_view value = field->second.value_or("");
    descriptor.signature.options.set(index, option.kind == ir::OptionKind::kChoice
                                                ? find_word(op, option, value)
                                                : static_cast<int>(value != "none"));
  }
  for (int index = 0; index < std::ssize(op.parameters); ++index) {
    const ir::Parameter& parameter = op.parameters[index];
    const auto field = fields.find(parameter.name);
    const auto value = field == fields.end() ? std::nullopt : field->second;
    if (field == fields.end() ? !is_given_by_default(op, index)
                              : value == "none" && !parameter.is_required())
      continue;
    const DType deciding = deciding_dtype(op, descriptor.signature, parameter);
    const DType dtype =
        value ? dtype_named(op, parameter.name, *value) : usual_dtype(parameter, deciding);
    if (index == op.data && dtype != data)
      refuse(op, parameter.name, "its dtype is the one given as dtype=");
    check_dtype(op, parameter, dtype, deciding);
    descriptor.signature[index] = dtype;
  }
  return descriptor;
}

}  // namespace rowjit::runtime
