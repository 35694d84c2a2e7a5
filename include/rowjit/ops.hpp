// The ops. Each takes one struct: inputs, then outputs, then options. An output that is left out is
// not computed. docs/ops.md has the formulas, shapes, dtypes and edge cases.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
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

// The ops below take `n` keys, of any shape and of dtype i32 or i64. An output for each distinct
// key has room for `n` of them, and the first `count` are valid.

/// The distinct keys, in the order in which they first appear. No key is special.
struct UniqueArgs {
  Tensor keys = {};
  Tensor values = {};   ///< [n], of the keys' dtype; -1 after the first `count`.
  Tensor inverse = {};  ///< i64, of the keys' shape: values[inverse[i]] == keys[i].
  Tensor counts = {};   ///< [n] i64: how often each appears; 0 after the first `count`.
  Tensor first = {};    ///< [n] i64: its first position, in row-major order; then -1.
  Tensor count = {};    ///< One i64.
  std::optional<std::int64_t> key_bound = {};  ///< Every key is below it. It is checked.
  bool sorted = false;                         ///< In ascending order instead.
};

// From here on a negative key is padding, and so is `padding_idx`: its row is left out.

/// sums[s] = the sum of the rows whose id is s.
struct SegmentSumArgs {
  Tensor rows = {};  ///< The shape of `ids`, then [width].
  Tensor ids = {};
  Tensor sums = {};                           ///< [segments, width]
  std::optional<std::int64_t> segments = {};  ///< If given, `sums` must have as many rows.
};

/// The distinct keys, in the order in which they first appear, and the sum of each one's rows.
struct DedupSumArgs {
  Tensor keys = {};
  Tensor rows = {};         ///< The shape of `keys`, then [width].
  Tensor unique_keys = {};  ///< [n], of the keys' dtype; -1 after the first `count`.
  Tensor sums = {};         ///< [n, width]; not written after the first `count`.
  Tensor count = {};        ///< One i64.
  std::optional<std::int64_t> key_bound = {};
  std::optional<std::int64_t> padding_idx = {};
};

// The optimizers update in place the rows that the keys name, each once, with the sum g of its
// gradients. `lr` and `step` must be given.

/// table -= lr * g
struct SparseSgdArgs {
  Tensor table = {};  ///< [entries, width]
  Tensor keys = {};
  Tensor grads = {};  ///< The shape of `keys`, then [width].
  Scalar lr = {};
  std::optional<std::int64_t> padding_idx = {};
};

/// state += g^2; table -= lr * g / (sqrt(state) + eps)
struct SparseAdagradArgs {
  Tensor table = {};
  Tensor state = {};  ///< f32, of the table's shape.
  Tensor keys = {};
  Tensor grads = {};
  Scalar lr = {};
  double eps = 1e-10;
  std::optional<std::int64_t> padding_idx = {};
};

/// Lazy Adam, as torch.optim.SparseAdam: the moments of other rows do not decay.
struct SparseAdamArgs {
  Tensor table = {};
  Tensor m = {};  ///< f32, of the table's shape; likewise `v`.
  Tensor v = {};
  Tensor keys = {};
  Tensor grads = {};
  Scalar step = {};  ///< It counts from 1.
  Scalar lr = {};
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  std::optional<std::int64_t> padding_idx = {};
};

void layer_norm(const LayerNormArgs& args, const Exec& exec = {});
void layer_norm_backward(const LayerNormBackwardArgs& args, const Exec& exec = {});
void rms_norm(const RmsNormArgs& args, const Exec& exec = {});
void rms_norm_backward(const RmsNormBackwardArgs& args, const Exec& exec = {});
void softmax(const SoftmaxArgs& args, const Exec& exec = {});
void softmax_backward(const SoftmaxBackwardArgs& args, const Exec& exec = {});
void log_softmax(const LogSoftmaxArgs& args, const Exec& exec = {});
void log_softmax_backward(const LogSoftmaxBackwardArgs& args, const Exec& exec = {});
void unique(const UniqueArgs& args, const Exec& exec = {});
void segment_sum(const SegmentSumArgs& args, const Exec& exec = {});
void dedup_sum(const DedupSumArgs& args, const Exec& exec = {});
void sparse_sgd(const SparseSgdArgs& args, const Exec& exec = {});
void sparse_adagrad(const SparseAdagradArgs& args, const Exec& exec = {});
void sparse_adam(const SparseAdamArgs& args, const Exec& exec = {});

}  // namespace rowjit
