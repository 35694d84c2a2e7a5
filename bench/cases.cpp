#include "cases.hpp"

namespace bench {
namespace {

using rowjit::DType;
using workload::Case;
using workload::Data;
using workload::Op;

void add_targets(std::vector<KernelCase>& cases) {
  const auto add = [&](const Case& problem, std::optional<double> target = {}) {
    cases.push_back({"table", problem, target});
  };
  struct Shape {
    int rows;
    int cols;
    double target;
  };
  const Shape norm_shapes[] = {{64, 768, 1.5},     {4096, 512, 1.3}, {4096, 1024, 1.6},
                               {1024, 32768, 1.7}, {1600, 100, 1.3}, {65536, 16, 1.9}};
  for (const auto [rows, cols, target] : norm_shapes) add({Op::layer_norm, rows, cols}, target);
  for (const Shape& shape : norm_shapes)
    add({Op::layer_norm_backward, shape.rows, shape.cols}, 1.5);
  add({Op::rms_norm, 4096, 1024}, 1.35);
  add({Op::softmax, 1600, 100}, 1.5);
  add({Op::softmax, 16, 100, 100}, 2);
  add({Op::softmax, 65536, 8}, 4);
  add({Op::softmax, 4096, 1024}, 1.25);
  add({Op::softmax, 64, 32768}, 1.2);
  add({Op::softmax_backward, 1600, 100}, 2.5);
  add({Op::softmax_backward, 4096, 1024}, 1.3);
  add({Op::layer_norm, 4096, 1024, 1, DType::bf16}, 2.5);
  add({Op::softmax, 4096, 1024, 1, DType::bf16}, 2.5);
  for (const Op op : {Op::rms_norm_backward, Op::log_softmax, Op::log_softmax_backward}) {
    add({op, 1600, 100});
    add({op, 4096, 1024});
  }
}

// Each awkward case follows the ordinary one that it should be about as fast as.
void add_neighbours(std::vector<KernelCase>& cases) {
  const auto add = [&](const Case& problem) { cases.push_back({"neighbours", problem}); };
  for (const Op op : {Op::layer_norm, Op::softmax}) {
    for (const int cols : {768, 767, 769}) add({op, 64, cols});
    add({.op = op, .rows = 64, .cols = 768, .unaligned = true});
    add({.op = op, .rows = 64, .cols = 768, .data = Data::sorted});
    add({.op = op, .rows = 64, .cols = 768, .data = Data::equal});
    add({op, 1, 768});
    for (const int cols : {1024, 1025}) add({op, 4096, cols});
    add({.op = op, .rows = 4096, .cols = 1024, .unaligned = true});
    add({op, 64, 50257});
    add({op, 1, 50257});
  }
  for (const Data data : {Data::normal, Data::masked, Data::underflowing}) {
    add({.op = Op::softmax, .rows = 1600, .cols = 100, .data = data});
  }
}

void add_threads(std::vector<KernelCase>& cases) {
  for (const Case& problem : {Case{Op::layer_norm, 64, 768},
                              {Op::layer_norm, 4096, 512},
                              {Op::layer_norm_backward, 4096, 512},
                              {Op::softmax, 4096, 1024},
                              {Op::softmax, 1, 1 << 20}}) {
    cases.push_back({.section = "two-threads", .problem = problem, .threads = 2});
  }
}

}  // namespace

std::vector<KernelCase> kernel_cases() {
  std::vector<KernelCase> cases;
  add_targets(cases);
  add_neighbours(cases);
  add_threads(cases);
  return cases;
}

}  // namespace bench
