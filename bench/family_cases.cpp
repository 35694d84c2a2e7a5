#include "family_cases.hpp"

#include <algorithm>

namespace bench {
namespace {

using workload::Data;
using workload::FamilyOp;
using workload::With;
using Problem = workload::FamilyCase;

// The target of a fused add or mask is the bytes that it moves over those of the plain op.
void add_norms(std::vector<FamilyCase>& cases) {
  const auto add = [&](const Problem& problem, std::optional<double> target = {}) {
    cases.push_back({"family/norms", problem, target});
  };
  add({FamilyOp::add_layer_norm, 64, 768}, 4.0 / 2);
  add({FamilyOp::add_layer_norm, 4096, 1024}, 4.0 / 2);
  add({FamilyOp::add_layer_norm, 32768, 1024}, 4.0 / 2);  // No cache helps the plain op.
  add({FamilyOp::add_layer_norm_backward, 4096, 1024}, 4.0 / 3);
  add({FamilyOp::add_rms_norm, 4096, 1024}, 4.0 / 2);
  add({FamilyOp::add_rms_norm_backward, 4096, 1024}, 4.0 / 3);
  add({FamilyOp::l2_normalize, 4096, 1024});
  add({FamilyOp::l2_normalize_backward, 4096, 1024});
  for (const With statistics : {With::saved, With::nothing}) {
    for (const auto& [rows, cols] : {std::pair{64, 768}, {1600, 100}, {4096, 1024}})
      add({FamilyOp::derived_layer_norm_backward, rows, cols, statistics}, 1.3);
  }
  for (const FamilyOp op : {FamilyOp::group_norm, FamilyOp::group_norm_backward}) {
    for (const With layout : {With::nothing, With::channels_last}) {
      add({op, 2, 64 * 64, layout, 320});  // Of a diffusion model.
      add({op, 8, 7 * 7, layout, 2048});   // Of a ResNet's last stage.
    }
  }
}

void add_masks(std::vector<FamilyCase>& cases) {
  const auto add = [&](FamilyOp op, With with, double target) {
    cases.push_back({"family/masks", {op, 4096, 1024, with}, target});
  };
  add(FamilyOp::softmax, With::bias, 12.0 / 8);
  cases.push_back({"family/masks", {FamilyOp::softmax, 32768, 1024, With::bias}, 12.0 / 8});
  add(FamilyOp::softmax, With::mask, 9.0 / 8);
  add(FamilyOp::softmax, With::shared_mask, 1);
  add(FamilyOp::log_softmax, With::mask, 9.0 / 8);
  add(FamilyOp::softmax_backward, With::mask, 13.0 / 12);
  for (const FamilyOp op : {FamilyOp::softmax, FamilyOp::softmax_backward}) {
    for (const With with : {With::causal, With::lengths}) add(op, with, 1);
  }
}

void add_loss(std::vector<FamilyCase>& cases) {
  const Problem with_grad = {FamilyOp::cross_entropy, 1024, 32768, With::grad};
  const char* const section = "family/loss";
  cases.push_back({section, {FamilyOp::cross_entropy, 1024, 32768}});
  cases.push_back({section, with_grad});
  cases.push_back({section, {with_grad.op, 1024, 32768, With::metrics, 5}, 1.1, with_grad});
  cases.push_back({section, {FamilyOp::cross_entropy_backward, 1024, 32768}});
  cases.push_back({section, {FamilyOp::cross_entropy, 65536, 10, With::grad}});
}

void add_top_k(std::vector<FamilyCase>& cases) {
  const char* const section = "family/top-k";
  const auto top = [](int rows, int cols, int k, Data data = Data::normal) {
    return Problem{FamilyOp::top_k, rows, cols, With::nothing, k, data};
  };
  for (const Problem& drawn : {top(1024, 32768, 5), top(64, 50257, 50)}) {
    cases.push_back({section, drawn, {}, Problem{FamilyOp::argmax, drawn.rows, drawn.cols}});
    for (const Data data : {Data::sorted, Data::descending, Data::equal}) {
      cases.push_back({section, top(drawn.rows, drawn.cols, drawn.k, data), 2, drawn});
    }
  }
  cases.push_back({section, top(65536, 8, 2)});
  cases.push_back({section, top(1, 256000, 50)});
  cases.push_back({section, {FamilyOp::argmax, 1024, 32768}});
  cases.push_back({section, {FamilyOp::argmax, 65536, 8}});
  cases.push_back(
      {section, {FamilyOp::in_top_k, 1024, 32768, With::nothing, 5}, {}, top(1024, 32768, 5)});
}

void shorten(Problem& problem) {
  constexpr std::int64_t kElements = 1 << 20;  // One causal square.
  const std::int64_t per_row = problem.elements() / problem.rows;
  problem.rows = std::clamp<std::int64_t>(kElements / per_row, 1, problem.rows);
}

}  // namespace

std::vector<FamilyCase> family_cases(bool quick) {
  std::vector<FamilyCase> cases;
  for (const auto add : {add_norms, add_loss, add_top_k, add_masks}) add(cases);
  if (!quick) return cases;
  for (FamilyCase& source : cases) {
    shorten(source.problem);
    if (source.baseline) shorten(*source.baseline);
  }
  return cases;
}

}  // namespace bench
