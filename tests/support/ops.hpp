// The sets of ops that tests loop over, and problems for them.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "tests/support/cases.hpp"
#include "tests/support/catch.hpp"

namespace rowjit::test {

inline constexpr std::array kNarrowDTypes = {DType::f32, DType::f16, DType::bf16};

/// Without options these are the simplest kernels, and the runtime and the longest sweeps are
/// tested on them. Each forward op comes before its backward.
inline constexpr auto kPlainOps = std::to_array<std::string_view>(
    {"layer_norm", "layer_norm_backward", "rms_norm", "rms_norm_backward", "softmax",
     "softmax_backward", "log_softmax", "log_softmax_backward"});
inline constexpr auto kNorms = std::span(kPlainOps).first<4>();
inline constexpr auto kSoftmaxes = std::span(kPlainOps).last<4>();

inline constexpr auto kKeyedOps = std::to_array<std::string_view>(
    {"unique", "segment_sum", "dedup_sum", "sparse_sgd", "sparse_adagrad", "sparse_adam"});
inline constexpr auto kSummingOps = std::span(kKeyedOps).subspan<1>();
inline constexpr auto kOptimizers = std::span(kKeyedOps).subspan<3>();

/// In kPlainOps or kKeyedOps.
std::int64_t index_of(std::string_view op);
/// A turn for `in_sample`. A period of 2 then takes each plain op in one direction, and has both
/// directions. Not for a period of 3.
inline std::int64_t turn_of(std::string_view op) { return index_of(op) + (index_of(op) / 2); }

using Names = std::vector<std::string_view>;

/// Those that a case has unless it says otherwise.
Names inputs_of(std::string_view op);
Names outputs_of(std::string_view op);
Names args_of(std::string_view op);
/// Its rows are the axes from `axis` on.
bool is_norm(std::string_view op);
bool is_backward(std::string_view op);
bool is_optimizer(std::string_view op);
/// The input that has a row for each key.
std::string_view rows_name(std::string_view op);
/// A plain op, with no more inputs than usual and no options but `axis` and `eps`.
bool is_plain(const Problem& problem);

/// Also with the inputs that broadcast, at their full shape, and with a tensor for each option
/// that is given and can be one.
Problem with_all_inputs(std::string_view op, const Dims& shape, DType dtype = DType::f32,
                        const Options& options = {}, std::uint64_t seed = 0);
/// With these keys, of i64 and rank 1.
Problem with_keys(std::string_view op, Integers keys, std::int64_t entries = 0,
                  std::int64_t width = 1, DType dtype = DType::f32);

}  // namespace rowjit::test

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_OP_IN(op, list) \
  for (const std::string_view op : list) DYNAMIC_SECTION(op)
// NOLINTEND(bugprone-macro-parentheses)
#define FOR_EACH_PLAIN_OP(op) FOR_EACH_OP_IN(op, ::rowjit::test::kPlainOps)
#define FOR_EACH_KEYED_OP(op) FOR_EACH_OP_IN(op, ::rowjit::test::kKeyedOps)
