// The ops that select the largest or smallest elements of a row.
#include "ir/ops/op.hpp"

namespace rowjit::ir {
namespace {

void top_k(Formula& op) {
  const Opcode order = op.choice("largest") == "true" ? Opcode::kSelectK : Opcode::kSelectLeastK;
  const Value ranks = apply(order, {op.input("x"), op.option("k")}, kPerRank);
  op.output("values", apply(Opcode::kRankedValue, {ranks}));
  op.output("indices", apply(Opcode::kRankedIndex, {ranks}));
}

void argmax(Formula& op) {
  const Value ranks = apply(Opcode::kSelectK, {op.input("x"), 1}, kPerRank);
  op.output("indices", apply(Opcode::kRankedIndex, {ranks}));
}

constexpr Parameter kX = {"x", Use::kInput, kPerElement, Precision::kAny};

constexpr auto kTopKParameters = std::to_array<Parameter>({
    kX,
    {"largest", Use::kChoice, 0, Precision::kIndex, "true false"},
    {"values", Use::kOutput, kPerRow, Precision::kData, {}, Shape::kRanks},
    {"indices", Use::kOutput, kPerRow, Precision::kIndex, {}, Shape::kRanks},
});

constexpr auto kArgmaxParameters = std::to_array<Parameter>(
    {kX, {"indices", Use::kOutput, kPerRow, Precision::kIndex, {}, Shape::kRanks}});

constexpr std::array kOptions = {Option{"k", kNoDefault, 0, kInfinity, true}};

}  // namespace

constinit const Op kTopK = {"top_k", kTopKParameters, kOptions, 0, Reduces::kToRanks, top_k};
constinit const Op kArgmax = {"argmax", kArgmaxParameters, {}, 0, Reduces::kToRanks, argmax};

}  // namespace rowjit::ir
