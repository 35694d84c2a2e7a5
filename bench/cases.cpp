#include "cases.hpp"

#include <utility>

namespace bench {
namespace {

using rowjit::DType;
using workload::Case;
using workload::Data;
using workload::Op;

// The targets are in peers/cases.py, as they are against every peer.
void add_table(std::vector<KernelCase>& cases) {
  const auto add = [&](const Case& problem) { cases.push_back({"table", problem}); };
  for (const Op op : {Op::layer_norm, Op::layer_norm_backward}) {
    for (const auto& [rows, cols] :
         {std::pair{64, 768}, {4096, 512}, {4096, 1024}, {1024, 32768}, {1600, 100}, {65536, 16}})
      add({op, rows, cols});
  }
  add({Op::rms_norm, 4096, 1024});
  add({Op::softmax, 16, 100, 100});
  for (const auto& [rows, cols] : {std::pair{1600, 100}, {65536, 8}, {4096, 1024}, {64, 32768}})
    add({Op::softmax, rows, cols});
  for (const Op op : {Op::layer_norm, Op::softmax}) add({op, 4096, 1024, 1, DType::bf16});
  for (const Op op :
       {Op::softmax_backward, Op::rms_norm_backward, Op::log_softmax, Op::log_softmax_backward}) {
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
  for (const Op op : {Op::layer_norm, Op::layer_norm_backward, Op::rms_norm}) {
    for (const int cols : {1024, 8192}) {
      for (const bool half : {false, true})
        add({.op = op, .rows = 256, .cols = cols, .dtype = DType::bf16, .half_weights = half});
    }
  }
}

void add_threads(std::vector<KernelCase>& cases) {
  for (const Case& problem : {Case{Op::layer_norm, 64, 768},
                              {Op::layer_norm, 256, 1024},
                              {Op::layer_norm, 4096, 512},
                              {Op::layer_norm, 4096, 1024, 1, DType::bf16},
                              {Op::layer_norm_backward, 4096, 512},
                              {Op::softmax, 256, 1024},
                              {Op::softmax, 65536, 8},
                              {Op::softmax, 4096, 1024},
                              {Op::softmax, 4096, 1024, 1, DType::bf16},
                              {Op::softmax, 1, 1 << 20}}) {
    cases.push_back({.section = "two-threads", .problem = problem, .threads = 2});
  }
}

}  // namespace

std::vector<KernelCase> kernel_cases() {
  std::vector<KernelCase> cases;
  add_table(cases);
  add_neighbours(cases);
  add_threads(cases);
  return cases;
}

}  // namespace bench
