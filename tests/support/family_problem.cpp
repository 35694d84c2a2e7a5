#include "tests/support/family_problem.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "tests/support/array.hpp"
#include "tests/support/random.hpp"
#include "tests/support/reference.hpp"

namespace rowjit::test {
namespace {

const Values kNone;

struct Signature {
  std::string_view op;
  /// Words. The first input is the data.
  std::string_view inputs;
  std::string_view outputs;
};

constexpr Signature kSignatures[] = {
    {"rms_norm", "x weight", "y rstd"},
    {"rms_norm_backward", "x dy rstd weight", "dx dweight"},
    {"add_layer_norm", "x residual weight bias", "y sum mean rstd"},
    {"add_layer_norm_backward", "sum dy dsum mean rstd weight", "dx dweight dbias"},
    {"add_rms_norm", "x residual weight", "y sum rstd"},
    {"add_rms_norm_backward", "sum dy dsum rstd weight", "dx dweight"},
    {"group_norm", "x weight bias", "y mean rstd"},
    {"group_norm_backward", "x dy mean rstd weight", "dx dweight dbias"},
    {"l2_normalize", "x", "y"},
    {"l2_normalize_backward", "x dy", "dx"},
    {"softmax", "x bias mask lengths", "y"},
    {"softmax_backward", "y dy mask lengths", "dx"},
    {"log_softmax", "x bias mask lengths", "y"},
    {"log_softmax_backward", "y dy mask lengths", "dx"},
    {"cross_entropy", "logits target weight grad_scale",
     "grad loss loss_sum weight_sum count top1_hits topk_hits"},
    {"cross_entropy_backward", "logits dloss target weight", "dlogits"},
    {"in_top_k", "x target", "hits"},
};

std::string_view take_word(std::string_view& words) {
  const std::string_view word = words.substr(0, words.find(' '));
  words.remove_prefix(std::min(word.size() + 1, words.size()));
  return word;
}

bool is_among(std::string_view name, std::string_view words) {
  while (!words.empty()) {
    if (take_word(words) == name) return true;
  }
  return false;
}

double stored_as(DType dtype, double value) {
  return dtype <= DType::f64 ? round_to(dtype, value) : value;
}

/// In [0, last], and within one of either end or of a multiple of a power of two.
double edge_up_to(std::int64_t last, Random& random) {
  const std::int64_t unit = std::int64_t{1}
                            << random.below(std::bit_width(static_cast<std::uint64_t>(last)) + 1);
  const std::int64_t multiple = random.below(6) == 0 ? last : unit * random.below(last / unit + 2);
  return static_cast<double>(std::clamp<std::int64_t>(multiple + random.below(3) - 1, 0, last));
}

/// As NumPy does.
Values broadcast_to(const FamilyOperand& operand, const Dims& shape) {
  Values values = operand.values;
  std::int64_t block = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const int own = axis - (shape.size() - operand.shape.size());
    if (own < 0 || operand.shape[own] != shape[axis]) {
      Values repeated;
      for (auto start = values.begin(); start != values.end(); start += block) {
        for (std::int64_t i = 0; i < shape[axis]; ++i)
          repeated.insert(repeated.end(), start, start + block);
      }
      values = std::move(repeated);
    }
    block *= shape[axis];
  }
  return values;
}

Dims axes_of(const Dims& shape, int first, int end, int without = -1) {
  Dims dims;
  for (int axis = first; axis < end; ++axis) {
    if (axis != without) dims.push_back(shape[axis]);
  }
  return dims;
}

}  // namespace

FamilyProblem::FamilyProblem(std::string_view name, const Dims& shape, DType dtype,
                             const FamilyOptions& given, std::uint64_t seed)
    : op(name), options(given), axis_(given.axis < 0 ? given.axis + shape.size() : given.axis) {
  const int rank = shape.size();
  if (is("group")) {
    outer_ = shape[0] * options.groups.value();
    cols_ = shape[1] / *options.groups * element_count(axes_of(shape, 2, rank));
  } else {
    const int end = is("_norm") && !is("l2") ? rank : axis_ + 1;
    outer_ = element_count(axes_of(shape, 0, axis_));
    cols_ = element_count(axes_of(shape, axis_, end));
    inner_ = element_count(axes_of(shape, end, rank));
  }
  const Signature* signature = std::ranges::find(kSignatures, op, &Signature::op);
  if (signature == std::end(kSignatures)) throw std::logic_error("no such op");
  for (std::string_view words = signature->inputs; !words.empty();)
    add(take_word(words), false, shape, dtype);
  for (std::string_view words = signature->outputs; !words.empty();)
    add(take_word(words), true, shape, dtype);
  data_name_ = operands.front().name;
  if (!options.k) drop({"topk_hits"});
  fill_randomly(seed);
  if (options.grad_scale == 1) drop({"grad_scale"});
  if (has("grad_scale")) set("grad_scale", {options.grad_scale});
}

void FamilyProblem::add(std::string_view name, bool is_output, const Dims& shape, DType dtype) {
  FamilyOperand operand = {.name = name, .is_output = is_output, .dtype = dtype, .shape = shape};
  if (is_among(name, "mean rstd dweight dbias loss dloss loss_sum weight_sum grad_scale") &&
      dtype != DType::f64) {
    operand.dtype = DType::f32;
  }
  if (is_among(name, "target count top1_hits topk_hits")) operand.dtype = DType::i64;
  if (name == "lengths") operand.dtype = DType::i32;
  if (is_among(name, "mask hits")) operand.dtype = DType::boolean;

  const int rank = shape.size();
  if (is_among(name, "mean rstd")) {
    operand.span = Span::row;
    operand.shape = is("group") ? Dims{shape[0], *options.groups} : axes_of(shape, 0, axis_);
  } else if (is_among(name, "lengths target hits") ||
             (is_among(name, "loss dloss") && options.reduction == Reduction::none)) {
    operand.span = Span::row;
    operand.shape = axes_of(shape, 0, rank, axis_);
  } else if (is_among(name, "weight bias dweight dbias") && !is("softmax")) {
    operand.span = Span::weight;
    operand.shape =
        is("group") ? Dims{shape[1]} : axes_of(shape, axis_, is("entropy") ? axis_ + 1 : rank);
  } else if (is_among(name, "loss dloss loss_sum weight_sum count top1_hits topk_hits") ||
             name == "grad_scale") {
    operand.span = Span::call;
    operand.shape = {};
  }
  if (!is_output) operand.values.resize(static_cast<std::size_t>(element_count(operand.shape)));
  operands.push_back(std::move(operand));
}

void FamilyProblem::fill_randomly(std::uint64_t seed) {
  Random random((seed << 48) + static_cast<std::uint64_t>((rows() << 24) + cols_));
  const auto fill = [&](std::string_view name, auto draw) {
    if (!has(name)) return;
    FamilyOperand& operand = edit(name);
    for (double& value : operand.values) value = stored_as(operand.dtype, draw());
  };
  const double lowest_weight = is("entropy") ? 0.125 : -2;
  fill("weight", [&] { return random.uniform(lowest_weight, 2); });
  for (const char* name : {"residual", "bias", "dy", "dsum", "dloss"})
    fill(name, [&] { return random.uniform(-1, 1.5); });
  // Any byte but 0 is true.
  fill("mask", [&] { return std::array{0., 0., 1., 1., 1., 2., -128., -1.}[random.below(8)]; });
  fill("lengths", [&] { return edge_up_to(cols_, random); });
  fill("target", [&] {
    const bool ignored = cols_ == 0 || (rows() > 3 && random.below(5) == 0);
    return ignored ? static_cast<double>(options.ignore_index) : edge_up_to(cols_ - 1, random);
  });

  FamilyOperand& x = edit(data_name_);
  const Values& targets = input("target");
  Values values(static_cast<std::size_t>(cols_));
  for (std::int64_t row = 0; row < rows(); ++row) {
    // Each row has a centre and a spread of its own, so that another row's statistics would show.
    const double centre = random.uniform(-3, 3);
    const double spread = random.uniform(0.25, 4);
    for (double& value : values) value = random.uniform(centre - spread, centre + spread);
    if (x.name == "y") {
      const Estimates y = is("log") ? log_softmax_formula(values) : softmax_formula(values);
      std::ranges::transform(y, values.begin(), &Estimate::value);
    }
    if (!targets.empty() && targets[row] >= 0 && targets[row] < static_cast<double>(cols_)) {
      // A target ties with one of the few largest scores, so that hits and misses are both close.
      Values top = values;
      const auto nth = top.begin() + random.below(std::min(options.k.value_or(1) + 1, cols_));
      std::nth_element(top.begin(), nth, top.end(), std::greater());
      values[static_cast<std::size_t>(targets[row])] = *nth;
    }
    for (std::int64_t col = 0; col < cols_; ++col)
      x.values[place(row, col)] = round_to(x.dtype, values[col]);
  }
  update_statistics();
}

void FamilyProblem::update_statistics() {
  if (!is("norm_backward")) return;
  FamilyOperand* const mean = has("mean") ? &edit("mean") : nullptr;
  FamilyOperand& rstd = edit("rstd");
  const Values& all = data().values;
  for (std::int64_t row = 0; row < rows(); ++row) {
    const Values x = row_of(all, row);
    const Moments moments = mean != nullptr ? central_moments(x) : raw_moments(x);
    if (mean != nullptr) mean->values[row] = round_to(mean->dtype, moments.mean);
    rstd.values[row] = round_to(rstd.dtype, moments.rstd(options.eps));
  }
}

FamilyProblem& FamilyProblem::set(std::string_view name, const Values& values) {
  FamilyOperand& operand = edit(name);
  for (std::size_t i = 0; i < operand.values.size(); ++i)
    operand.values[i] = stored_as(operand.dtype, values[i % values.size()]);
  if (name == data_name_) update_statistics();
  return *this;
}

FamilyProblem& FamilyProblem::retype(std::string_view name, DType dtype) {
  edit(name).dtype = dtype;
  return set(name, input(name));
}

FamilyProblem& FamilyProblem::reshape(std::string_view name, const Dims& shape) {
  FamilyOperand& operand = edit(name);
  operand.shape = shape;
  if (operand.is_output) return *this;
  const Values old = operand.values;
  operand.values.resize(static_cast<std::size_t>(element_count(shape)));
  return old.empty() ? *this : set(name, old);
}

FamilyProblem& FamilyProblem::drop(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names)
    std::erase_if(operands, [&](const FamilyOperand& operand) { return operand.name == name; });
  return *this;
}

FamilyProblem& FamilyProblem::spoil() {
  // A vector max may drop a NaN, so NaNs alone would not do.
  constexpr std::array kJunk = {kNan, kInfinity, 32768.0, -kInfinity, kNan};
  const std::vector<char> keep = kept();
  for (FamilyOperand& operand : operands) {
    if (operand.dtype > DType::f64 || operand.is_output) continue;
    if (operand.span == Span::element && operand.shape == data().shape) {
      for (std::size_t i = 0; i < keep.size(); ++i) {
        if (keep[i] == 0) operand.values[i] = kJunk[i % kJunk.size()];
      }
    } else if (operand.span == Span::row && cols_ > 0) {
      for (std::int64_t row = 0; row < rows(); ++row) {
        if (keep[place(row, 0)] == 0) operand.values[row] = kNan;
      }
    }
  }
  return *this;
}

FamilyProblem FamilyProblem::slice(std::int64_t first, std::int64_t count) const {
  FamilyProblem part = *this;
  const std::int64_t whole = data().shape[0];
  part.outer_ = outer_ / whole * count;
  for (FamilyOperand& operand : part.operands) {
    if (operand.span > Span::row || operand.shape.size() == 0 || operand.shape[0] != whole)
      continue;
    operand.shape[0] = count;
    const std::int64_t width = std::ssize(operand.values) / whole;
    const auto start = operand.values.begin() + (first * width);
    operand.values = Values(start, start + (count * width));
  }
  return part;
}

bool FamilyProblem::has(std::string_view name) const {
  return std::ranges::find(operands, name, &FamilyOperand::name) != operands.end();
}

const FamilyOperand& FamilyProblem::at(std::string_view name) const {
  const auto found = std::ranges::find(operands, name, &FamilyOperand::name);
  if (found == operands.end()) throw std::logic_error("no operand " + std::string(name));
  return *found;
}

const Values& FamilyProblem::input(std::string_view name) const {
  return has(name) ? at(name).values : kNone;
}

Values FamilyProblem::row_of(const Values& all, std::int64_t row) const {
  if (all.empty()) return {};
  Values values(static_cast<std::size_t>(cols_));
  const double* start = all.data() + place(row, 0);
  for (std::int64_t col = 0; col < cols_; ++col) values[col] = start[col * inner_];
  return values;
}

Values FamilyProblem::broadcast(std::string_view name) const {
  return has(name) ? broadcast_to(at(name), data().shape) : Values();
}

std::vector<char> FamilyProblem::kept() const {
  const Dims& shape = data().shape;
  const int rank = shape.size();
  std::vector<char> keep(static_cast<std::size_t>(element_count(shape)));
  if (keep.empty()) return keep;
  Values lengths(static_cast<std::size_t>(rows()), static_cast<double>(cols_));
  if (has("lengths")) {
    Dims per_row = shape;
    per_row[axis_] = 1;
    const FamilyOperand& given = at("lengths");
    lengths =
        broadcast_to(given, given.shape.size() == rank ? per_row : axes_of(shape, 0, rank, axis_));
  }
  const Values mask = broadcast("mask");
  const Values& targets = input("target");
  for (std::int64_t row = 0; row < rows(); ++row) {
    if (!targets.empty() && targets[row] == static_cast<double>(options.ignore_index)) continue;
    auto last = static_cast<std::int64_t>(lengths[row]) - 1;
    if (options.causal) {
      const std::int64_t queries = shape[rank - 2];
      const std::int64_t query = place(row, 0) / shape[rank - 1] % queries;
      last = query + (last + 1) - queries;
    }
    for (std::int64_t col = 0; col <= last; ++col)
      keep[place(row, col)] = static_cast<char>(mask.empty() || mask[place(row, col)] != 0);
  }
  return keep;
}

std::string FamilyProblem::describe() const {
  std::array<char, 256> text = {};
  std::snprintf(text.data(), text.size(),
                " axis=%d eps=%g weight_offset=%g round=%d groups=%d scale=%g causal=%d "
                "smoothing=%g reduction=%d k=%d\n",
                options.axis, options.eps, options.weight_offset, options.round_before_weight,
                static_cast<int>(options.groups.value_or(0)), options.scale, options.causal,
                options.label_smoothing, static_cast<int>(options.reduction),
                static_cast<int>(options.k.value_or(-1)));
  std::string result = std::string(op) + text.data();
  for (const FamilyOperand& operand : operands) {
    result.append(operand.name).append(":");
    result.append(operand.dtype == DType::boolean ? "bool" : name_of(operand.dtype));
    result.append(to_string(operand.shape)).append(" ");
  }
  return result;
}

}  // namespace rowjit::test
