#include "tests/support/cases/problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "tests/support/cases/data.hpp"
#include "tests/support/cases/memory/array.hpp"

namespace rowjit::cases {
namespace {

std::int64_t product(const Dims& shape, int first, int end) {
  return element_count(std::span(shape.begin() + first, shape.begin() + end));
}

template <class Elements>
void repeat_to(Elements& elements, std::size_t size) {
  const std::size_t period = elements.size();
  elements.resize(size);
  for (std::size_t i = period; period > 0 && i < size; ++i) elements[i] = elements[i - period];
}

}  // namespace

Problem::Problem(std::string_view name, const Dims& shape, DType dtype, const Options& given)
    : Problem(Case{std::string(name), shape, dtype, given, Data::varied}) {}

Problem::Problem(const Case& form)
    : operands(operands_of(form)),
      cases_(&cases_of(form.op)),
      table_(&table_of(form.op)),
      kind_(form.data),
      entries_(form.entries) {
  set_options(form.options);
  const int rank = form.shape.size();
  if (is_keyed()) {
    outer_ = element_count(shape(keys_name()));
    if (shape(keys_name()).size() < rank) cols_ = form.shape[rank - 1];
  } else if (table_->reduces == ir::Reduces::kByGroup) {
    outer_ = form.shape[0] * options["groups"].integer;
    cols_ = form.shape[1] / options["groups"].integer * product(form.shape, 2, rank);
  } else {
    axis_ = static_cast<int>((options.get("axis", -1).integer + rank) % rank);
    const int end = table_->reduces == ir::Reduces::kTrailingAxes ? rank : axis_ + 1;
    outer_ = product(form.shape, 0, axis_);
    cols_ = product(form.shape, axis_, end);
    inner_ = product(form.shape, end, rank);
  }
  if (!cases_->source.empty()) source_.emplace(data()).name = cases_->source;

  Random random((form.seed << 48) + static_cast<std::uint64_t>((rows() << 24) + cols_));
  for (Operand& operand : operands) {
    if (!operand.is_output && !operand.is_option) fill(*this, operand, form.seed, random);
  }
  if (source_) fill(*this, *source_, form.seed, random);
  if (cases_->adjust != nullptr) cases_->adjust(*this, random);
  if (cases_->derive != nullptr) cases_->derive(*this);
}

Problem& Problem::set(std::string_view name, const Values& values) {
  Operand& operand = at(name);
  if (operand.is_option) return set_option(name, values.at(0));
  for (std::size_t i = 0; i < operand.values.size(); ++i)
    operand.values[i] = values[i % values.size()];
  round_all(operand.dtype, operand.values);
  for (std::size_t i = 0; i < operand.integers.size(); ++i)
    operand.integers[i] = to_integer(values[i % values.size()]);
  if (cases_->derive != nullptr && &operand == &source()) cases_->derive(*this);
  return *this;
}

Problem& Problem::set_row(std::string_view name, std::int64_t row, const Values& values) {
  Values all = at(name).values;
  std::ranges::copy(values, all.begin() + place(row, 0));
  return set(name, all);
}

Problem& Problem::set_option(std::string_view name, const OptionValue& value) {
  options[name] = value;
  // A source that is no operand does not depend on the options.
  if (cases_->derive != nullptr && !source_) cases_->derive(*this);
  return *this;
}

Problem& Problem::set_options(const Options& given) {
  options = given;
  options.merge(Options(cases_->options));
  return *this;
}

Problem& Problem::retype(std::string_view name, DType dtype) {
  if (!has(name) && has_option(*table_, name)) {
    const auto found = std::ranges::find(table_->parameters, name, &ir::Parameter::name);
    if (found != table_->parameters.end())
      operands.push_back({.name = found->name, .span = Span::call, .is_option = true});
  }
  Operand& operand = at(name);
  const bool changes_kind = is_float(dtype) != is_float(operand.dtype);
  operand.dtype = dtype;
  if (changes_kind) {
    Values values(operand.integers.begin(), operand.integers.end());
    operand.integers.resize(operand.values.size());
    std::ranges::transform(operand.values, operand.integers.begin(), to_integer);
    operand.values = std::move(values);
  }
  for (const ir::Parameter& other : table_->parameters) {
    const bool follows = (other.precision == ir::Precision::kLikeKeys && name == keys_name()) ||
                         (other.precision == ir::Precision::kData && &operand == &data());
    if (follows && has(other.name)) at(other.name).dtype = returned_key_dtype(dtype);
  }
  return operand.values.empty() ? *this : set(name, operand.values);
}

Problem& Problem::reshape(std::string_view name, const Dims& shape) {
  Operand& operand = at(name);
  operand.shape = shape;
  if (operand.is_output || operand.is_option) return *this;
  const auto size = static_cast<std::size_t>(element_count(shape));
  is_float(operand.dtype) ? repeat_to(operand.values, size) : repeat_to(operand.integers, size);
  return *this;
}

Problem& Problem::reshape_keys(const Dims& shape) {
  for (Operand& operand : operands) {
    if (operand.span <= Span::row) operand.shape = shape;
    if (operand.span == Span::element) operand.shape.push_back(cols_);
  }
  return *this;
}

Problem& Problem::drop(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names)
    std::erase_if(operands, [&](const Operand& operand) { return operand.name == name; });
  return *this;
}

Problem& Problem::drop_outputs_but(std::string_view name) {
  std::erase_if(operands, [&](const Operand& own) { return own.is_output && own.name != name; });
  return *this;
}

Problem& Problem::spoil() {
  if (cases_->kept == nullptr) return *this;
  // A vector max may drop a NaN, so NaNs alone would not do.
  constexpr std::array kJunk = {kNan, kInfinity, 32768.0, -kInfinity, kNan};
  const std::vector<char> kept = cases_->kept(*this);
  for (Operand& operand : operands) {
    if (operand.values.empty()) continue;
    if (operand.span == Span::element && operand.shape == shape()) {
      for (std::size_t i = 0; i < kept.size(); ++i) {
        if (kept[i] == 0) operand.values[i] = kJunk[i % kJunk.size()];
      }
    } else if (operand.span == Span::row && cols_ > 0) {
      for (std::int64_t row = 0; row < rows(); ++row) {
        if (kept[place(row, 0)] == 0) operand.values[row] = kNan;
      }
    }
  }
  return *this;
}

Problem Problem::slice(std::int64_t first, std::int64_t count) const {
  Problem part = *this;
  const std::int64_t whole = shape()[0];
  part.outer_ = outer_ / whole * count;
  const auto cut = [&](auto& elements) {
    const std::int64_t width = std::ssize(elements) / whole;
    elements.erase(elements.begin(), elements.begin() + (first * width));
    elements.resize(static_cast<std::size_t>(count * width));
  };
  const auto cut_operand = [&](Operand& operand) {
    if (operand.span > Span::row || operand.shape.size() == 0 || operand.shape[0] != whole) return;
    operand.shape[0] = count;
    cut(operand.values);
    cut(operand.integers);
  };
  std::ranges::for_each(part.operands, cut_operand);
  if (part.source_) cut_operand(*part.source_);
  return part;
}

const Operand* Problem::find(std::string_view name) const {
  if (source_ && source_->name == name) return &*source_;
  const auto found = std::ranges::find(operands, name, &Operand::name);
  return found == operands.end() ? nullptr : &*found;
}

bool Problem::has(std::string_view name) const {
  return std::ranges::find(operands, name, &Operand::name) != operands.end();
}

const Operand& Problem::at(std::string_view name) const {
  if (const Operand* operand = find(name)) return *operand;
  throw std::logic_error(fmt::format("this {} has no operand {}", op(), name));
}

Operand& Problem::at(std::string_view name) {
  return const_cast<Operand&>(std::as_const(*this).at(name));
}

const Values& Problem::input(std::string_view name) const {
  static const Values kNone;
  const Operand* operand = find(name);
  return operand == nullptr ? kNone : operand->values;
}

const Integers& Problem::integers(std::string_view name) const {
  static const Integers kNone;
  const Operand* operand = find(name);
  return operand == nullptr ? kNone : operand->integers;
}

double Problem::number(std::string_view name) const {
  const auto option = std::ranges::find(table_->options, name, &ir::Option::name);
  const double value = options.contains(name) || option == table_->options.end()
                           ? options[name].number
                           : option->usual;
  return has(name) ? round_to(dtype(name), value) : value;
}

Values Problem::row_of(const Values& all, std::int64_t row) const {
  if (all.empty()) return {};
  Values values(static_cast<std::size_t>(cols_));
  const double* start = all.data() + place(row, 0);
  for (std::int64_t col = 0; col < cols_; ++col) values[col] = start[col * inner_];
  return values;
}

std::string_view Problem::keys_name() const {
  return std::ranges::find(table_->parameters, ir::Precision::kKey, &ir::Parameter::precision)
      ->name;
}

std::string Problem::describe() const {
  std::string text = fmt::format("{}{}\n", op(), name_of(options));
  for (const Operand& operand : operands)
    text += fmt::format("{}:{}{} ", operand.name, name_of(operand.dtype), to_string(operand.shape));
  return text;
}

std::int64_t bytes_moved(const Problem& problem) {
  Integers keys = problem.is_keyed() ? problem.keys() : Integers();
  std::ranges::sort(keys);
  const std::int64_t distinct = std::ranges::unique(keys).begin() - keys.begin();
  std::int64_t bytes = 0;
  for (const Operand& operand : problem.operands) {
    Dims shape = operand.shape;
    if (operand.span == Span::key || (operand.span == Span::entry && operand.is_updated))
      shape[0] = distinct;
    bytes += element_count(shape) * size_of(operand.dtype) * (operand.is_updated ? 2 : 1);
  }
  return bytes;
}

}  // namespace rowjit::cases
