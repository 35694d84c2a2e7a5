#pragma once

#include <array>
#include <cstdint>
#include <rowjit/tensor.hpp>
#include <string>

namespace workload {

enum class Op {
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
    Op::softmax,    Op::softmax_backward,    Op::log_softmax, Op::log_softmax_backward,
};

/// What the rows of x hold.
enum class Data {
  normal,
  masked,        ///< The second half is -inf.
  underflowing,  ///< The second half is -100, whose exp is subnormal.
  sorted,
  descending,
  equal,
};

/// An op on a dense [rows, cols, inner] tensor, reduced along `cols`.
struct Case {
  Op op = Op::softmax;
  std::int64_t rows = 1;
  std::int64_t cols = 1;
  std::int64_t inner = 1;  ///< Always 1 for the norms.
  rowjit::DType dtype = rowjit::DType::f32;
  Data data = Data::normal;
  bool unaligned = false;     ///< Every buffer starts one element past a cache line.
  bool half_weights = false;  ///< The weight and bias have `dtype`, and not f32.

  [[nodiscard]] std::int64_t elements() const { return rows * cols * inner; }
};

bool is_norm(Op op);
bool is_backward(Op op);
std::string name_of(Op op);
std::string name_of(Data data);

/// Such as "softmax 16x100x100 bf16 masked". Defaults are left out.
std::string name_of(const Case& problem);

/// Reads "op rows cols [inner] [dtype] [data] [unaligned] [half-weights]", or what `name_of` wrote.
Case parse_case(const std::string& text);

}  // namespace workload
