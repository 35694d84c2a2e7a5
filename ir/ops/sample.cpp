// The next token, drawn from logits. Each filter is a floor that a logit must reach, so ties are
// kept together, and no rounding of a probability can change their order.
#include <limits>

#include "ir/ops/table.hpp"

namespace rowjit::ir {
namespace {

// Up to here its reciprocal is normal, and a difference of logits that overflows has no weight.
constexpr double kHottest = 1e30;

/// A tensor's values are checked here, and a number before the call.
template <class Holds>
Value checked(Formula& op, std::string_view name, Holds holds) {
  const Value value = op.option(name);
  if (op.has(name)) op.check(name, holds(value), value);
  return value;
}

template <class Float>
void draw(Formula& op) {
  using Limits = std::numeric_limits<Float>;
  const auto is_count = [](Value v) {
    return (v >= 0) & (v < kInfinity) & (v == apply(Opcode::kFloor, {v}));
  };
  const auto is_share = [](Value v) { return (v >= 0) & (v <= 1); };
  const Value uniform = checked(op, "uniform", [](Value v) { return (v >= 0) & (v < 1); });
  const Value temperature =
      checked(op, "temperature", [](Value v) { return (v >= 0) & (v <= kHottest); });
  const Value top_k = checked(op, "top_k", is_count);
  const Value top_p = checked(op, "top_p", is_share), min_p = checked(op, "min_p", is_share);
  const Value x = op.input("logits"), top = max(x);
  op.check("logits", abs(top) < kInfinity, top);
  const Value total = op.has("logprob") ? sum(exp(x - top)) : 0;

  // Kept finite, or it would make a NaN of 0 * inf.
  const Value scale = 1 / maximum(temperature, Limits::min());
  const Value weight = exp((x - top) * scale);
  const auto from = [&](Value floor) { return select(x >= floor, weight, 0); };
  const Value greedy = temperature == 0;

  const Value k = select(greedy, 1, select(top_k == 0, kInfinity, top_k));
  Value floor = maximum(kth_largest(x, k), Limits::lowest());
  floor = maximum(floor, mass_threshold(x, from(floor), select(greedy, 1, top_p)));
  floor = select(greedy, floor, maximum(floor, top + temperature * log(min_p)));
  const Value token = first_beyond(from(floor), select(greedy, 0, uniform));
  op.output("token", token);
  if (op.has("logprob")) op.output("logprob", (op.pick("logits", token) - top) - log(total));
}

void sample(Formula& op) { op.dtype("logits") == DType::f64 ? draw<double>(op) : draw<float>(op); }

constexpr Option share(std::string_view name) {
  return {.name = name, .min = 0, .below = 1 + 0x1p-52, .per_row = true, .expects = "0 to 1"};
}

constexpr std::tuple kSampleTable = {
    Field{&SampleArgs::logits,
          Parameter{"logits", Use::kInput, kPerElement, Precision::kAny, "a finite maximum"}},
    Field{&SampleArgs::uniform, Parameter{"uniform", Use::kInput, kPerRow,
                                          Precision::kSingleOrDouble, "at least 0 and below 1"}},
    Field{&SampleArgs::temperature, Option{.name = "temperature",
                                           .min = 0,
                                           .below = kHottest + 0x1p47,
                                           .per_row = true,
                                           .expects = "0 to 1e30"}},
    Field{&SampleArgs::top_k, Option{.name = "top_k",
                                     .min = 0,
                                     .per_row = true,
                                     .whole = true,
                                     .expects = "a whole number of at least 0"}},
    Field{&SampleArgs::top_p, share("top_p")},
    Field{&SampleArgs::min_p, share("min_p")},
    Field{&SampleArgs::token, Parameter{"token", Use::kOutput, kPerRow, Precision::kIndex}},
    Field{&SampleArgs::logprob, Parameter{"logprob", Use::kOutput, kPerRow, Precision::kWide}},
};

}  // namespace

// At a low temperature most weights would be subnormal, and slow.
constinit const BuiltInOp<SampleArgs> kSample = make_op<kSampleTable>(
    {.name = "sample", .reduces = Reduces::kInOrder, .formula = sample, .flush_subnormals = true},
    "logits");

}  // namespace rowjit::ir
