// A built-in op's table has a row for each member of its public struct, but for `axis`:
//
//   constexpr std::tuple kTable = {Field{&Args::x, kX}, Field{&Args::eps, kEps}, ...};
//
// Inputs and options come first, then outputs. A member's type gives an option's kind, and its
// default is the option's. From the table, make_op makes all that describes the op at run time.
#pragma once

#include <algorithm>
#include <rowjit/ops.hpp>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "ir/ops/list.hpp"

namespace rowjit::ir {

/// `Entry` is a Parameter or an Option. An Option for a Scalar also stands for a tensor.
template <class Args, class Member, class Entry>
struct Field {
  using Owner = Args;
  static constexpr bool kIsOption = std::is_same_v<Entry, Option>;
  static constexpr bool kIsTensor = !kIsOption || std::is_same_v<Member, Scalar>;

  constexpr Field(Member Args::* of, const Entry& given, int in_array = 0)
      : member(of), entry(given), element(in_array) {}

  /// The member of `args`, or its element if that is an array.
  [[nodiscard]] constexpr auto& in(auto& args) const {
    if constexpr (requires { (args.*member).data()[0]; }) {
      return (args.*member)[element];
    } else {
      return args.*member;
    }
  }

  Member Args::* member;
  Entry entry;
  int element;
};

/// A row with no member, for a flag that follows from a tensor's shape.
struct ImpliedFlag {
  static constexpr bool kIsOption = true, kIsTensor = false;

  Option entry;
};

namespace table {
// Tables in different files have the same name, each in its unnamed namespace. Without this one,
// GCC 14 lets the linker merge the templates' instances for them.
namespace {

template <class Row>
constexpr bool kHasMember = !std::is_same_v<Row, ImpliedFlag>;

template <const auto& kTable>
using ArgsOf = std::remove_cvref_t<decltype(std::get<0>(kTable))>::Owner;

/// Calls visit(field, its number among the tensors, its number among the options).
template <const auto& kTable, class Visit>
constexpr void for_each_field(Visit visit) {
  int tensors = 0, options = 0;
  const auto one = [&](const auto& field) {
    visit(field, tensors, options);
    tensors += field.kIsTensor ? 1 : 0;
    options += field.kIsOption ? 1 : 0;
  };
  std::apply([&](const auto&... fields) { (one(fields), ...); }, kTable);
}

/// The same for the rows that have a member.
template <const auto& kTable, class Visit>
constexpr void for_each_member(Visit visit) {
  for_each_field<kTable>([&]<class F>(const F& field, int tensor, int option) {
    if constexpr (kHasMember<F>) visit(field, tensor, option);
  });
}

template <class Member>
constexpr bool kIsInteger =
    std::is_same_v<Member, std::int64_t> || std::is_same_v<Member, std::optional<std::int64_t>>;

/// As Arguments::scalars holds it. A choice between true and false has its default first.
template <class Member>
constexpr double number_of(const Member& value, const Option& option) {
  if constexpr (std::is_same_v<Member, Scalar>) {
    return value.number();
  } else if constexpr (std::is_same_v<Member, std::optional<std::int64_t>>) {
    return value ? static_cast<double>(*value) : kNoDefault;
  } else if constexpr (std::is_same_v<Member, bool>) {
    return value != option.words.starts_with("true") ? 1 : 0;
  } else {
    return static_cast<double>(value);
  }
}

template <class Member>
constexpr Option complete(Option option, const Member& usual, int position) {
  static_assert(kIsInteger<Member> || std::is_floating_point_v<Member> || std::is_enum_v<Member> ||
                    std::is_same_v<Member, bool> || std::is_same_v<Member, Scalar>,
                "an option is an int64_t, a float, an enum, a bool or a Scalar");
  option.usual = number_of(usual, option);
  option.position = position;
  if (kIsInteger<Member>) option.kind = OptionKind::kInteger;
  if (std::is_same_v<Member, bool> || std::is_enum_v<Member>) {
    option.kind = option.words.empty() ? OptionKind::kFlag : OptionKind::kChoice;
    option.min = 0;
    option.below = option.words.empty() ? 2 : 1.0 + std::ranges::count(option.words, ' ');
    option.in_key = option.fixed = true;
  }
  return option;
}

template <const auto& kTable>
constexpr auto kParameters = [] {
  constexpr auto kCount =
      std::apply([](const auto&... fields) { return (0 + ... + fields.kIsTensor); }, kTable);
  std::array<Parameter, kCount> all = {};
  for_each_field<kTable>([&]<class F>(const F& field, int tensor, int /*option*/) {
    if constexpr (!F::kIsOption) {
      all[tensor] = field.entry;
    } else if constexpr (F::kIsTensor) {
      all[tensor] = {field.entry.name,
                     Use::kOptionalInput,
                     field.entry.per_row ? kPerRow : AxisSet(),
                     Precision::kNumber,
                     field.entry.expects,
                     field.entry.per_row ? Shape::kBroadcast : Shape::kPlain};
    }
  });
  return all;
}();

template <const auto& kTable>
constexpr auto kOptions = [] {
  constexpr auto kCount =
      std::apply([](const auto&... fields) { return (0 + ... + fields.kIsOption); }, kTable);
  static_assert(kCount <= kMaxScalars && kParameters<kTable>.size() <= kMaxOperands);
  std::array<Option, kCount> all = {};
  const ArgsOf<kTable> usual = {};
  for_each_field<kTable>([&]<class F>(const F& field, int tensor, int option) {
    if constexpr (!kHasMember<F>) {
      all[option] = complete(field.entry, false, tensor);
    } else if constexpr (F::kIsOption) {
      all[option] = complete(field.entry, field.in(usual), tensor);
    }
  });
  return all;
}();

/// Flattened, it is one move for each member.
template <const auto& kTable>
[[gnu::flatten]] void read(const ArgsOf<kTable>& args, Arguments& arguments) {
  arguments.scalars = {};
  arguments.axis = 0;
  if constexpr (requires { args.axis; }) arguments.axis = args.axis;
  for_each_member<kTable>([&]<class F>(const F& field, int tensor, int option) {
    const auto& value = field.in(args);
    if constexpr (!F::kIsOption) {
      arguments.tensors[tensor] = &value;
    } else {
      arguments.scalars[option] = number_of(value, field.entry);
      if constexpr (F::kIsTensor) arguments.tensors[tensor] = &value.tensor();
      if constexpr (kIsInteger<std::remove_cvref_t<decltype(value)>>)
        arguments.integers[option] = std::optional(value).value_or(0);
    }
  });
}

template <const auto& kTable>
ArgsOf<kTable> write(const Arguments& arguments) {
  ArgsOf<kTable> args;
  if constexpr (requires { args.axis; }) args.axis = arguments.axis;
  for_each_member<kTable>([&]<class F>(const F& field, int tensor, int option) {
    auto& value = field.in(args);
    using Member = std::remove_cvref_t<decltype(value)>;
    if constexpr (!F::kIsOption) {
      value = *arguments.tensors[tensor];
    } else if constexpr (F::kIsTensor) {
      const Tensor& given = *arguments.tensors[tensor];
      value = given.defined() ? Scalar(given) : Scalar(arguments.scalars[option]);
    } else if constexpr (kIsInteger<Member>) {
      if (!std::isnan(arguments.scalars[option])) value = arguments.integers[option];
    } else if constexpr (std::is_same_v<Member, bool>) {
      value = value != (arguments.scalars[option] != 0);
    } else {
      value = static_cast<Member>(arguments.scalars[option]);
    }
  });
  return args;
}

/// The compiler spells the member in this function's name, as in `kMember = &Args::x]`.
template <auto kMember>
constexpr bool is_named(std::string_view name) {
  std::string_view spelled = __PRETTY_FUNCTION__;
  spelled = spelled.substr(spelled.find("kMember ="));
  spelled = spelled.substr(0, spelled.find_first_of(";]"));
  return spelled.substr(spelled.rfind(':') + 1) == name;
}

/// Whether a row is named as its member is. An array's elements have names of their own.
template <const auto& kTable, std::size_t kRow>
constexpr bool name_agrees() {
  if constexpr (kHasMember<std::remove_cvref_t<decltype(std::get<kRow>(kTable))>>) {
    return is_named<std::get<kRow>(kTable).member>(std::get<kRow>(kTable).entry.name) ||
           requires(ArgsOf<kTable> args) { (args.*std::get<kRow>(kTable).member).data()[0]; };
  }
  return true;
}

template <const auto& kTable, std::size_t... kRows>
constexpr bool names_agree(std::index_sequence<kRows...> /*rows*/) {
  return (name_agrees<kTable, kRows>() && ...);
}

/// The check for overlaps looks back from each output.
constexpr bool has_outputs_last(std::span<const Parameter> parameters) {
  return std::ranges::is_partitioned(parameters,
                                     [](const Parameter& one) { return one.use != Use::kOutput; });
}

constexpr bool fit_the_key(std::span<const Option> options) {
  return std::ranges::all_of(options, [](const Option& one) {
    return one.kind != OptionKind::kChoice || one.below <= 1 << OptionStates::kBits;
  });
}

}  // namespace
}  // namespace table

/// Completes `op` from its table. `data` names the tensor that sets a call's shape and dtype.
template <const auto& kTable>
static constexpr BuiltInOp<table::ArgsOf<kTable>> make_op(Op op, std::string_view data = "x") {
  constexpr std::size_t kRows = std::tuple_size_v<std::remove_cvref_t<decltype(kTable)>>;
  static_assert(table::names_agree<kTable>(std::make_index_sequence<kRows>()));
  static_assert(table::has_outputs_last(table::kParameters<kTable>));
  static_assert(table::fit_the_key(table::kOptions<kTable>));
  op.parameters = table::kParameters<kTable>;
  op.options = table::kOptions<kTable>;
  for (op.data = 0; op.parameters[op.data].name != data;) ++op.data;
  return {op, table::read<kTable>, table::write<kTable>};
}

}  // namespace rowjit::ir
