#include <cmath>
#include <rowjit/ops.hpp>

#include "tests/support/allocations.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/cases.hpp"
#include "tests/support/own_op.hpp"
#include "tests/support/threads.hpp"

namespace rowjit::test {
namespace {

constexpr std::string_view kHead =
    "rowjit-ir 1\nrow_axis row\ncolumn_axis col\ninput x float [row col]\n"
    "output y float [row col]\n%x = load x\n";

std::string fault_of_text(const std::string& body) {
  return refusal_of([&] { Program::parse(std::string(kHead) + body); });
}

template <class Formula>
std::string fault_of(Formula formula) {
  return refusal_of([&] {
    Builder op("f");
    op.output("y", formula(op, op.input("x")));
    return op.build();
  });
}

Program scale_by(double factor) {
  Builder op("scale");
  op.output("y", op.input("x") * factor);
  return op.build();
}

/// y = x * k * (r + s) where `keep` holds and w elsewhere, with sums of all three kinds.
Program every_kind() {
  Builder op("every_kind");
  const Value x = op.input("x"), r = op.input("r", Per::row), s = op.input("s", Per::call);
  const Value y =
      select(op.mask("keep"), x * op.option("k", 2) * (r + s), op.input("w", Per::column));
  op.output("y", y);
  op.output("by_row", sum(y));
  op.output("by_column", sum_across_rows(y));
  op.output("average", sum_across_rows(sum(y)) / (op.row_count() * op.row_length()));
  return op.build();
}

}  // namespace

TEST_CASE("A user's op takes tensors of every kind and float dtype", "[formulas]") {
  const Program program = every_kind();
  const Named inputs = {{"x", {1, 2, 3, 4, 5, 6}},
                        {"r", {1, -2}},
                        {"s", {0.5}},
                        {"keep", {1, 0, 1, 1, 1, 0}},
                        {"w", {10, 20, 31}}};
  const Named expected = {{"y", {3, 20, 9, -12, -15, 31}},
                          {"by_row", {32, 4}},
                          {"by_column", {-9, 5, 40}},
                          {"average", {6}}};
  FOR_EACH_BACKEND(backend) {
    for (const DType dtype : {DType::bf16, DType::f16, DType::f32, DType::f64}) {
      if (backend.on_gpu() && dtype != DType::bf16) continue;
      CHECK(evaluate(program, {2, 3, dtype}, inputs, backend.context()) == expected);
    }
  }
}

TEST_CASE("A user's op gets the bits of the built-in op with its formula, along any axes") {
  Builder norm("norm"), soft("soft", {.one_axis = true, .flush_subnormals = true});
  const Value data = norm.input("x"), scores = soft.input("x");
  norm.output("y", moments(data, norm.option("eps", 1e-5)).normalized);
  const auto [top, total] = exp_sum(scores);
  soft.output("y", exp(scores - top) * select(total == 0, 0, 1 / total));

  FOR_EACH_CPU_BACKEND(backend) {
    const Context context = backend.context();
    const Array x(DType::f16, {3, 20, 17}), own(DType::f32, {3, 20, 17}),
        y(DType::f32, {3, 20, 17});
    write(x.tensor(), with_random_inputs(norm.build(), {60, 17}).at("x"));
    const std::map<std::string, Tensor> tensors = {{"x", x.tensor()}, {"y", own.tensor()}};
    rowjit::run({norm.build(), tensors, {{"eps", 0.5}}, 1}, {&context});
    layer_norm({.x = x.tensor(), .y = y.tensor(), .eps = 0.5, .axis = 1}, {&context});
    CHECK(compare_bits(read(own.tensor()), read(y.tensor())) == "");
    rowjit::run({soft.build(), tensors, {}, 1}, {&context});
    softmax({.x = x.tensor(), .y = y.tensor(), .axis = 1}, {&context});
    CHECK(compare_bits(read(own.tensor()), read(y.tensor())) == "");
  }
}

TEST_CASE("A call of a user's op is checked") {
  Builder op("f");
  const Value x = op.input("x"), w = op.input("w", Per::column);
  op.input("unused");
  op.output("y", raw_moments(x, op.option("eps", 0)).normalized * w * op.option("gain"));
  std::array<float, 16> memory = {};
  const ProgramArgs good = {op.build(),
                            {{"x", Tensor(&memory[0], {2, 3})},
                             {"w", Tensor(&memory[6], {3})},
                             {"y", Tensor(&memory[9], {2, 3})}},
                            {{"gain", -1}}};
  const auto fault_after = [&](auto change) {
    ProgramArgs args = good;
    change(args);
    return refusal_of([&] { rowjit::run(args); });
  };
  using A = ProgramArgs;
  CHECK(fault_after([](A&) {}) == "no error");
  CHECK(fault_after([](A& a) { a.tensors.erase("w"); }) == "f: w: expected a tensor, got none");
  CHECK(fault_after([](A& a) { a.tensors.erase("y"); }) ==
        "f: y: expected at least one output, got none");
  CHECK(fault_after([](A& a) { a.tensors["z"] = {}; }) ==
        "f: z: there is no such tensor; expected one of x, w, unused, y");
  CHECK(fault_after([](A& a) { a.tensors["w"] = a.tensors["x"]; }) ==
        "f: w: expected shape [3], to go with x of shape [2, 3], got [2, 3]");
  CHECK(contains(fault_after([&](A& a) { a.tensors["y"] = Tensor(&memory[1], {2, 3}); }),
                 "f: y: expected memory apart from x"));
  CHECK(fault_after([](A& a) { a.options.clear(); }) ==
        "f: gain: expected a finite number, got none");
  CHECK(fault_after([](A& a) { a.options["eps"] = -1; }) ==
        "f: eps: expected a finite number of at least 0, got -1");
  CHECK(fault_after([](A& a) { a.options["gian"] = 1; }) == "f: gian: there is no such option");
}

TEST_CASE("A prepared user's op outlives its Program, and allocates nothing") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Context context = backend.context();
    const Array x(DType::f32, {2, 2}), y(DType::f32, {2});
    write(x.tensor(), Values{1, 2, 3, 4});
    const auto args_with = [&](double factor) {
      Builder op("column_sums");
      op.output("y", sum_across_rows(op.input("x") * op.option("k", 1)) * factor);
      return ProgramArgs{op.build(), {{"x", x.tensor()}, {"y", y.tensor()}}};
    };
    std::vector<std::byte> workspace(workspace_bytes(args_with(2), {&context}));
    const auto prepared = prepare(args_with(2), {&context, nullptr, workspace});
    CHECK(refusal_of([&] { prepared(args_with(3)); }) ==
          "column_sums: program: expected the one that was prepared, got another");
    prepared();
    CHECK(read(y.tensor()) == Values{8, 12});

    ProgramArgs again = args_with(2);
    again.options["k"] = 10;
    const std::uint64_t before = allocation_count();
    prepared(again);
    const std::uint64_t allocations = allocation_count() - before;
    CHECK((allocations == 0 || !backend.compiles()));
    CHECK(read(y.tensor()) == Values{80, 120});
  }
}

TEST_CASE("A user's op may read its own column sums, on any strides", "[formulas]") {
  Builder op("centered");
  const Value input = op.input("x");
  op.output("y", input - sum_across_rows(input) / op.row_count());
  FOR_EACH_BACKEND(backend) {
    const Array x(DType::f32, {4, 2}, {1, 4}), y(DType::f32, {4, 2}, {1, 4});
    write(x.tensor(), Values{1, 10, 2, 20, 3, 30, 6, 60});
    const Context context = backend.context();
    rowjit::run({op.build(), {{"x", x.tensor()}, {"y", y.tensor()}}}, {&context});
    CHECK(read(y.tensor()) == Values{-2, -20, -1, -10, 0, 0, 3, 30});
  }
}

TEST_CASE("A user's op may reduce what is the same in every row", "[formulas]") {
  Builder op("of_a_weight");
  const Value x = op.input("x"), w = op.input("w", Per::column), a = exp(w * 0.01) + 0.1;
  const Moments all = moments(w, 0);
  op.output("y", x * all.normalized);
  op.output("by_column", all.normalized + all.mean + sum_across_rows(sum(x)));
  op.output("peaks", select(a == max(a), 1, 0));
  op.output("rstd", all.rstd);
  const Program program = op.build();
  FOR_EACH_BACKEND(backend) {
    for (const Matrix matrix : {Matrix{0, 5, DType::f32}, Matrix{3, 70, DType::f32}}) {
      Named inputs = with_random_inputs(program, matrix);
      for (double& value : inputs["w"]) value = round_to(DType::f32, value + 1000);
      const Named exact = [&] {
        const ScopedDevice on_the_cpu({});
        return evaluate(program, {matrix.rows, matrix.cols}, inputs);
      }();
      CHECK(std::ranges::count(exact.at("peaks"), 1) == 1);
      for (const auto& [name, values] : evaluate(program, matrix, inputs, backend.context())) {
        CAPTURE(matrix.rows, name);
        CHECK(compare_near(values, exact.at(name), 5e-7) == "");
      }
    }
  }
}

TEST_CASE("Equal programs share a kernel, and no other program ever gets it") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const auto scales = [](const Context& context, int factor) {
      return evaluate(scale_by(factor), {1, 1, DType::f32}, {{"x", {1}}}, context).at("y")[0] ==
             factor;
    };
    // Each Program is gone before the next is made, which the allocator would give its address.
    const Context context = backend.context();
    for (int i = 0; i < 40; ++i) CHECK(scales(context, i % 20));
    CHECK(context.stats().compiles == 20);

    const Context small = backend.context({.cache_capacity = 2});
    CHECK(failures_among_threads([&](int thread) {
            bool right = true;
            for (int i = 0; i < 20; ++i) right &= scales(small, 100 + (i + thread) % 7);
            return right;
          }) == 0);

    std::weak_ptr<const ir::UserOp> op;
    {
      const Program first = scale_by(1000);
      op = detail::IrAccess::op(first).weak_from_this();
      CHECK(scales(small, 1000));
    }
    CHECK(!op.expired());
    CHECK((scales(small, 1) && scales(small, 2) && op.expired()));
  }
}

TEST_CASE("A program's text is normal, and parses back to it") {
  const std::string text =
      "rowjit-ir 1\nop f\none_axis\nrow_axis row\ncolumn_axis col\ninput x float [row col]\n"
      "input keep bool [col]\noutput y float [row col]\nscalar k 0.1\nscalar gain\n";
  Builder op("f", {.one_axis = true});
  const Value x = op.input("x"), k = op.option("k", 0.1), unused = exp(x) * op.option("gain");
  op.output("y", select(op.mask("keep", Per::column), x * k, sqrt(Value(4)) + 1));
  const Program program = op.build();
  CHECK(program.name() == "f");
  CHECK(program.text().starts_with(text));
  const Program typed = Program::parse(
      "rowjit-ir 1\nop f\none_axis\nrow_axis r\ncolumn_axis c\noutput y f16 [r c]\n"
      "input x bf16 [r c]\ninput keep bool [c]\nscalar k 1e-1\nscalar gain\n%one = constant 1\n"
      "%two = constant 2\n%three = add %one %two\n%k = scalar k\n%x = load x\n%kx = mul %x %k\n"
      "%b = load keep\n%0 = constant 0\n%keep = less %0 %b\n%y = select %keep %kx %three\n%_ = "
      "store y %y\n");
  CHECK(typed.text() == program.text());
  for (const Program& other : {program, every_kind(), grad(every_kind(), {.wrt = {"x", "s"}})})
    CHECK(Program::parse(other.text()).text() == other.text());
}

TEST_CASE("A fault in a formula names its node, its line or its output") {
  using V = const Value&;
  CHECK(fault_of([](Builder&, V x) { return select(x, x, 0); }) ==
        "f: %2 (select): argument 1 must be a bool, got a float");
  CHECK(fault_of([](Builder&, V x) { return moments(x, mean(x)).rstd; }) ==
        "f: %6 (moments): eps must not vary over any axis");
  CHECK(contains(fault_of([](Builder&, V x) { return x < 0; }), "f: y: expected a float"));
  CHECK(fault_of([](Builder&, V x) { return x + Builder("g").input("x"); }) ==
        "f: expected a value of this builder, got %0 of another, named g");
  CHECK(fault_of([](Builder&, V) { return sum(1); }) ==
        "sum: expected a value of a Builder, got only numbers");
  CHECK(fault_of([](Builder& op, V) { return op.option("x"); }) == "f: 'x' is declared twice");
  CHECK(contains(fault_of([](Builder& op, V) { return op.input("Weight"); }), "got 'Weight'"));
  CHECK(contains(fault_of([](Builder& op, V) { return op.input("cols"); }), "another name"));
  CHECK(contains(fault_of([](Builder& op, V) { return op.option("k", 1e60); }), "f32 can hold"));
  CHECK(contains(refusal_of([] { return Builder("f").build(); }), "f: expected a float input"));
  CHECK(fault_of([](Builder& op, V x) {
          op.output("fine", x);
          return sum_across_rows(x) * sum(sum_across_rows(x));
        }) ==
        "f: y: jit: cannot compile a result for each column that needs a reduction along rows");

  CHECK(fault_of_text("%1 = larger %x %x") == "ir: line 7: larger: only built-in ops may use it");
  CHECK(fault_of_text("%1 = integer 1") == "ir: line 7: integer: only built-in ops may use it");
  CHECK(fault_of_text("input n u8 []") == "ir: line 7: 'n': expected floats, bools or i64, got u8");
  CHECK(contains(fault_of_text("input u float [col row]"), "in the order of their declarations"));
  CHECK(fault_of_text("scalar k one") == "ir: line 7: expected a number, got 'one'");
  CHECK(fault_of_text("%1 = max [row] %x\n%2 = store y %1") ==
        "own_op: line 7: max: expected the column axis alone");
  CHECK(fault_of_text("row_axis batch\n%1 = store y %x") ==
        "own_op: expected one row_axis, and then one column_axis");
}

TEST_CASE("A program past a limit is refused") {
  const auto repeated = [](int times, auto step) {
    return fault_of([&](Builder& op, const Value& x) {
      Value y = x;
      for (int i = 0; i < times; ++i) y = step(op, y, i);
      return y;
    });
  };
  using V = const Value&;
  const auto longer = [](Builder&, V y, int) { return y * y; };
  CHECK(repeated(1'000'000'000, longer) == "f: %1024 (mul): more than 1024 nodes");
  CHECK(repeated(255, longer) == "f: %256 (store): a chain of more than 256 nodes");
  CHECK(contains(repeated(33, [](Builder&, V y, int) { return y - sum(y); }),
                 "(sum): more than 32 reductions"));
  CHECK(repeated(9, [](Builder& op, V y, int i) {
          return y * op.option("k" + std::to_string(i));
        }) == "f: 'k8': more than 8 options");
  CHECK(contains(
      repeated(99, [](Builder& op, V y, int i) { return y * op.input("t" + std::to_string(i)); }),
      "tensors"));
  CHECK(fault_of_text(std::string(1 << 20, '\n')) == "ir: more than 1048576 bytes of text");
  std::string nodes;
  for (int i = 0; i < 2000; ++i) nodes += "%" + std::to_string(i) + " = neg %x\n";
  CHECK(fault_of_text(nodes) == "ir: line 1030: more than 1024 nodes");
}

}  // namespace rowjit::test
