#include "bench/contender.hpp"

#include <rowjit/ir.hpp>
#include <rowjit/prepared.hpp>
#include <stdexcept>

namespace bench {
namespace {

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

cases::Case case_of(const std::string& text) {
  const auto require = [&](bool holds, const char* expected) {
    if (!holds) throw std::invalid_argument("case '" + text + "': expected " + expected);
  };
  cases::Case form = cases::parse_case(text);
  double elements = form.shape.size() == 0 ? 0 : 1;
  for (const std::int64_t extent : form.shape) elements *= static_cast<double>(extent);
  require(elements >= 1 && elements <= 0x1p31, "1 to 2^31 elements");
  const cases::Order order = form.placement.order;
  require(order == cases::Order::dense || order == cases::Order::channels_last,
          "dense or channels-last");
  return form;
}

Bound bind_rowjit(const cases::Call& call, const Json& request) {
  if (!request.contains("derived")) {
    return {cases::bind(call),
            [call](const rowjit::Exec& exec) { return workspace_bytes_of(call, exec); }};
  }
  const bool saved = request.at("derived") == "saved";
  rowjit::GradArgs wanted;
  if (saved) wanted.saved = {"mean", "rstd"};
  rowjit::ProgramArgs args = {grad(own_layer_norm(), wanted)};
  for (const auto& [name, tensor] : call.tensors) {
    if (saved || (name != "mean" && name != "rstd")) args.tensors.insert({name, tensor});
  }
  return {[args](const rowjit::Exec& exec) { rowjit::run(args, exec); },
          [args](const rowjit::Exec& exec) { return rowjit::workspace_bytes(args, exec); }};
}

Held held_for(const Json& request) {
  return request.contains("derived") ? Held::near : Held::to_bounds;
}

Json judged(const cases::Verdict& verdict, const cases::Problem& problem, Held held) {
  using rowjit::DType;
  const DType dtype = problem.data().dtype;
  const double tolerance = dtype == DType::bf16 ? 0x1p-7 : dtype == DType::f16 ? 0x1p-10 : 1e-4;
  const bool right =
      verdict.error <= tolerance && (held == Held::near || verdict.difference.empty());
  Json record = {{"error", verdict.error}, {"right", right}};
  if (!right) record["difference"] = verdict.difference;
  return record;
}

}  // namespace bench
