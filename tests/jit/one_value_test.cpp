// A value means the same wherever the compiler puts it: it keeps its bits, its axes and its NaNs.
#include "ir/ops/list.hpp"
#include "jit/schedule/lost_nan.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/cases.hpp"
#include "tests/support/own_op.hpp"

namespace rowjit::test {
namespace {

struct Leaves {
  Builder op{"f"};
  Value x = op.input("x"), w = op.input("w", Per::column), r = op.input("r", Per::row);
  Value k = op.option("k", 0.3);

  /// The same value, for each element.
  [[nodiscard]] Value each(const Value& a) const { return select(x < -9, x, a); }
};

Values results_of(Value (*formula)(Leaves&), const Matrix& matrix, const Backend& backend,
                  const Named& given = {}) {
  Leaves leaves;
  leaves.op.output("y", formula(leaves));
  const Program program = leaves.op.build();
  const Named inputs = with_random_inputs(program, matrix, given);
  return evaluate(program, matrix, inputs, backend.context()).at("y");
}

Value count_rows(const Value& holds) { return sum_across_rows(select(holds, 1, 0)); }

}  // namespace

TEST_CASE("A value has the same bits in every stage", "[formulas]") {
  // Each counts the rows in which an identity holds.
  Value (*const formulas[])(Leaves&) = {
      [](Leaves& i) {
        const Value v = raw_moments(i.x, 1e-6).normalized;
        return count_rows(max(select(v == max(v), sum_across_rows(max(v)), 0)) > 0);
      },
      [](Leaves& i) { return count_rows(max(i.each(0.1)) == 0.1); },
      [](Leaves& i) { return count_rows(max(i.each(i.k * 0.7)) == i.k * 0.7); },
      [](Leaves& i) { return count_rows(max(i.each(exp(i.r))) == exp(i.r)); },
      [](Leaves& i) { return count_rows(max(i.each(i.r * 0.7 + 1)) == i.r * 0.7 + 1); },
      [](Leaves& i) { return count_rows(max(i.each(i.w * 0.7)) == max(i.w * 0.7)); },
      [](Leaves& i) {
        const Value u = log(sum(exp(i.x)));
        return count_rows(sqrt(max(i.each(u)) - u) == 0);
      },
      [](Leaves& i) {
        const Value all = sum_across_rows(i.r) / 3;
        return count_rows(max(i.each(all)) == all);
      }};
  FOR_EACH_BACKEND(backend) {
    for (const auto& formula : formulas) {
      CAPTURE(&formula - formulas);
      CHECK(results_of(formula, {64, 100, DType::f32}, backend) == Values{64});
    }
  }
}

TEST_CASE("The top of an exp_sum keeps a NaN", "[formulas]") {
  const Matrix matrix = {20, 20, DType::f32};
  Values x(400, 1);
  for (std::size_t i = 0; i < 20; ++i) x[21 * i] = kNan;
  Value (*const formulas[])(Leaves&) = {
      [](Leaves& i) { return exp_sum(i.x).top; },
      [](Leaves& i) { return exp(i.x - exp_sum(i.x).top); },
      [](Leaves& i) { return select(exp_sum(i.x).total > 0, 0, exp_sum(i.x).top); }};
  FOR_EACH_BACKEND(backend) {
    for (const auto& formula : formulas) {
      const Values y = results_of(formula, matrix, backend, {{"x", x}});
      CHECK(compare_bits(y, Values(y.size(), kNan)) == "");
    }
    // Another row's total does not make up for it.
    const auto across = [](Leaves& i) {
      return sum_across_rows(exp_sum(i.x).top) * exp_sum(i.x).total;
    };
    CHECK(compare_bits(results_of(across, {2, 2, DType::f32}, backend, {{"x", {kNan, 1, 1, 1}}}),
                       {kNan, kNan}) == "");
  }
}

TEST_CASE("The built-in ops pay nothing to keep a NaN in a top") {
  int checked = 0;
  for (const ir::Op* op :
       std::initializer_list<const ir::Op*>{&ir::kSoftmax, &ir::kLogSoftmax, &ir::kCrossEntropy}) {
    ir::Signature signature;
    for (std::size_t i = 0; i < op->parameters.size(); ++i) {
      const ir::Parameter& parameter = op->parameters[i];
      signature[i] = parameter.precision == ir::Precision::kKey ? DType::i64 : DType::f32;
      if (parameter.precision == ir::Precision::kBoolean) signature[i] = DType::boolean;
    }
    for (int i = 0; i < std::ssize(op->options); ++i)
      signature.options.set(i, op->options[i].in_key ? 1 : 0);
    const ir::Program program = build_program(*op, signature);
    checked += jit::shows_lost_nan(program, program.find(ir::Opcode::kExpSum)) ? 0 : 1;
  }
  CHECK(checked == 3);
}

TEST_CASE("A select between equal sides varies as its mask does") {
  const Matrix matrix = {2, 4, DType::f32};
  FOR_EACH_CPU_BACKEND(backend) {
    CHECK(results_of([](Leaves& i) { return select(i.x > 0, 1, 1); }, matrix, backend) ==
          Values(8, 1));
    CHECK(results_of([](Leaves& i) { return sum_across_rows(select(i.x > 0, 1, 1)); }, matrix,
                     backend) == Values(4, 2));
    CHECK(results_of([](Leaves& i) { return select(i.w > 0, i.r, i.r); }, matrix, backend,
                     {{"r", {3, 5}}}) == Values{3, 3, 3, 3, 5, 5, 5, 5});
    // The compiler knows that this mean is 0.
    CHECK(results_of([](Leaves& i) { return sum_across_rows(raw_moments(i.x, 1).mean + 1); },
                     matrix, backend) == Values{2});
  }
}

}  // namespace rowjit::test
