#include "tests/support/keyed_problem.hpp"

#include <sstream>
#include <utility>

#include "tests/support/random.hpp"

namespace rowjit::test {

Integers random_keys(std::int64_t count, std::int64_t bound, std::uint64_t seed) {
  Random random(seed);
  Integers keys(count);
  for (std::int64_t& key : keys) key = random.below(bound);
  return keys;
}

Integers skewed_keys(std::int64_t count, std::int64_t bound, std::uint64_t seed) {
  Random random(~seed);
  Integers keys = random_keys(count, bound, seed);
  for (std::int64_t& key : keys) {
    const std::int64_t kind = random.below(16);
    if (kind < 8) key = bound / 2;
    if (kind == 8) key = -1;
  }
  return keys;
}

KeyedProblem::KeyedProblem(KeyedOp which, Integers all_keys, std::int64_t table_rows,
                           std::int64_t row_width, DType data)
    : op(which),
      keys(std::move(all_keys)),
      shape(keys.size()),
      entries(table_rows),
      width(row_width) {
  using enum Part;
  dtypes[Part::keys] = DType::i64;
  if (op == KeyedOp::unique || op == KeyedOp::dedup_sum)
    dtypes[values] = dtypes[count] = DType::i64;
  if (op == KeyedOp::unique) {
    dtypes[inverse] = dtypes[counts] = dtypes[first] = DType::i64;
    return;
  }
  Random random(this->keys.size() + (width << 32));
  const auto add = [&](Part part, DType dtype, double low) {
    floats[part].resize(element_count(shape_of(part)));
    for (double& value : floats[part]) value = random.uniform(low, 1);
    set_dtype(part, dtype);
  };
  const DType wide = data == DType::f64 ? DType::f64 : DType::f32;
  add(rows, data, -1);
  if (!is_optimizer(op)) dtypes[sums] = data;
  if (is_optimizer(op)) add(table, data, -1);
  if (op >= KeyedOp::adagrad) add(v, wide, 0.01);
  if (op == KeyedOp::adam) add(m, wide, -1);
}

Dims KeyedProblem::shape_of(Part part) const {
  using enum Part;
  if (part == step || part == lr || part == count) return {};
  if (part == values || part == counts || part == first) return {this->keys.size()};
  if (part == sums && op == KeyedOp::dedup_sum) return {this->keys.size(), width};
  if (part == sums || part == table || part == m || part == v) return {entries, width};
  Dims dims = shape;
  if (part == rows) dims.push_back(width);
  return dims;
}

double KeyedProblem::scalar(Part part) const {
  const double number = part == Part::step ? options.step : options.lr;
  const DType dtype = dtypes[part].value_or(DType::f64);
  return dtype == DType::i32 || dtype == DType::i64 ? number : round_to(dtype, number);
}

std::string KeyedProblem::describe() const {
  std::ostringstream text;
  text << name_of(op) << " of " << to_string(shape) << " keys, " << entries << " entries, width "
       << width << ',';
  for (const Part part : kParts) {
    if (const auto dtype = dtypes[part]) text << ' ' << name_of(part) << '=' << name_of(*dtype);
  }
  if (options.key_bound) text << " key_bound=" << *options.key_bound;
  if (options.padding_idx) text << " padding_idx=" << *options.padding_idx;
  text << (options.sorted ? " sorted" : "") << " step=" << options.step;
  return text.str();
}

KeyedProblem& KeyedProblem::set_dtype(Part part, DType dtype) {
  dtypes[part] = dtype;
  if (part == Part::keys && has(Part::values)) dtypes[Part::values] = dtype;
  for (double& value : floats[part]) value = round_to(dtype, value);
  return *this;
}

KeyedProblem& KeyedProblem::set(Part part, const Values& values) {
  for (std::size_t i = 0; i < floats[part].size(); ++i) floats[part][i] = values[i % values.size()];
  const std::optional<DType> dtype = dtypes[part];
  return dtype ? set_dtype(part, *dtype) : *this;
}

KeyedProblem& KeyedProblem::leave_out(Part part) {
  dtypes[part].reset();
  return *this;
}

KeyedProblem& KeyedProblem::set_bound() {
  options.key_bound = options.segments = entries;
  return *this;
}

}  // namespace rowjit::test
