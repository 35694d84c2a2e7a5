// The argument struct of each FamilyOp.
#include <rowjit/ir.hpp>
#include <rowjit/ops.hpp>
#include <rowjit/prepared.hpp>

#include "workload/family_workload.hpp"

namespace workload {
namespace {

using rowjit::Dims;
using rowjit::DType;
using rowjit::Tensor;

template <class Args>
BoundOp bound(void (*op)(const Args&, const rowjit::Exec&), const Args& args) {
  return {[op, args](const rowjit::Exec& exec) { op(args, exec); },
          [args](const rowjit::Exec& exec) { return rowjit::workspace_bytes(args, exec); }};
}

rowjit::Program own_layer_norm() {
  rowjit::Builder op("norm");
  const rowjit::Value x = op.input("x"), weight = op.input("weight", rowjit::Per::column);
  const auto [normalized, mean, rstd] = moments(x, op.option("eps", kEps));
  op.output("y", normalized * weight + op.input("bias", rowjit::Per::column));
  op.output("mean", mean);
  op.output("rstd", rstd);
  return op.build();
}

class Binder {
 public:
  Binder(const FamilyWorkload& work, const Placement& placement)
      : work_(work), plain_(*work.plain), placement_(placement) {}

  [[nodiscard]] BoundOp norm() const {
    const auto& [op, rows, cols, with, k, data] = work_.problem;
    const auto whole = [&](const Array& array) { return view(array, {rows, cols}); };
    const Tensor x = whole(plain_.x), dy = whole(plain_.dy), result = whole(plain_.result);
    const Tensor added = whole(work_.addend), sum = whole(work_.sum);
    const Tensor weight = view(plain_.weight, {cols}), bias = view(plain_.bias, {cols});
    const Tensor dweight = view(plain_.dweight, {cols}), dbias = view(plain_.dbias, {cols});
    const Tensor mean = view(plain_.mean, {rows, 1}), rstd = view(plain_.rstd, {rows, 1});
    switch (op) {
      case FamilyOp::add_layer_norm:
        return bound(rowjit::add_layer_norm, {x, added, weight, bias, result, sum, {}, {}, kEps});
      case FamilyOp::add_layer_norm_backward:
        return bound(rowjit::add_layer_norm_backward,
                     {dy, added, x, mean, rstd, weight, result, dweight, dbias});
      case FamilyOp::add_rms_norm:
        return bound(rowjit::add_rms_norm, {x, added, weight, result, sum, {}, kEps});
      case FamilyOp::add_rms_norm_backward:
        return bound(rowjit::add_rms_norm_backward, {dy, added, x, rstd, weight, result, dweight});
      case FamilyOp::l2_normalize:
        return bound(rowjit::l2_normalize, {x, result});
      case FamilyOp::l2_normalize_backward:
        return bound(rowjit::l2_normalize_backward, {dy, x, result});
      default:
        break;
    }
    rowjit::GradArgs wanted;
    if (with == With::saved) wanted.saved = {"mean", "rstd"};
    rowjit::ProgramArgs args = {grad(own_layer_norm(), wanted)};
    args.tensors = {{"x", x}, {"weight", weight}, {"dy", dy}};
    if (with == With::saved) args.tensors.insert({{"mean", mean}, {"rstd", rstd}});
    args.tensors.insert({{"dx", result}, {"dweight", dweight}, {"dbias", dbias}});
    return bound(rowjit::run, args);
  }

  [[nodiscard]] BoundOp group_norm() const {
    const auto& [op, rows, cols, with, channels, data] = work_.problem;
    const Dims strides = with == With::channels_last ? Dims{channels * cols, 1, channels} : Dims{};
    const auto whole = [&](const Array& array) {
      return view(array, {rows, channels, cols}, DType::f32, strides);
    };
    const Tensor x = whole(plain_.x), result = whole(plain_.result);
    const Tensor weight = view(plain_.weight, {channels});
    if (op == FamilyOp::group_norm) {
      return bound(rowjit::group_norm,
                   {x, weight, view(plain_.bias, {channels}), result, {}, {}, kGroups, kEps});
    }
    return bound(rowjit::group_norm_backward,
                 {whole(plain_.dy), x, view(plain_.mean, {rows, kGroups}),
                  view(plain_.rstd, {rows, kGroups}), weight, result,
                  view(plain_.dweight, {channels}), view(plain_.dbias, {channels}), kGroups});
  }

  [[nodiscard]] BoundOp softmax() const {
    const auto& [op, rows, cols, with, k, data] = work_.problem;
    const bool causal = with == With::causal;
    const Dims shape = causal ? Dims{rows / cols, cols, cols} : Dims{rows, cols};
    const Tensor x = view(plain_.x, shape), result = view(plain_.result, shape);
    Tensor bias, mask, lengths;
    if (with == With::bias) bias = view(work_.addend, shape);
    if (with == With::mask) mask = view(work_.mask, shape, DType::boolean);
    if (with == With::shared_mask) mask = view(work_.mask, {cols}, DType::boolean);
    if (with == With::lengths) lengths = view(work_.per_row, {rows, 1}, DType::i64);
    if (op == FamilyOp::softmax)
      return bound(rowjit::softmax, {x, result, -1, 1, bias, mask, lengths, causal});
    if (op == FamilyOp::log_softmax)
      return bound(rowjit::log_softmax, {x, result, -1, 1, bias, mask, lengths, causal});
    return bound(rowjit::softmax_backward,
                 {view(plain_.dy, shape), x, result, -1, 1, mask, lengths, causal});
  }

  [[nodiscard]] BoundOp loss_or_ranks() const {
    const auto& [op, rows, cols, with, k, data] = work_.problem;
    const Tensor x = view(plain_.x, {rows, cols}), result = view(plain_.result, {rows, cols});
    const Tensor target = view(work_.per_row, {rows}, DType::i64);
    const auto integers = [&](const Dims& shape) { return view(work_.indices, shape, DType::i64); };
    switch (op) {
      case FamilyOp::cross_entropy_backward:
        return bound(rowjit::cross_entropy_backward,
                     {view(work_.addend, {}), x, target, {}, result});
      case FamilyOp::top_k:
        return bound(rowjit::top_k, {x, view(plain_.result, {rows, k}), integers({rows, k}), k});
      case FamilyOp::argmax:
        return bound(rowjit::argmax, {x, integers({rows})});
      case FamilyOp::in_top_k:
        return bound(rowjit::in_top_k, {x, target, view(work_.indices, {rows}, DType::boolean), k});
      default:
        break;
    }
    rowjit::CrossEntropyArgs args = {.logits = x, .target = target, .loss = view(work_.sum, {})};
    if (with != With::nothing) args.grad = result;
    if (with == With::metrics) {
      args.top1_hits = integers({});
      args.topk_hits = {static_cast<std::int64_t*>(args.top1_hits.data()) + 1,
                        DType::i64,
                        {},
                        {},
                        placement_.device};
      args.top_k = k;
    }
    return bound(rowjit::cross_entropy, args);
  }

 private:
  [[nodiscard]] Tensor view(const Array& array, const Dims& shape, DType dtype = DType::f32,
                            const Dims& strides = {}) const {
    return {placement_.address(array), dtype, shape, strides, placement_.device};
  }

  const FamilyWorkload& work_;
  const Workload& plain_;
  const Placement& placement_;
};

}  // namespace

BoundOp FamilyWorkload::bind(const Placement& placement) const {
  const Binder binder(*this, placement);
  if (problem.is_group_norm()) return binder.group_norm();
  if (problem.op < FamilyOp::softmax) return binder.norm();
  return problem.op < FamilyOp::cross_entropy ? binder.softmax() : binder.loss_or_ranks();
}

}  // namespace workload
