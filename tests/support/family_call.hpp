// The ops with many operands and options (fused norms, masked softmax, the loss) behind one
// signature. Ops and tensors go by their names in <rowjit/ops.hpp>.
#pragma once

#include <functional>
#include <map>
#include <rowjit/rowjit.hpp>
#include <string_view>

namespace rowjit::test {

/// An op takes those that it has.
struct FamilyOptions {
  int axis = -1;
  double eps = 1e-5;
  double weight_offset = 0;
  bool round_before_weight = false;
  std::optional<std::int64_t> groups = {};
  double scale = 1;
  bool causal = false;
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  Reduction reduction = Reduction::mean;
  std::optional<std::int64_t> k = {};  ///< Also `top_k`.
  double grad_scale = 1;               ///< Unless there is a tensor of that name.
};

struct FamilyCall {
  std::string_view op;
  FamilyOptions options = {};
  std::map<std::string_view, Tensor> tensors = {};
};

void run(const FamilyCall& call, const Exec& exec);
std::size_t workspace_bytes_of(const FamilyCall& call, const Exec& exec);

/// Given null, it runs on the arguments that it was prepared with.
using PreparedFamilyOp = std::function<void(const FamilyCall*, const Exec&)>;
PreparedFamilyOp prepare_op(const FamilyCall& call, const Exec& exec);

}  // namespace rowjit::test
