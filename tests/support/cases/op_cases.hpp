// What each op brings to its tests, its benchmark and the demo. The files of ops/ have one of these
// for every op.
#pragma once

#include <span>
#include <vector>

#include "ir/ops/op.hpp"
#include "tests/support/cases/call.hpp"

namespace rowjit::cases {

class Judge;
class Problem;
class Random;

/// One kernel of a GPU.
struct GpuRows {
  std::int64_t cols;
  DType dtype;
  Order order = Order::dense;
};

/// The op with some options and operands. Tests sweep it over lengths, dtypes and placements.
struct Variant {
  std::string_view words;  ///< Of a case, without the op and the shape.
  /// A GPU's kernels are slow to compile, so the variants share out its strategies. One that starts
  /// with 7 columns of f32 also meets the other sweeps there.
  std::vector<GpuRows> on_gpu = {};
};

struct OpCases {
  std::string_view name;
  PublicFunction function;
  /// The op as plain f64 formulas, apart from the IR. It gives the judge each result with the error
  /// that it may have.
  void (*reference)(const Problem&, Judge&);
  std::vector<Variant> variants;
  /// The words of cases at the sizes of real models, for the benchmark. The demo has the first.
  std::vector<std::string_view> usual;
  /// For the options that have no default, unless a case has its own.
  Options options = {};

  /// Changes a new problem, where random inputs would not do.
  void (*adjust)(Problem&, Random&) = nullptr;
  /// Works out the inputs that a forward op would have saved, whenever the source changes.
  void (*derive)(Problem&) = nullptr;
  /// The input of the forward op from which the data is derived. Otherwise the data is the source.
  std::string_view source = {};
  /// For each element of the data, whether the results may depend on it.
  std::vector<char> (*kept)(const Problem&) = nullptr;
};

std::span<const OpCases> all_op_cases();
/// These throw if there is no such op.
const OpCases& cases_of(std::string_view op);
const ir::Op& table_of(std::string_view op);
/// `axis` counts as one.
bool has_option(const ir::Op& op, std::string_view name);

/// The usual cases of one op.
std::vector<Case> usual_cases(const OpCases& op);

// One for each file of ops/.
std::vector<OpCases> norm_cases();
std::vector<OpCases> softmax_cases();
std::vector<OpCases> loss_cases();
std::vector<OpCases> rank_cases();
std::vector<OpCases> sample_cases();
std::vector<OpCases> key_cases();

}  // namespace rowjit::cases
