// Wrong data and wrong arguments are named, and change nothing.
#include <cmath>

#include "tests/support/keyed_check.hpp"

namespace rowjit::test {
namespace {

using enum Part;

constexpr const char* kExpectedOfTableKeys =
    ": keys: expected -1, padding_idx, or keys of at least 0 and below ";

TEST_CASE("the first key beyond the bound is reported with its position", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    const std::string start =
        std::string(name_of(op)) + (op == KeyedOp::segment_sum ? ": ids: expected ids below "
                                    : is_optimizer(op)         ? kExpectedOfTableKeys
                                                               : ": keys: expected keys below ");
    const auto check_reported = [&](KeyedProblem problem, std::int64_t position,
                                    const Placement& placement = {}) {
      if (!is_optimizer(op) && op != KeyedOp::segment_sum) problem.set_bound();
      CHECK(data_error_of(problem, context, placement) ==
            start + std::to_string(problem.entries) + ", got " +
                std::to_string(problem.keys[position]) + " at position " +
                std::to_string(position));
    };
    check_reported(KeyedProblem(op, {0, -1, 2, 4}, 4), 3);
    check_reported(KeyedProblem(op, {-1, 0}, 0, 3), 1);
    check_reported(KeyedProblem(op, {1, 4}, 4, 0), 1);
    // Its low half would pass.
    check_reported(KeyedProblem(op, {(1LL << 32) + 1, 1}, 4, 3), 0);

    KeyedProblem many(op, skewed_keys(4500, 30), 30, 2);
    many.shape = {45, 100};
    many.keys[2345] = 31;
    many.keys[2346] = many.keys[2400] = many.keys[4499] = 30;
    check_reported(many, 2345, Placement(Spacing::transposed));
  }
}

TEST_CASE("to an optimizer, a negative key other than -1 is an error in the data", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP_IN(op, kOptimizers) {
    // The low halves of the last two would pass.
    for (const std::int64_t bad : Integers{-2, -4, -(1LL << 32) - 1, INT64_MIN}) {
      // With a table by index, and with hashing.
      for (const std::int64_t entries : {5, 600000}) {
        if (entries > 5 && bad != -4) continue;
        KeyedProblem problem(op, {3, -1, 1, bad, 3, -3}, entries);
        if (bad == -4) problem.options.padding_idx = 1;
        if (bad == -2 && !backend.on_gpu()) problem.set_dtype(keys, DType::i32);
        CHECK(data_error_of(problem, backend.context()) ==
              name_of(op) + (kExpectedOfTableKeys + std::to_string(entries)) + ", got " +
                  std::to_string(bad) + " at position 3");
      }
    }
  }
}

TEST_CASE("a key is checked against a bound that is too large for a table by index", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const DType dtype : {DType::i64, DType::i32}) {
    KeyedProblem problem(KeyedOp::unique, random_keys(9000, 1000), 2000000000);
    problem.set_bound().set_dtype(keys, dtype).options.sorted = dtype == DType::i32;
    for (const std::int64_t position : {8999, 77}) {
      problem.keys[position] = 2000000000;
      CHECK(data_error_of(problem, backend.context()) ==
            "unique: keys: expected keys below 2000000000, got 2000000000 at position " +
                std::to_string(position));
    }
  }
}

TEST_CASE("a tensor that holds a step below 1 is reported", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    KeyedProblem problem(KeyedOp::adam, {0, 2, 0}, 3, 4);
    const auto error_with = [&](DType step_dtype, DType lr_dtype, double number) {
      problem.set_dtype(step, step_dtype).set_dtype(lr, lr_dtype).options.step = number;
      return data_error_of(problem, backend.context());
    };
    const std::string start = "sparse_adam: step: expected a step of at least 1, got ";
    CHECK(error_with(DType::i64, DType::f32, 0) == start + "0");
    CHECK(error_with(DType::i32, DType::f16, -3) == start + "-3");
    CHECK(error_with(DType::f64, DType::bf16, 0.5) == start + "0.5");
    CHECK(error_with(DType::f64, DType::bf16, kNan) == start + "nan");
  }
}

TEST_CASE("a tensor that holds a negative or infinite lr is reported", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP_IN(op, kOptimizers) {
    if (backend.on_gpu() && op == KeyedOp::adagrad) continue;
    KeyedProblem problem(op, {0, 2, 0}, 3, 4);
    problem.set_dtype(lr, DType::f64);
    if (op == KeyedOp::adam) problem.set_dtype(step, DType::i64).set_dtype(lr, DType::f32);
    for (const auto& [number, text] :
         {std::pair{-0.5, "-0.5"}, {kInfinity, "inf"}, {kNan, "nan"}}) {
      problem.options.lr = number;
      CHECK(data_error_of(problem, backend.context()) ==
            std::string(name_of(op)) + ": lr: expected a finite number of at least 0, got " + text);
    }
  }
}

using Change = std::function<void(KeyedCall&)>;

Change retype(Part part, DType dtype) {
  return [=](KeyedCall& call) {
    Tensor& own = call.tensors[part];
    own = Tensor(own.data(), dtype, own.shape(), {}, own.device());
  };
}

Change reshape(Part part, const Dims& shape, const Dims& strides = {}) {
  return [=](KeyedCall& call) {
    Tensor& own = call.tensors[part];
    own = Tensor(own.data(), own.dtype(), shape, strides, own.device());
  };
}

Change move_onto(Part part, Part other) {
  return [=](KeyedCall& call) {
    Tensor& own = call.tensors[part];
    own = Tensor(call.tensors[other].data(), own.dtype(), own.shape(), {}, own.device());
  };
}

Change point_at(Part part, const void* data) {
  return [=](KeyedCall& call) {
    Tensor& own = call.tensors[part];
    own = Tensor(data, own.dtype(), own.shape(), {}, own.device());
  };
}

Change make_const(Part part) {
  return [=](KeyedCall& call) { point_at(part, call.tensors[part].data())(call); };
}

Change drop(const std::vector<Part>& parts) {
  return [=](KeyedCall& call) {
    for (const Part part : parts) call.tensors[part] = {};
  };
}

Change with(const KeyedOptions& options) {
  return [=](KeyedCall& call) { call.options = options; };
}

struct Mistake {
  KeyedOp op;
  Change change;
  std::string message;  ///< Its start, after the op's name.
};

/// In calls with 6 keys, a width of 4 and a table of 6 rows.
std::vector<Mistake> mistakes() {
  using enum KeyedOp;
  return {
      {unique, retype(keys, DType::f32), "keys: expected dtype i32 or i64, got f32"},
      {unique, retype(keys, DType::f64), "keys: expected dtype i32 or i64, got f64"},
      {unique, retype(values, DType::i32), "values: expected dtype i64, that of the keys"},
      {unique, retype(inverse, DType::i32), "inverse: expected dtype i64"},
      {unique, reshape(counts, {5}), "counts: expected shape [6]"},
      {unique, reshape(inverse, {2, 3}), "inverse: expected shape [6]"},
      {unique, reshape(count, {0}), "count: expected shape []"},
      {unique, reshape(keys, {-1}), "keys: expected no negative extent"},
      {unique, reshape(first, {6}, {0}), "first: expected elements that do not overlap"},
      {unique, move_onto(values, keys), "values: expected memory apart from keys"},
      {unique, move_onto(count, first), "count: expected memory apart from first"},
      {unique, make_const(values), "values: expected a writable tensor"},
      {unique, point_at(keys, nullptr), "keys: expected memory for shape [6]"},
      {unique, drop({keys}), "keys: expected a tensor, got none"},
      {unique, drop({values, inverse, counts, first, count}), "values, inverse, counts, first, "},
      {unique, with({.key_bound = -1}), "key_bound: expected 0 or more, got -1"},
      {segment_sum, retype(keys, DType::bf16), "ids: expected dtype i32 or i64"},
      {segment_sum, retype(rows, DType::i32), "rows: expected dtype f16 or bf16 or f32 or f64"},
      {segment_sum, reshape(rows, {5, 4}), "rows: expected shape [6, 4]"},
      {segment_sum, reshape(rows, {24}), "rows: expected 2 axes"},
      {segment_sum, reshape(sums, {6, 3}), "sums: expected shape [6, 4]"},
      {segment_sum, move_onto(sums, rows), "sums: expected memory apart from rows"},
      {segment_sum, with({.segments = 5}), "sums: expected shape [5, 4]"},
      {segment_sum, drop({sums}), "sums: expected at least one output"},
      {dedup_sum, reshape(sums, {5, 4}), "sums: expected shape [6, 4]"},
      {dedup_sum, move_onto(sums, rows), "sums: expected memory apart from rows"},
      {dedup_sum, with({.key_bound = -1}), "key_bound: expected 0 or more, got -1"},
      {sgd, with({.padding_idx = -1}), "padding_idx: expected 0 or more, got -1"},
      {adagrad, with({.padding_idx = -100}), "padding_idx: expected 0 or more, got -100"},
      {adam, with({.padding_idx = -100}), "padding_idx: expected 0 or more, got -100"},
      {sgd, retype(table, DType::i32), "table: expected dtype f16 or bf16 or f32 or f64"},
      {sgd, reshape(table, {2, 3, 4}), "table: expected 2 axes"},
      {sgd, reshape(table, {6, 4}, {2, 1}), "table: expected elements that do not overlap"},
      {sgd, reshape(rows, {6, 3}), "grads: expected shape [6, 4]"},
      {sgd, move_onto(rows, table), "grads: expected memory apart from table"},
      {sgd, make_const(table), "table: expected a writable tensor"},
      {sgd, with({.lr = kNan}), "lr: expected a finite number of at least 0, got none"},
      {sgd, with({.lr = -1}), "lr: expected a finite number of at least 0, got -1"},
      {sgd, with({.lr = 1e60}), "lr: expected 0 or a magnitude that f32 can hold"},
      {sgd, [](KeyedCall& call) { call.tensors[lr] = call.tensors[keys]; },
       "lr: expected shape []"},
      {adagrad, retype(v, DType::bf16), "state: expected dtype f32"},
      {adagrad, reshape(v, {5, 4}), "state: expected shape [6, 4]"},
      {adagrad, with({.eps = -1}), "eps: expected a finite number of at least 0"},
      {adam, drop({m}), "m: expected a tensor, got none"},
      {adam, retype(m, DType::f16), "m: expected dtype f32"},
      {adam, move_onto(v, m), "v: expected memory apart from m"},
      {adam, with({.step = kNan}), "step: expected a finite number of at least 1, got none"},
      {adam, with({.step = 0}), "step: expected a finite number of at least 1, got 0"},
      {adam, with({.betas = {1, 0.5}}),
       "beta1: expected a finite number of at least 0 and below 1"},
      {adam, with({.betas = {0.5, -0.5}}), "beta2: expected a finite number of at least 0 and"},
  };
}

TEST_CASE("a wrong argument beside keys is named, and nothing is written", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const auto& [op, change, start] : mistakes()) {
    const Context context = backend.context();
    const KeyedOperands operands(KeyedProblem(op, {0, 1, 0, 3, -1, 2}, 6, 4));
    const KeyedResults before = operands.results();
    KeyedCall call = operands.call();
    change(call);
    CAPTURE(start);
    const std::string message = error_of([&] { run(call, {.context = &context}); });
    CAPTURE(message);
    CHECK(message.starts_with(std::string(name_of(op)) + ": " + start));
    CHECK(error_of([&] { PreparedKeyedOp(call, {.context = &context}); }) == message);
    REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), before));
  }
}

TEST_CASE("step and lr have no default", "[keyed]") {
  float weight = 1, mean = 0, square = 0;
  const float gradient = 1;
  const std::int64_t key = 0;
  SparseAdamArgs args = {Tensor(&weight, {1, 1}), Tensor(&mean, {1, 1}), Tensor(&square, {1, 1}),
                         Tensor(&key, {1}), Tensor(&gradient, {1, 1})};
  CHECK(contains(error_of([&] { sparse_adam(args); }), "sparse_adam: step: expected"));
  args.step = 1;
  CHECK(contains(error_of([&] { sparse_adam(args); }), "sparse_adam: lr: expected"));
  CHECK(weight == 1);
  args.lr = 0.5;
  sparse_adam(args);
  CHECK(std::abs(weight - 0.5) < 1e-6);
}

TEST_CASE("more than 2^30 keys are not supported", "[keyed]") {
  const std::int32_t key = 0;
  std::int64_t distinct = 7;
  const UniqueArgs args = {.keys = Tensor(&key, {(1 << 30) + 1}, {0}),
                           .count = Tensor(&distinct, {})};
  CHECK(error_of([&] { rowjit::unique(args); }, ErrorCode::unsupported) ==
        "unique: keys: expected at most 2^30 keys, got 1073741825");
  CHECK(distinct == 7);
}

TEST_CASE("the ops on rows of floats refuse integers", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP(op) {
    const Context context = backend.context();
    const Operands operands(Problem(op, {3, 5}));
    std::vector<std::vector<Arg>> choices = {args_of(op)};
    for (const Arg arg : args_of(op)) choices.push_back({arg});
    for (const std::vector<Arg>& integers : choices) {
      Call call = operands.call();
      for (const Arg arg : integers) {
        Tensor& own = call.tensors[arg];
        own = Tensor(own.data(), DType::i32, own.shape(), {}, own.device());
      }
      const std::string message = error_of([&] { run(call, {.context = &context}); });
      CAPTURE(message);
      CHECK((contains(message, "expected dtype") && contains(message, "got i32")));
    }
    CHECK(operands.unwritten());
  }
}

}  // namespace
}  // namespace rowjit::test
