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

/// y = x * rstd * (weight + weight_offset), over the axes from `axis` to the last.
struct RmsNormArgs {
  Tensor x = {};
  Tensor weight = {};  ///< Optional.
  Tensor y = {};
  Tensor rstd = {};  ///< 1 / sqrt(mean(x^2) + eps)
  double eps = 1e-6;
  int axis = -1;
  double weight_offset = 0;          ///< Gemma's is 1. Without a weight it has no effect.
  bool round_before_weight = false;  ///< As Llama does: x * rstd is rounded to the dtype of x.
};

struct RmsNormBackwardArgs {
  Tensor dy = {};
  Tensor x = {};
  Tensor rstd = {};
  Tensor weight = {};  ///< Optional.
  Tensor dx = {};
  Tensor dweight = {};
  int axis = -1;
  double weight_offset = 0;
};

/// sum = x + residual, and y = layer_norm(sum) of that sum as it is stored.
struct AddLayerNormArgs {
  Tensor x = {};
  Tensor residual = {};
  Tensor weight = {};  ///< Optional.
  Tensor bias = {};    ///< Optional.
  Tensor y = {};
  Tensor sum = {};  ///< If it is left out, the sum is rounded to the dtype of x.
  Tensor mean = {};
  Tensor rstd = {};
  double eps = 1e-5;
  int axis = -1;
};

/// dx is the gradient of both x and residual.
struct AddLayerNormBackwardArgs {
  Tensor dy = {};
  Tensor dsum = {};  ///< Optional: it is added to dx.
  Tensor sum = {};
  Tensor mean = {};
  Tensor rstd = {};
  Tensor weight = {};  ///< Optional.
  Tensor dx = {};
  Tensor dweight = {};
  Tensor dbias = {};
  int axis = -1;
};

/// sum = x + residual, and y = rms_norm(sum) of that sum as it is stored.
struct AddRmsNormArgs {
  Tensor x = {};
  Tensor residual = {};
  Tensor weight = {};  ///< Optional.
  Tensor y = {};
  Tensor sum = {};  ///< If it is left out, the sum is rounded to the dtype of x.
  Tensor rstd = {};
  double eps = 1e-6;
  int axis = -1;
  double weight_offset = 0;
  bool round_before_weight = false;
};

struct AddRmsNormBackwardArgs {
  Tensor dy = {};
  Tensor dsum = {};  ///< Optional: it is added to dx.
  Tensor sum = {};
  Tensor rstd = {};
  Tensor weight = {};  ///< Optional.
  Tensor dx = {};
  Tensor dweight = {};
  int axis = -1;
  double weight_offset = 0;
};

/// Layer norm of each group of neighbouring channels of x, whose shape is [N, C, ...] whatever its
/// strides. With a group for each channel it is instance norm.
struct GroupNormArgs {
  Tensor x = {};
  Tensor weight = {};  ///< Optional, [C]; likewise `bias`.
  Tensor bias = {};
  Tensor y = {};
  Tensor mean = {};  ///< [N, groups]; likewise `rstd`.
  Tensor rstd = {};
  std::optional<std::int64_t> groups = {};  ///< It must be given, and divide C.
  double eps = 1e-5;
};

struct GroupNormBackwardArgs {
  Tensor dy = {};
  Tensor x = {};
  Tensor mean = {};
  Tensor rstd = {};
  Tensor weight = {};  ///< Optional.
  Tensor dx = {};
  Tensor dweight = {};
  Tensor dbias = {};
  std::optional<std::int64_t> groups = {};
};

// The ops from here to `in_top_k` reduce over the one axis named.

/// y = x / max(sqrt(sum(x^2)), eps)
struct L2NormalizeArgs {
  Tensor x = {};
  Tensor y = {};
  int axis = -1;
  double eps = 1e-12;
};

struct L2NormalizeBackwardArgs {
  Tensor dy = {};
  Tensor x = {};
  Tensor dx = {};
  int axis = -1;
  double eps = 1e-12;
};

/// y = exp(z) / sum(exp(z)), for z = scale * x + bias, among the columns that are kept.
struct SoftmaxArgs {
  Tensor x = {};
  Tensor y = {};
  int axis = -1;
  double scale = 1;
  Tensor bias = {};     ///< Optional. It broadcasts to the shape of x; likewise `mask`.
  Tensor mask = {};     ///< Optional, boolean: true keeps.
  Tensor lengths = {};  ///< Optional integers: how many columns each row keeps. It broadcasts.
  bool causal = false;  ///< Query i, along axis -2, keeps the columns j <= i + length - queries.
};

struct SoftmaxBackwardArgs {
  Tensor dy = {};
  Tensor y = {};  ///< The result of softmax.
  Tensor dx = {};
  int axis = -1;
  double scale = 1;
  Tensor mask = {};
  Tensor lengths = {};
  bool causal = false;
};

/// y = z - log(sum(exp(z))), with z and the options as for softmax.
struct LogSoftmaxArgs {
  Tensor x = {};
  Tensor y = {};
  int axis = -1;
  double scale = 1;
  Tensor bias = {};
  Tensor mask = {};
  Tensor lengths = {};
  bool causal = false;
};

struct LogSoftmaxBackwardArgs {
  Tensor dy = {};
  Tensor y = {};  ///< The result of log_softmax.
  Tensor dx = {};
  int axis = -1;
  double scale = 1;
  Tensor mask = {};
  Tensor lengths = {};
  bool causal = false;
};

/// What becomes of the losses of the rows. A mean is over the weights of their targets.
enum class Reduction : std::uint8_t { mean, sum, none };

/// As PyTorch's, for class indices. Totals are over the rows that are not ignored.
struct CrossEntropyArgs {
  Tensor logits = {};
  Tensor target = {};  ///< An integer for each row.
  Tensor weight = {};  ///< Optional, one for each class.
  Tensor loss = {};    ///< One f32; with Reduction::none, one for each row.
  Tensor loss_sum = {};
  Tensor weight_sum = {};
  Tensor count = {};  ///< One i64; likewise the hits.
  Tensor top1_hits = {};
  Tensor topk_hits = {};  ///< It needs `top_k`.
  Tensor grad = {};       ///< Of `loss`, or with Reduction::none of its sum, times `grad_scale`.
  int axis = -1;
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  Reduction reduction = Reduction::mean;
  std::optional<std::int64_t> top_k = {};
  Scalar grad_scale = 1.0;
};

struct CrossEntropyBackwardArgs {
  Tensor dloss = {};  ///< Of the shape of `loss`.
  Tensor logits = {};
  Tensor target = {};
  Tensor weight = {};  ///< Optional.
  Tensor dlogits = {};
  int axis = -1;
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  Reduction reduction = Reduction::mean;
};

/// The k largest or smallest of each row, sorted. All NaNs are equal and above +inf, -0 equals +0,
/// and of equal values the one with the lower index comes first.
struct TopKArgs {
  Tensor x = {};
  Tensor values = {};                  ///< The shape of x with k along `axis`, and its dtype.
  Tensor indices = {};                 ///< i64, of the same shape.
  std::optional<std::int64_t> k = {};  ///< It must be given.
  int axis = -1;
  bool largest = true;
};

/// The first index of top_k.
struct ArgmaxArgs {
  Tensor x = {};
  Tensor indices = {};  ///< i64, one for each row.
  int axis = -1;
};

/// Whether top_k would return the target. A NaN score and a negative target are misses.
struct InTopKArgs {
  Tensor x = {};
  Tensor target = {};                  ///< An integer for each row.
  Tensor hits = {};                    ///< Boolean, one for each row.
  std::optional<std::int64_t> k = {};  ///< It must be given.
  int axis = -1;
};

/// Draws a token from each row. Each option is a number, or a tensor that broadcasts to one for
/// each row. They apply in the order below, and equal logits are kept together.
struct SampleArgs {
  Tensor logits = {};
  Tensor uniform = {};  ///< f32 or f64: a number in [0, 1) for each row.
  Tensor token = {};    ///< i64, one for each row.
  Tensor logprob = {};  ///< The token's, under the plain softmax. f32, or f64 beside f64 logits.
  Scalar temperature = 1.0;  ///< 0 takes the first of the largest.
  Scalar top_k = 0.0;        ///< 0 keeps all.
  Scalar top_p = 1.0;
  Scalar min_p = 0.0;
  int axis = -1;
};

// The ops below take `n` keys, of any shape and any integer dtype. An output for each distinct
// key has room for `n` of them, and the first `count` are valid. Keys come back in their own dtype,
// but u8, u16 and u32 as i64. In u64, all ones is -1.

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

/// sums[s] = the sum of the rows whose id is s. Those with a negative id are left out.
struct SegmentSumArgs {
  Tensor rows = {};  ///< The shape of `ids`, then [width].
  Tensor ids = {};
  Tensor sums = {};                           ///< [segments, width]
  std::optional<std::int64_t> segments = {};  ///< If given, `sums` must have as many rows.
};

// From here on the key -1 is padding, and so is `padding_idx`: its row is left out.
//
// With `offsets`, of shape [bags + 1] and rising from 0 to `n`, the keys have one axis and are cut
// into bags, and `rows` or `grads` is [bags, width]. A bag's row stands for each of its keys: times
// that key's element of `weights`, or with `mean` divided by the number of the bag's keys that are
// not padding.

/// The distinct keys, in the order in which they first appear, and the sum of each one's rows.
/// Any key but padding is kept, and `padding_idx` may be negative.
struct DedupSumArgs {
  Tensor keys = {};
  Tensor rows = {};         ///< The shape of `keys`, then [width].
  Tensor unique_keys = {};  ///< [n], of the keys' dtype; -1 after the first `count`.
  Tensor sums = {};         ///< [n, width]; not written after the first `count`.
  Tensor count = {};        ///< One i64.
  std::optional<std::int64_t> key_bound = {};
  std::optional<std::int64_t> padding_idx = {};
  Tensor offsets = {};
  Tensor weights = {};
  bool mean = false;
  bool sorted = false;  ///< In ascending order instead.
};

// The optimizers update in place the rows that the keys name, each once, with the sum g of its
// gradients. `lr` and `step` must be given. A negative key other than -1 is an error, and so is a
// negative `padding_idx`.

/// table -= lr * g
struct SparseSgdArgs {
  Tensor table = {};  ///< [entries, width]
  Tensor keys = {};
  Tensor grads = {};  ///< The shape of `keys`, then [width].
  Scalar lr = {};
  std::optional<std::int64_t> padding_idx = {};
  Tensor offsets = {};
  Tensor weights = {};
  bool mean = false;
};

/// state += g^2; table -= lr * g / (sqrt(state) + eps)
struct SparseAdagradArgs {
  Tensor table = {};
  Tensor state = {};  ///< f32, of the table's shape. If it is [entries], state += mean(g^2).
  Tensor keys = {};
  Tensor grads = {};
  Scalar lr = {};
  double eps = 1e-10;
  std::optional<std::int64_t> padding_idx = {};
  Tensor offsets = {};
  Tensor weights = {};
  bool mean = false;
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
  Tensor offsets = {};
  Tensor weights = {};
  bool mean = false;
};

void layer_norm(const LayerNormArgs& args, const Exec& exec = {});
void layer_norm_backward(const LayerNormBackwardArgs& args, const Exec& exec = {});
void rms_norm(const RmsNormArgs& args, const Exec& exec = {});
void rms_norm_backward(const RmsNormBackwardArgs& args, const Exec& exec = {});
void add_layer_norm(const AddLayerNormArgs& args, const Exec& exec = {});
void add_layer_norm_backward(const AddLayerNormBackwardArgs& args, const Exec& exec = {});
void add_rms_norm(const AddRmsNormArgs& args, const Exec& exec = {});
void add_rms_norm_backward(const AddRmsNormBackwardArgs& args, const Exec& exec = {});
void group_norm(const GroupNormArgs& args, const Exec& exec = {});
void group_norm_backward(const GroupNormBackwardArgs& args, const Exec& exec = {});
void l2_normalize(const L2NormalizeArgs& args, const Exec& exec = {});
void l2_normalize_backward(const L2NormalizeBackwardArgs& args, const Exec& exec = {});
void softmax(const SoftmaxArgs& args, const Exec& exec = {});
void softmax_backward(const SoftmaxBackwardArgs& args, const Exec& exec = {});
void log_softmax(const LogSoftmaxArgs& args, const Exec& exec = {});
void log_softmax_backward(const LogSoftmaxBackwardArgs& args, const Exec& exec = {});
void cross_entropy(const CrossEntropyArgs& args, const Exec& exec = {});
void cross_entropy_backward(const CrossEntropyBackwardArgs& args, const Exec& exec = {});
void top_k(const TopKArgs& args, const Exec& exec = {});
void argmax(const ArgmaxArgs& args, const Exec& exec = {});
void in_top_k(const InTopKArgs& args, const Exec& exec = {});
void sample(const SampleArgs& args, const Exec& exec = {});
void unique(const UniqueArgs& args, const Exec& exec = {});
void segment_sum(const SegmentSumArgs& args, const Exec& exec = {});
void dedup_sum(const DedupSumArgs& args, const Exec& exec = {});
void sparse_sgd(const SparseSgdArgs& args, const Exec& exec = {});
void sparse_adagrad(const SparseAdagradArgs& args, const Exec& exec = {});
void sparse_adam(const SparseAdamArgs& args, const Exec& exec = {});

}  // namespace rowjit
