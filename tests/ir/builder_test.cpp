#include "ir/builder.hpp"

#include <functional>

#include "ir/verifier.hpp"
#include "tests/support/catch.hpp"

namespace rowjit::test {
namespace {

using ir::Builder;
using ir::Opcode;
using ir::Value;

constexpr ir::AxisSet kRow = 1, kCol = 2;
enum : int { kX, kWeight, kY };

ir::Interface interface(ir::AxisSet output = kRow | kCol) {
  return {{{"row", false}, {"col", true}},
          {{"x", DType::f32, kRow | kCol},
           {"weight", DType::f32, kCol},
           {"y", DType::f32, output, true}},
          {"eps"}};
}

std::string fault_of(const std::function<void(Builder&)>& build, ir::AxisSet output = kRow | kCol) {
  try {
    Builder builder(interface(output));
    build(builder);
    verify(builder.program());
  } catch (const Error& error) {
    return error.code() == ErrorCode::invalid_program ? error.what() : "another code";
  }
  return "no fault";
}

}  // namespace

TEST_CASE("The builder shares equal nodes and folds constants") {
  Builder b(interface());
  const Value x = b.load(kX);
  CHECK(exp(x + 2).id == exp(b.load(kX) + 2).id);
  CHECK((x + 2).id != (x + 3).id);
  CHECK(sum(x).id != sum(x, kRow).id);
  const ir::Node folded = b.program()[sqrt(Value(b, b.id_of(7)) + 9).id];
  CHECK(folded.opcode == Opcode::kConstant);
  CHECK(folded.number == 4);
}

TEST_CASE("The builder rewrites only where every bit stays") {
  Builder b(interface());
  const Value x = b.load(kX);
  for (const Value same : {x * 1, 1 * x, x / 1, x + -0.0, x - 0.0, -(-x)}) CHECK(same.id == x.id);
  // Each of these differs from its obvious rewrite at -0, an infinity or NaN.
  for (const Value kept : {x + 0.0, x - -0.0, x * 0, x - b.load(kX), x / b.load(kX)}) {
    CHECK(kept.id != x.id);
    CHECK(b.program()[kept.id].form() == ir::Form::kElementwise);
  }
  CHECK(b.id_of(0.0) != b.id_of(-0.0));
}

TEST_CASE("The axes that a value varies over are inferred") {
  Builder b(interface());
  const auto varies = [&](Value value) { return int{b.program()[value.id].varies}; };
  const Value x = b.load(kX), weight = b.load(kWeight);
  CHECK(varies(b.scalar(0) / b.count(kCol)) == 0);
  CHECK(varies(weight + 1) == kCol);
  CHECK(varies(sum(x)) == kRow);
  CHECK(varies(sum_across_rows(x)) == kCol);
  CHECK(varies(sum(x) * weight) == (kRow | kCol));
  CHECK(varies(moments(x, 0).rstd) == kRow);
  CHECK(varies(moments(x, 0).normalized) == (kRow | kCol));
}

TEST_CASE("The verifier names the node and its fault") {
  CHECK(fault_of([](Builder& b) { b.store(kY, b.load(kX)); }) == "no fault");
  CHECK(fault_of([](Builder& b) { b.store(kY, b.load(kX) < 1); }) ==
        "ir: %3 (store): argument 1 must be a float, got a bool");
  CHECK(fault_of([](Builder& b) { b.store(kY, b.load(kY)); }) == "ir: %0 (load): 'y' is an output");
  CHECK(fault_of([](Builder& b) { b.store(kX, 1); }) == "ir: %1 (store): 'x' is an input");
  CHECK(fault_of([](Builder& b) { b.store(kY, b.load(kX)); }, kRow) ==
        "ir: %1 (store): the value varies over an axis that 'y' lacks");
  CHECK(fault_of([](Builder&) {}) == "ir: expected one store to 'y', got 0");
  CHECK(fault_of([](Builder& b) { b.store(kY, 1), b.store(kY, 2); }) ==
        "ir: expected one store to 'y', got 2");
  CHECK(fault_of([](Builder& b) { b.store(kY, b.scalar(1)); }) ==
        "ir: %0 (scalar): there is no scalar 1");
  CHECK(fault_of([](Builder& b) { b.load(3); }) == "ir: there is no operand 3");
  CHECK(fault_of([](Builder& b) { sum(b.load(kX), 4); }) ==
        "ir: %1 (sum): expected one or more of the program's axes");
  CHECK(fault_of([](Builder& b) { moments(b.load(kX), b.load(kX)); }) ==
        "ir: %1 (moments): eps must not vary over any axis");
  CHECK(fault_of([](Builder& b) { ir::apply(Opcode::kAdd, {b.load(kX)}); }) ==
        "ir: %1 (add): expected 2 arguments, got 1");
  CHECK(fault_of([](Builder& b) { ir::apply(Opcode::kFastMax, {b.load(kX)}); }) ==
        "ir: %1 (fast_max): only the scheduler may use this opcode");
  CHECK(fault_of([](Builder& b) {
          Builder other(interface());
          b.store(kY, other.load(kX));
        }) == "ir: a value belongs to another builder");
}

}  // namespace rowjit::test
