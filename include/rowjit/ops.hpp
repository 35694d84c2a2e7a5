// The ops. Each takes one struct: inputs, then outputs, then options. An output that is left out is
// not computed. docs/ops.md has the formulas, shapes, dtypes and edge cases.
#pragma once

#include <rowjit/context.hpp>
#include <rowjit/tensor.hpp>

namespace rowjit {

/// y = (x - mean) * rstd * weight + bias, over the axes from `axis` to the last.
struct LayerNormArgs {
  Tensor x = {};
  Tensor weight = {};  ///< Optional.
  Tensor bias = {};    ///< Optional.
  Tensor y = {};
  Tensor mean = {};
  Tensor rstd = {};  ///< 1 / sqrt(variance + eps)
  double eps = 1e-5;
  int axis = -1;
};

struct LayerNormBackwardArgs {
  Tensor dy = {};
  Tensor x = {};
  Tensor mean = {};
  Tensor rstd = {};
  Tensor weight = {};  ///< Optional.
  Tensor dx = {};
  Tensor dweight = {};
  Tensor dbias = {};
  int axis = -1;
};

/// y = x * rstd * weight, over the axes from `axis` to the last.
struct RmsNormArgs {
  Tensor x = {};
  Tensor weight = {};  ///< Optional.
  Tensor y = {};
  Tensor rstd = {};  ///< 1 / sqrt(mean(x^2) + eps)
  double eps = 1e-6;
  int axis = -1;
};

struct RmsNormBackwardArgs {
  Tensor dy = {};
  Tensor x = {};
  Tensor rstd = {};
  Tensor weight = {};  ///< Optional.
  Tensor dx = {};
  Tensor dweight = {};
  int axis = -1;
};

/// y = exp(x) / sum(exp(x)), over the one axis named.
struct SoftmaxArgs {
  Tensor x = {};
  Tensor y = {};
  int axis = -1;
};

struct SoftmaxBackwardArgs {
  Tensor dy = {};
  Tensor y = {};  ///< The result of softmax.
  Tensor dx = {};
  int axis = -1;
};

/// y = x - log(sum(exp(x))), over the one axis named.
struct LogSoftmaxArgs {
  Tensor x = {};
  Tensor y = {};
  int axis = -1;
};

struct LogSoftmaxBackwardArgs {
  Tensor dy = {};
  Tensor y = {};  ///< The result of log_softmax.
  Tensor dx = {};
  int axis = -1;
};

void layer_norm(const LayerNormArgs& args, const Exec& exec = {});
void layer_norm_backward(const LayerNormBackwardArgs& args, const Exec& exec = {});
void rms_norm(const RmsNormArgs& args, const Exec& exec = {});
void rms_norm_backward(const RmsNormBackwardArgs& args, const Exec& exec = {});
void softmax(const SoftmaxArgs& args, const Exec& exec = {});
void softmax_backward(const SoftmaxBackwardArgs& args, const Exec& exec = {});
void log_softmax(const LogSoftmaxArgs& args, const Exec& exec = {});
void log_softmax_backward(const LogSoftmaxBackwardArgs& args, const Exec& exec = {});

}  // namespace rowjit
