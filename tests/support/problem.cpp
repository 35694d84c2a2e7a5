#include "tests/support/problem.hpp"

#include <algorithm>
#include <sstream>

#include "tests/support/array.hpp"
#include "tests/support/random.hpp"
#include "tests/support/reference.hpp"

namespace rowjit::test {

Problem::Problem(Op op, const Dims& shape, DType dtype, int axis)
    : op_(op), shape_(shape), axis_(axis) {
  for (int i = 0; i < shape.size(); ++i) {
    if (i < first_reduced_axis()) {
      outer_ *= shape[i];
    } else {
      (i == first_reduced_axis() || is_norm(op) ? cols_ : inner_) *= shape[i];
    }
  }
  const DType statistics = dtype == DType::f64 ? DType::f64 : DType::f32;
  for (const Arg arg : args_of(op)) {
    const bool summed = is_per_row(arg) || arg == Arg::dweight || arg == Arg::dbias;
    dtypes_[arg] = summed ? statistics : dtype;
  }
  fill_randomly(dtype);
}

void Problem::fill_randomly(DType dtype) {
  Random random(static_cast<std::uint64_t>((rows() << 32) + cols()));
  const auto fill = [&](Arg arg, double low, double high) {
    if (!has(arg)) return;
    inputs_[arg].resize(static_cast<std::size_t>(element_count(shape(arg))));
    for (double& value : inputs_[arg]) value = round_to(dtype, random.uniform(low, high));
  };
  fill(Arg::weight, -2, 2);
  fill(Arg::bias, -1, 1);
  fill(Arg::dy, -1, 1.5);

  // Each row has a centre and a spread of its own, so that another row's statistics would show.
  Values& x = inputs_[Arg::x];
  x.resize(static_cast<std::size_t>(rows() * cols()));
  for (std::int64_t row = 0; row < rows(); ++row) {
    const double centre = random.uniform(-3, 3);
    const double spread = random.uniform(0.25, 4);
    double* start = x.data() + (cols() > 0 ? row_start(row) : 0);
    for (std::int64_t col = 0; col < cols(); ++col) {
      start[col * inner_] = round_to(dtype, random.uniform(centre - spread, centre + spread));
    }
  }
  run_forward();
}

void Problem::run_forward() {
  if (!is_backward(op_)) return;
  for (const Arg arg : {Arg::mean, Arg::rstd, Arg::y}) {
    if (has(arg)) inputs_[arg].resize(static_cast<std::size_t>(element_count(shape(arg))));
  }
  for (std::int64_t row = 0; row < rows(); ++row) {
    const Values x = row_of(inputs_[Arg::x], row);
    if (is_norm(op_)) {
      const Moments moments = has(Arg::mean) ? central_moments(x) : raw_moments(x);
      if (has(Arg::mean)) inputs_[Arg::mean][row] = round_to(dtype(Arg::mean), moments.mean);
      inputs_[Arg::rstd][row] = round_to(dtype(Arg::rstd), moments.rstd(eps_));
      continue;
    }
    const Estimates y = op_ == Op::softmax_backward ? softmax_formula(x) : log_softmax_formula(x);
    for (std::int64_t col = 0; col < cols(); ++col) {
      inputs_[Arg::y][row_start(row) + (col * inner_)] = round_to(dtype(Arg::y), y[col].value);
    }
  }
}

Problem& Problem::set(Arg arg, const Values& values) {
  // The backward softmaxes have no x of their own.
  const DType type = dtype(has(arg) ? arg : Arg::y);
  Values& input = inputs_[arg];
  for (std::size_t i = 0; i < input.size(); ++i)
    input[i] = round_to(type, values[i % values.size()]);
  if (arg == Arg::x) run_forward();
  return *this;
}

Problem& Problem::set_row(Arg arg, std::int64_t row, const Values& values) {
  Values all = inputs_[arg];
  std::ranges::copy(values, all.begin() + row_start(row));
  return set(arg, all);
}

Problem& Problem::set_eps(double eps) {
  eps_ = eps;
  run_forward();
  return *this;
}

Problem& Problem::retype(Arg arg, DType dtype) {
  dtypes_[arg] = dtype;
  for (double& value : inputs_[arg]) value = round_to(dtype, value);
  if (arg == Arg::x) run_forward();
  return *this;
}

Problem& Problem::drop(Arg arg) {
  dtypes_[arg].reset();
  if (arg != Arg::x) inputs_[arg].clear();
  return *this;
}

Problem Problem::slice(std::int64_t first, std::int64_t count) const {
  Problem part = *this;
  part.shape_[0] = part.outer_ = count;
  for (const Arg arg : {Arg::x, Arg::y, Arg::dy, Arg::mean, Arg::rstd}) {
    const Values& all = inputs_[arg];
    if (all.empty()) continue;
    const std::int64_t width = is_per_row(arg) ? 1 : cols_;
    part.inputs_[arg].assign(all.begin() + (first * width),
                             all.begin() + ((first + count) * width));
  }
  return part;
}

Dims Problem::shape(Arg arg) const {
  if (has_full_shape(arg)) return shape_;
  Dims dims;
  for (int i = 0; i < shape_.size(); ++i) {
    const bool reduced = i >= first_reduced_axis();
    if (is_per_row(arg)) {
      dims.push_back(reduced ? 1 : shape_[i]);
    } else if (reduced) {
      dims.push_back(shape_[i]);
    }
  }
  return dims;
}

std::int64_t Problem::row_start(std::int64_t row) const {
  return (row / inner_ * cols_ * inner_) + (row % inner_);
}

Values Problem::row_of(const Values& all, std::int64_t row) const {
  Values values(static_cast<std::size_t>(cols_));
  const std::int64_t start = row_start(row);
  for (std::int64_t col = 0; col < cols_; ++col) values[col] = all[start + (col * inner_)];
  return values;
}

std::string Problem::describe() const {
  std::ostringstream text;
  text << name_of(op_) << ' ' << to_string(shape_) << " axis=" << axis_;
  if (is_norm(op_)) text << " eps=" << eps_;
  for (const Arg arg : args_of(op_)) {
    if (has(arg)) text << ' ' << name_of(arg) << ':' << name_of(dtype(arg));
  }
  return text.str();
}

}  // namespace rowjit::test
