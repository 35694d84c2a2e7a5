// The ops that select the largest or smallest elements of a row.
#include "ir/builder.hpp"
#include "ir/ops/table.hpp"

namespace rowjit::ir {
namespace {

void top_k(Formula& op) {
  const auto [values, indices] =
      ir::top_k(op.input("x"), op.option("k"), op.choice("largest") == "true");
  op.output("values", values);
  op.output("indices", indices);
}

void argmax(Formula& op) { op.output("indices", ir::argmax(op.input("x"))); }

void spread(Formula& op) {
  op.output("x", apply(Opcode::kSpread, {op.input("values"), op.input("indices")}));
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

constexpr std::array kSpreadParameters = {
    Parameter{"values", Use::kInput, kPerRow, Precision::kData, {}, Shape::kRanks},
    Parameter{"indices", Use::kInput, kPerRow, Precision::kIndex, {}, Shape::kRanks},
    Parameter{"x", Use::kOutput, kPerElement, Precision::kWide},
};
constexpr std::array kSpreadOptions = {Option{
    .name = "k", .min = 0, .kind = OptionKind::kInteger, .required = true, .role = Role::kRanks}};

}  // namespace

constinit const Op kSpread = {.name = "spread",
                              .parameters = kSpreadParameters,
                              .options = kSpreadOptions,
                              .data = 2,
                              .reduces = Reduces::kToRanks,
                              .formula = spread};
constinit const BuiltInOp<TopKArgs> kTopK =
    make_op<kTopKTable>({.name = "top_k", .reduces = Reduces::kToRanks, .formula = top_k});
constinit const BuiltInOp<ArgmaxArgs> kArgmax =
    make_op<kArgmaxTable>({.name = "argmax", .reduces = Reduces::kToRanks, .formula = argmax});

}  // namespace rowjit::ir
