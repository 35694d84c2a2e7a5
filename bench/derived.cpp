#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <rowjit/ir.hpp>
#include <rowjit/ops.hpp>

#include "measure.hpp"
#include "workload/array.hpp"

namespace bench {
namespace {

constexpr double kMostPercent = 130;

rowjit::Program own_layer_norm() {
  rowjit::Builder op("norm");
  const rowjit::Value x = op.input("x"), weight = op.input("weight", rowjit::Per::column);
  const auto [normalized, mean, rstd] = moments(x, op.option("eps", 1e-5));
  op.output("y", normalized * weight + op.input("bias", rowjit::Per::column));
  op.output("mean", mean);
  op.output("rstd", rstd);
  return op.build();
}

}  // namespace

std::vector<CostResult> measure_derived(const Effort& effort) {
  const rowjit::Context context = make_context(1, rowjit::Specialize::always);
  const rowjit::Exec exec = {&context};
  const rowjit::Program forward = own_layer_norm();
  std::mt19937 generator(1);
  std::normal_distribution<float> normal;
  std::vector<CostResult> results;
  for (const auto& [rows, cols] : {std::pair{64, 768}, {4096, 1024}, {1600, 100}, {65536, 16}}) {
    std::vector<workload::Array> arrays;
    const auto tensor = [&](const rowjit::Dims& shape) {
      const std::int64_t size = shape[0] * (shape.size() == 2 ? shape[1] : 1);
      const int slot = static_cast<int>(arrays.size());
      const auto values = arrays.emplace_back(rowjit::DType::f32, size, slot, false).as<float>();
      std::ranges::generate(values, [&] { return normal(generator); });
      return rowjit::Tensor(values.data(), shape);
    };
    const rowjit::LayerNormBackwardArgs a = {
        tensor({rows, cols}), tensor({rows, cols}), tensor(rows), tensor(rows),
        tensor(cols),         tensor({rows, cols}), tensor(cols), tensor(cols)};
    rowjit::layer_norm({.x = a.x, .mean = a.mean, .rstd = a.rstd}, exec);

    const rowjit::ProgramArgs recomputing = {
        grad(forward),
        {{"dy", a.dy}, {"x", a.x}, {"weight", a.weight}, {"dx", a.dx}, {"dweight", a.dweight}, {"dbias", a.dbias}}};
    rowjit::ProgramArgs saved = {grad(forward, {.saved = {"mean", "rstd"}}), recomputing.tensors};
    saved.tensors.insert({{"mean", a.mean}, {"rstd", a.rstd}});
    const std::vector<double> seconds =
        time_in_turns({[&] { layer_norm_backward(a, exec); }, [&] { run(saved, exec); },
                       [&] { run(recomputing, exec); }},
                      effort.schedule);
    for (const int i : {1, 2}) {
      results.push_back({"derived layer norm backward, beside the built-in",
                         fmt::format("{} x {}, statistics {}", rows, cols, i == 1 ? "saved" : "computed again"),
                         100 * seconds[i] / seconds[0], "%", kMostPercent});
    }
  }
  return results;
}

}  // namespace bench
