// The eight ops behind one signature, so that one test body serves them all.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <rowjit/rowjit.hpp>
#include <span>
#include <vector>

namespace rowjit::test {

enum class Op : std::uint8_t {
  layer_norm,
  layer_norm_backward,
  rms_norm,
  rms_norm_backward,
  softmax,
  softmax_backward,
  log_softmax,
  log_softmax_backward,
};

inline constexpr std::array kOps = {
    Op::layer_norm, Op::layer_norm_backward, Op::rms_norm,    Op::rms_norm_backward,
    Op::softmax,    Op::softmax_backward,    Op::log_softmax, Op::log_softmax_backward};

inline constexpr std::array kNorms = {Op::layer_norm, Op::layer_norm_backward, Op::rms_norm,
                                      Op::rms_norm_backward};

/// A turn for `in_sample`. A period of 2 then takes one op of each family, in both directions.
/// Not for a period of 3.
constexpr std::int64_t turn_of(Op op) {
  return static_cast<std::int64_t>(op) + (static_cast<std::int64_t>(op) / 2);
}

/// The tensor arguments of all ops.
enum class Arg : std::uint8_t { x, weight, bias, y, mean, rstd, dy, dx, dweight, dbias };

template <class Item>
class ByArg {
 public:
  Item& operator[](Arg arg) { return items_[static_cast<std::size_t>(arg)]; }
  const Item& operator[](Arg arg) const { return items_[static_cast<std::size_t>(arg)]; }

 private:
  std::array<Item, static_cast<std::size_t>(Arg::dbias) + 1> items_ = {};
};

const char* name_of(Op op);
const char* name_of(Arg arg);

/// The first input and the first output have the full shape, and may be one tensor.
std::span<const Arg> inputs_of(Op op);
std::span<const Arg> outputs_of(Op op);
/// The inputs, then the outputs.
std::vector<Arg> args_of(Op op);

bool is_norm(Op op);
bool is_backward(Op op);
/// mean and rstd: one element for each row.
bool is_per_row(Arg arg);
/// weight, bias and their gradients: one element for each column.
bool is_per_column(Arg arg);
bool has_full_shape(Arg arg);

struct Call {
  Op op = Op::layer_norm;
  ByArg<Tensor> tensors = {};
  double eps = 1e-5;
  int axis = -1;
};

void run(const Call& call, const Exec& exec);
std::size_t workspace_bytes_of(const Call& call, const Exec& exec);

/// rowjit::Prepared, for any op.
class PreparedOp {
 public:
  PreparedOp(const Call& call, const Exec& exec);
  void operator()(const Exec& exec = {}) const;
  void operator()(const Call& call, const Exec& exec = {}) const;

 private:
  std::function<void(const Call*, const Exec&)> run_;
};

}  // namespace rowjit::test
