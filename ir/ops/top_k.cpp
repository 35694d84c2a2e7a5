// The ops that select the largest or smallest elements of a row.
#include "ir/ops/table.hpp"

namespace rowjit::ir {
namespace {

void top_k(Formula& op) {
  const Opcode order =
      op.choice("largest") == "true" ? Opcode::kRankLargest : Opcode::kRankSmallest;
  const Value ranks = apply(order, {op.input("x"), op.option("k")}, kPerRank);
  op.output("values", apply(Opcode::kRankedValue, {ranks}));
  op.output("indices", apply(Opcode::kRankedIndex, {ranks}));
}

void argmax(Formula& op) {
  const Value ranks = apply(Opcode::kRankLargest, {op.input("x"), 1}, kPerRank);
  op.output("indices", apply(Opcode::kRankedIndex, {ranks}));
}

constexpr Parameter kX = {"x", Use::kInput, kPerElement, Precision::kAny};
constexpr Parameter kValues = {"values",         Use::kOutput, kPerRow,
                               Precision::kData, {},           Shape::kRanks};
constexpr Parameter kIndices = {"indices",         Use::kOutput, kPerRow,
                                Precision::kIndex, {},           Shape::kRanks};

constexpr std::tuple kTopKTable = {
    Field{&TopKArgs::x, kX},
    Field{&TopKArgs::k, Option{.name = "k", .min = 0, .required = true, .role = Role::kRanks}},
    Field{&TopKArgs::largest, Option{.name = "largest", .words = "true false"}},
    Field{&TopKArgs::values, kValues},
    Field{&TopKArgs::indices, kIndices},
};

constexpr std::tuple kArgmaxTable = {
    Field{&ArgmaxArgs::x, kX},
    Field{&ArgmaxArgs::indices, kIndices},
};

}  // namespace

constinit const BuiltInOp<TopKArgs> kTopK =
    make_op<kTopKTable>({.name = "top_k", .reduces = Reduces::kToRanks, .formula = top_k});
constinit const BuiltInOp<ArgmaxArgs> kArgmax =
    make_op<kArgmaxTable>({.name = "argmax", .reduces = Reduces::kToRanks, .formula = argmax});

}  // namespace rowjit::ir
