// Casts in users' formulas, and their integer inputs and outputs.
#include <algorithm>
#include <cmath>
#include <limits>
#include <rowjit/ir.hpp>

#include "tests/support/check.hpp"
#include "tests/support/own_op.hpp"

namespace rowjit::test {
namespace {

using enum DType;

constexpr std::array kPers = {Per::element, Per::row, Per::column, Per::call};
constexpr std::array kNames = {"each", "by_row", "by_column", "once"};

Dims shape_of(Per per, std::int64_t rows, std::int64_t cols) {
  if (per == Per::element) return {rows, cols};
  return per == Per::call ? Dims() : Dims{per == Per::row ? rows : cols};
}

/// To the nearest integer of so many bits, with ties to even.
std::int64_t nearest(double x, int bits) {
  const long double limit = std::ldexp(1.0L, bits - 1), below = std::floor(x), rest = x - below;
  if (std::isnan(x)) return 0;
  const bool up = rest > 0.5 || (rest == 0.5 && std::fmod(below, 2) != 0);
  return static_cast<std::int64_t>(std::clamp(below + (up ? 1 : 0), -limit, limit - 1));
}

/// All are f32 values. The first few are what a short tensor gets.
Values hard_values(std::int64_t count) {
  const Values all = {2.5,        -1e30,       kNan,         0x1p31,          -3.5,
                      127.5,      -128.5,      126.5,        -0.25,           0.5,
                      0x1p63,     -0x1p63,     0x1p31 - 128, -0x1p31 - 256,   8388607.5,
                      1000.75,    HUGE_VAL,    -HUGE_VAL,    0x1p63 - 0x1p39, 65520,
                      1 + 0x1p-8, 1 + 0x1p-11, 1e-8};
  Values values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = round_to(f32, all[i % std::ssize(all)]);
  return values;
}

TEST_CASE("a cast rounds to even, saturates, and gives its dtype to an output", "[formulas]") {
  constexpr std::int64_t kRows = 25, kCols = 52;
  FOR_EACH_BACKEND(backend) for (const DType to : {i8, i32, i64, f16, bf16, f32}) {
    if (backend.on_gpu() && is_float(to) && to != bf16) continue;
    Builder op("casts");
    for (std::size_t i = 0; i < kPers.size(); ++i) {
      const Value value = cast(op.input(kNames[i], kPers[i]), to);
      op.output(std::string("cast_") + kNames[i], value);
      op.output(std::string("halved_") + kNames[i], value * 0.5);
    }
    const Program program = Program::parse(op.build().text());
    const Context context = backend.context();
    for (const DType from : {f32, f64})
      for (const std::int64_t step : {1, 2}) {
        if (backend.on_gpu() && (from == f64 || (step > 1 && to != i64))) continue;
        std::map<std::string, Array> arrays;
        ProgramArgs args = {program};
        for (std::size_t i = 0; i < kPers.size(); ++i) {
          const Dims shape = shape_of(kPers[i], kRows, kCols);
          const Dims strides = kPers[i] == Per::element ? Dims{kCols * step, step} : Dims();
          for (const std::string prefix : {"", "cast_", "halved_"}) {
            const std::string name = prefix + kNames[i];
            args.tensors[name] =
                arrays.try_emplace(name, prefix == "cast_" ? to : from, shape, strides)
                    .first->second.tensor();
          }
          write(args.tensors[kNames[i]], hard_values(element_count(shape)));
        }
        run(args, {.context = &context});
        for (const std::string name : kNames) {
          CAPTURE(name_of(from), name_of(to), step, name);
          Values expected = read(args.tensors[name]);
          Integers whole;
          for (double& x : expected) {
            whole.push_back(nearest(x, 8 * static_cast<int>(size_of(to))));
            x = is_float(to) ? round_to(to, x) : static_cast<double>(whole.back());
          }
          if (is_integer(to)) CHECK(read_integers(args.tensors["cast_" + name]) == whole);
          if (is_float(to)) CHECK(compare_bits(read(args.tensors["cast_" + name]), expected) == "");
          for (double& x : expected) x = round_to(from, x / 2);
          CHECK(compare_bits(read(args.tensors["halved_" + name]), expected) == "");
          CHECK(arrays.at("cast_" + name).gaps_intact());
        }
      }
    CHECK((context.stats().interpreted_calls == 0) == backend.compiles());
  }
}

TEST_CASE("any input of a formula may hold integers", "[formulas]") {
  Builder op("widen");
  const Value each = op.input("each"), by_row = op.input("by_row", Per::row);
  const Value by_column = op.input("by_column", Per::column), once = op.input("once", Per::call);
  op.output("y", each);
  op.output("others", select(each < 3, by_column, select(each < 9, by_row, once)));
  op.output("top", max(each));
  op.output("counted", sum_across_rows(select(each < 3, 1, 0)) + maximum(by_column, 100) * 0 +
                           minimum(abs(by_column), 7));
  const Program program = op.build();

  FOR_EACH_BACKEND(backend) for (const DType dtype : {i8, u8, i16, u16, i32, u32, i64, u64}) {
    const Context context = backend.context();
    if (backend.on_gpu() && dtype != i8 && dtype != u16 && dtype != i32 && dtype != u64) continue;
    const double low = round_to(dtype, -HUGE_VAL), high = round_to(dtype, HUGE_VAL);
    const auto numbers = [&](std::int64_t count) {
      Values values(count);
      for (std::int64_t i = 0; i < count; ++i)
        values[i] = i % 7 == 1 ? low : i % 7 == 0 ? high : static_cast<double>(i % 13);
      return values;
    };
    const auto as_f32 = [](double x) { return round_to(f32, x); };
    for (const auto& [rows, cols, step] :
         {std::array<std::int64_t, 3>{5, 40, 1}, {19, 37, 1}, {19, 37, 3}, {3, 2500, 1}}) {
      if (backend.on_gpu() && (cols > 40 || (step > 1 && dtype != i8 && dtype != u64))) continue;
      CAPTURE(name_of(dtype), cols, step);
      const Array x(dtype, {rows, cols}, {cols * step, step}), r(dtype, {rows}), c(dtype, {cols}),
          s(dtype, {});
      const Array y(f32, {rows, cols}), others(f32, {rows, cols}), top(f32, {rows}),
          counted(f32, {cols});
      for (const Array* input : {&x, &r, &c, &s}) {
        Integers bits;
        for (const double value : numbers(element_count(input->tensor().shape())))
          bits.push_back(value == high ? (dtype == u64   ? -1
                                          : dtype == i64 ? INT64_MAX
                                                         : to_integer(high))
                                       : to_integer(value));
        write_integers(input->tensor(), bits);
      }
      run({program,
           {{"each", x.tensor()},
            {"by_row", r.tensor()},
            {"by_column", c.tensor()},
            {"once", s.tensor()},
            {"y", y.tensor()},
            {"others", others.tensor()},
            {"top", top.tensor()},
            {"counted", counted.tensor()}}},
          {.context = &context});

      Values all = numbers(rows * cols), chosen(all.size()), counts = numbers(cols);
      for (double& count : counts) count = std::min(std::abs(count), 7.0);
      const Values of_rows = numbers(rows), of_columns = numbers(cols);
      for (std::int64_t i = 0; i < rows * cols; ++i) {
        chosen[i] = as_f32(all[i] < 3   ? of_columns[i % cols]
                           : all[i] < 9 ? of_rows[i / cols]
                                        : high);
        counts[i % cols] += all[i] < 3 ? 1 : 0;
        all[i] = as_f32(all[i]);
      }
      CHECK(read(y.tensor()) == all);
      CHECK(read(others.tensor()) == chosen);
      CHECK(read(top.tensor()) == Values(rows, as_f32(high)));
      CHECK(read(counted.tensor()) == counts);
    }
    CHECK((context.stats().interpreted_calls == 0) == backend.compiles());
  }
}

TEST_CASE("the slope of a cast is 1 to a float, and 0 to an integer", "[formulas]") {
  FOR_EACH_BACKEND(backend) {
    Builder op("f");
    const Value x = op.input("x");
    op.output("y", cast(x, bf16) * 3 + cast(x, i8) * x);
    const Named inputs = {{"x", {0.3, 2.5, -300, 1.001}}, {"dy", {1, 2, 1, 4}}};
    CHECK(evaluate(grad(op.build()), {1, 4, f32}, inputs, backend.context())["dx"] ==
          Values{3, 10, -125, 16});

    Builder only_integers("g");
    only_integers.output("y", cast(only_integers.input("x"), i32));
    CHECK(evaluate(grad(only_integers.build()), {1, 4, f32}, inputs, backend.context())["dx"] ==
          Values(4, 0));
  }
}

TEST_CASE("verification accepts a cast that rounding has moved to the next integer", "[store]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    Builder op("f");
    op.output("q", cast(op.input("x") + 1e-9, i8));
    const Array x(f32, {2}), q(i8, {2});
    write(x.tensor(), Values{0.5, 1.25});
    const Context context = backend.context({.verify = true});
    run({op.build(), {{"x", x.tensor()}, {"q", q.tensor()}}}, {.context = &context});
    CHECK(read_integers(q.tensor()) == Integers{0, 1});  // In f64 the first is 1.
  }
}

TEST_CASE("what is wrong with a cast is named") {
  Builder op("f");
  const Value x = op.input("x");
  CHECK(refusal_of([&] { cast(x, u8); }) ==
        "cast: expected f32, f16, bf16, i32, i64 or i8, got u8");
  CHECK(contains(refusal_of([&] { cast(x < 0, i8); }), "argument 1 must be a float"));
  op.output("q", cast(x, i8));
  op.output("y", cast(x, i8) * 1);
  const Program program = op.build();
  std::string text = program.text();
  CHECK(contains(text, "output q i8 [row col]\noutput y float [row col]\n"));
  text.replace(text.find("cast i8"), 7, "cast u8");
  CHECK(contains(refusal_of([&] { Program::parse(text); }),
                 "cast: expected f32, f16, bf16, i32, i64 or i8, got u8"));

  const Array in(f32, {2}), out(i32, {2});
  CHECK(refusal_of([&] { run({program, {{"x", in.tensor()}, {"q", out.tensor()}}}); }) ==
        "f: q: expected dtype i8, as it is a cast, got i32");
}

}  // namespace
}  // namespace rowjit::test
