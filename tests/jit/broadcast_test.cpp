// Inputs of a formula that broadcast to the data, and their summed gradients.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tests/support/backend.hpp"
#include "tests/support/cases.hpp"
#include "tests/support/own_op.hpp"

namespace rowjit::test {
namespace {

/// y = (x * a + b * b) * c, where c has a value for each column.
Program modulation(bool one_axis = false) {
  Builder op("modulate", {.one_axis = one_axis});
  const Value x = op.input("x"), a = op.input("a"), b = op.input("b");
  op.output("y", (x * a + b * b) * op.input("c", Per::column));
  return op.build();
}

/// The element of a tensor that goes with an element of the data, both in row-major order.
std::size_t element_for(std::int64_t element, const Dims& data, const Dims& shape) {
  std::int64_t own = 0, stride = 1;
  for (int back = 1; back <= shape.size(); element /= data[data.size() - back++]) {
    const std::int64_t extent = shape[shape.size() - back];
    own += extent == 1 ? 0 : element % data[data.size() - back] * stride;
    stride *= extent;
  }
  return own;
}

/// With size 1 for each bit of `pattern`. With `is_short`, such axes at the start are left off.
Dims repeated(const Dims& data, unsigned pattern, bool is_short = false) {
  Dims shape;
  for (int axis = 0; axis < data.size(); ++axis) {
    const bool repeats = (pattern >> axis & 1) != 0;
    if (!repeats || !is_short || shape.size() > 0) shape.push_back(repeats ? 1 : data[axis]);
  }
  return shape;
}

Dims column_major(const Dims& shape) {
  Dims strides;
  std::int64_t stride = 1;
  for (const std::int64_t extent : shape) {
    strides.push_back(stride);
    stride *= std::max<std::int64_t>(extent, 1);
  }
  return strides;
}

struct Form {
  Dims data, a, b;
  int axis = -1;
  bool one_axis = false;
  DType dtype = DType::f32;
  bool transposed = false;
  bool whole_numbers = true;  ///< Then every order of a sum gives the same result.
};

/// A call of `modulation`, and one of its backward.
struct Calls {
  explicit Calls(const Form& given) : form(given) {
    const int rank = form.data.size(), first = (form.axis + rank) % rank;
    Dims columns;
    for (int axis = first; axis < rank; ++axis) {
      const bool is_column = axis == first || !form.one_axis;
      if (is_column) columns.push_back(form.data[axis]);
      spread_columns.push_back(is_column ? form.data[axis] : 1);
    }
    Random random(7);
    for (const auto& [name, shape] : std::map<std::string, Dims>{
             {"x", form.data}, {"a", form.a}, {"b", form.b}, {"c", columns}, {"y", form.data}}) {
      const std::string input = name == "y" ? "dy" : name, output = name == "y" ? name : "d" + name;
      for (const std::string& each : {input, output})
        arrays.try_emplace(each, form.dtype, shape, form.transposed ? column_major(shape) : Dims());
      Values values(element_count(shape));
      for (double& value : values)
        value = form.whole_numbers ? std::round(random.uniform(-3, 3)) : random.uniform(-3, 3);
      write(arrays.at(input).tensor(), values);
      inputs[input] = read(arrays.at(input).tensor());
      backward.tensors[input] = arrays.at(input).tensor();
      if (name != "y") forward.tensors[input] = arrays.at(input).tensor();
      (name == "y" ? forward : backward).tensors[output] = arrays.at(output).tensor();
    }
  }

  [[nodiscard]] Named outputs() const {
    Named found;
    for (const auto& [name, array] : arrays) {
      if (!inputs.contains(name)) found[name] = read(array.tensor());
      CHECK(array.gaps_intact());
    }
    return found;
  }

  [[nodiscard]] Named results(const Context& context) const {
    run(forward, {.context = &context});
    run(backward, {.context = &context});
    return outputs();
  }

  [[nodiscard]] Named exact() const {
    const Values &x = inputs.at("x"), &a = inputs.at("a"), &b = inputs.at("b"), &c = inputs.at("c");
    Values y(x.size()), dx(x.size()), da(a.size()), db(b.size()), dc(c.size());
    for (std::int64_t i = 0; i < std::ssize(x); ++i) {
      const std::size_t j = element_for(i, form.data, form.a),
                        k = element_for(i, form.data, form.b);
      const std::size_t column = element_for(i, form.data, spread_columns);
      const double dy = inputs.at("dy")[i], inner = x[i] * a[j] + b[k] * b[k];
      y[i] = inner * c[column];
      dx[i] = dy * c[column] * a[j];
      da[j] += dy * c[column] * x[i];
      db[k] += dy * c[column] * 2 * b[k];
      dc[column] += dy * inner;
    }
    Named all = {{"y", y}, {"dx", dx}, {"da", da}, {"db", db}, {"dc", dc}};
    for (auto& [name, values] : all) {
      for (double& value : values) value = round_to(form.dtype, value);
    }
    return all;
  }

  Form form;
  Dims spread_columns;  ///< The shape of c, as it broadcasts to the data.
  std::map<std::string, Array> arrays;
  Named inputs;
  ProgramArgs forward = {modulation(form.one_axis), {}, {}, form.axis};
  ProgramArgs backward = {grad(forward.program), {}, {}, form.axis};
};

void check_form(const Form& form, const Context& context) {
  CAPTURE(to_string(form.data), to_string(form.a), to_string(form.b), form.axis, form.transposed);
  const Calls calls(form);
  const Named got = calls.results(context);
  for (const auto& [name, values] : calls.exact()) {
    CAPTURE(name);
    CHECK(std::ranges::equal(got.at(name), values));
  }
}

}  // namespace

TEST_CASE("Inputs broadcast in every pattern, and their gradients are summed", "[broadcast]") {
  const Dims data = {3, 7, 2, 5};
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    for (unsigned pattern = 0; pattern < 16; ++pattern) {
      const Dims a = repeated(data, pattern), b = repeated(data, (5 * pattern + 3) % 16, true);
      check_form({data, a, b}, context);
      check_form({.data = data, .a = b, .b = a, .axis = -2, .transposed = true}, context);
      check_form({.data = data, .a = a, .b = b, .axis = 1, .one_axis = true}, context);
    }
  }
}

TEST_CASE("The terms of a summed gradient are not rounded to its dtype", "[broadcast]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    for (const DType dtype : {DType::bf16, DType::f16, DType::f64}) {
      if (dtype == DType::f64 && backend.on_gpu()) continue;
      check_form({.data = {2, 300, 9}, .a = {2, 1, 9}, .b = {300, 1}, .dtype = dtype}, context);
    }
    // Each term is 1 + 2^-9 or -1, and bf16 would round the first to 1.
    Builder op("product");
    const Value x = op.input("x");
    op.output("y", (x + 0x1p-9 * select(x > 0, 1, 0)) * op.input("w"));
    const Array data(DType::bf16, {2, 1}), one(DType::bf16, {1}), sum(DType::bf16, {1});
    write(data.tensor(), Values{1, -1});
    write(one.tensor(), Values{1});
    run({grad(op.build(), {.wrt = {"w"}}),
         {{"x", data.tensor()}, {"dy", one.tensor()}, {"dw", sum.tensor()}}},
        {.context = &context});
    CHECK(read(sum.tensor()) == Values{0x1p-9});
  }
}

// A simulated GPU takes these in several slices.
TEST_CASE("Gradients are summed over many rows", "[broadcast]") {
  const Dims data = {2, 181, 5, 160};
  FOR_EACH_BACKEND(backend) {
    if (backend.emulated) continue;
    const Context context = backend.context(Specialize::never, 2);
    check_form({data, {2, 1, 1, 160}, {5, 160}}, context);
    check_form({data, {181, 1, 160}, {2, 1, 5, 1}}, context);
    if (!backend.on_gpu()) check_form({{3, 1 << 18}, {1 << 18}, {3, 1}}, context);
  }
}

TEST_CASE("A gradient that is summed over nothing is 0", "[broadcast]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    check_form({{2, 0, 5}, {2, 1, 5}, {0, 1}}, context);
    check_form({{2, 3, 0}, {3, 1}, {2, 1, 0}}, context);
  }
}

TEST_CASE("A summed gradient has the same bits for any threads and strides", "[broadcast]") {
  Form form = {
      .data = {3, 403, 6, 100}, .a = {3, 1, 1, 100}, .b = {6, 100}, .whole_numbers = false};
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Calls calls(form);
    const Named first = calls.results(backend.context()), exact = calls.exact();
    for (const char* const name : {"da", "db"}) {
      // The sums are of 1,209 and of 2,418 terms of about 5.
      for (std::size_t i = 0; i < exact.at(name).size(); ++i)
        REQUIRE(std::abs(first.at(name)[i] - exact.at(name)[i]) < 5e-4);
    }
    CHECK((calls.results(backend.context(Specialize::always, 3)) == first));
    Form transposed = form;
    transposed.transposed = true;
    CHECK((Calls(transposed).results(backend.context(Specialize::never, 2)) == first));
  }
}

TEST_CASE("A prepared call takes other patterns, in the workspace that it asked for",
          "[broadcast]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    const Calls first({.data = {4, 50, 8}, .a = {4, 1, 8}, .b = {50, 8}, .dtype = DType::bf16});
    std::vector<std::byte> workspace(workspace_bytes(first.backward, {.context = &context}));
    const auto prepared = prepare(first.backward, {.context = &context, .workspace = workspace});
    const std::uint64_t made = kernels_made(context);
    // In the last, da is no sum, which in bf16 takes another kernel.
    for (const std::int64_t length : {50, 17, 2, 1}) {
      const Calls calls(
          {.data = {3, length, 8}, .a = {3, 1, 8}, .b = {length, 8}, .dtype = DType::bf16});
      prepared(calls.backward);
      for (const char* const name : {"da", "db"})
        CHECK(calls.outputs().at(name) == calls.exact().at(name));
      CHECK((kernels_made(context) == made) == (length > 1));
    }
  }
}

TEST_CASE("Only inputs broadcast, and a gradient has the shape of its input", "[broadcast]") {
  const Calls calls({{2, 3, 4}, {2, 1, 4}, {3, 4}});
  const auto refusal = [&](ProgramArgs args, const std::string& name, const Dims& shape) {
    const Array other(DType::f32, shape);
    args.tensors[name] = other.tensor();
    return refusal_of([&] { run(args); });
  };
  CHECK(refusal(calls.forward, "a", {2, 4}) ==
        "modulate: a: expected a shape that broadcasts to [2, 3, 4], to go with x of shape "
        "[2, 3, 4], got [2, 4]");
  CHECK(refusal(calls.forward, "a", {1, 2, 3, 4}).starts_with("modulate: a: expected a shape"));
  CHECK(refusal(calls.forward, "y", {3, 4}).starts_with("modulate: y: expected shape [2, 3, 4]"));
  CHECK(refusal(calls.backward, "dx", {3, 4}).starts_with("modulate_backward: dx: expected shape"));
  CHECK(refusal(calls.backward, "da", {2, 3, 4}) ==
        "modulate_backward: da: expected shape [2, 1, 4], that of a, got [2, 3, 4]");
  CHECK(refusal(calls.backward, "db", {4}) ==
        "modulate_backward: db: expected shape [3, 4], that of b, got [4]");
}

}  // namespace rowjit::test
