// Wrong data and wrong arguments are named, and change nothing.
#include <cmath>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

constexpr const char* kExpectedOfTableKeys =
    ": keys: expected -1, padding_idx, or keys of at least 0 and below ";

TEST_CASE("the first key beyond the bound is reported with its position", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_KEYED_OP(op) {
    const Context context = backend.context();
    const std::string start =
        std::string(op) + (op == "segment_sum" ? ": ids: expected ids below "
                           : is_optimizer(op)  ? kExpectedOfTableKeys
                                               : ": keys: expected keys below ");
    const auto check_reported = [&](Problem problem, std::int64_t position,
                                    const Placement& placement = {}) {
      if (!is_optimizer(op) && op != "segment_sum") problem.set_bound();
      CHECK(data_error_of(problem, context, placement) ==
            start + std::to_string(problem.entries()) + ", got " +
                std::to_string(problem.keys()[position]) + " at position " +
                std::to_string(position));
    };
    check_reported(with_keys(op, {0, -1, 2, 4}, 4), 3);
    check_reported(with_keys(op, {-1, 0}, 0, 3), 1);
    check_reported(with_keys(op, {1, 4}, 4, 0), 1);
    // Its low half would pass.
    check_reported(with_keys(op, {(1LL << 32) + 1, 1}, 4, 3), 0);

    Problem many = with_keys(op, skewed_keys(4500, 30), 30, 2);
    many.reshape_keys({45, 100});
    many.keys()[2345] = 31;
    many.keys()[2346] = many.keys()[2400] = many.keys()[4499] = 30;
    check_reported(many, 2345, Placement{Order::transposed});
  }
}

TEST_CASE("to an optimizer, a negative key other than -1 is an error in the data", "[keyed]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kOptimizers) {
    // The low halves of the last two would pass.
    for (const std::int64_t bad : Integers{-2, -4, -(1LL << 32) - 1, INT64_MIN}) {
      // With a table by index, and with hashing.
      for (const std::int64_t entries : {5, 600000}) {
        if (entries > 5 && bad != -4) continue;
        Problem problem = with_keys(op, {3, -1, 1, bad, 3, -3}, entries);
        if (bad == -4) problem.options["padding_idx"] = 1;
        if (bad == -2 && !backend.on_gpu()) problem.retype("keys", DType::i32);
        CHECK(data_error_of(problem, backend.context()) ==
              std::string(op) + (kExpectedOfTableKeys + std::to_string(entries)) + ", got " +
                  std::to_string(bad) + " at position 3");
      }
    }
  }
}

TEST_CASE("a key is checked against a bound that is too large for a table by index", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const DType dtype : {DType::i64, DType::i32}) {
    Problem problem = with_keys("unique", random_keys(9000, 1000), 2000000000);
    problem.set_bound().retype("keys", dtype).options["sorted"] = dtype == DType::i32;
    for (const std::int64_t position : {8999, 77}) {
      problem.keys()[position] = 2000000000;
      CHECK(data_error_of(problem, backend.context()) ==
            "unique: keys: expected keys below 2000000000, got 2000000000 at position " +
                std::to_string(position));
    }
  }
}

TEST_CASE("a tensor that holds a step below 1 is reported", "[keyed]") {
  FOR_EACH_BACKEND(backend) {
    Problem problem = with_keys("sparse_adam", {0, 2, 0}, 3, 4);
    const auto error_with = [&](DType step_dtype, DType lr_dtype, double number) {
      problem.retype("step", step_dtype).retype("lr", lr_dtype).options["step"] = number;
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
  FOR_EACH_BACKEND(backend) FOR_EACH_OP_IN(op, kOptimizers) {
    if (backend.on_gpu() && op == "sparse_adagrad") continue;
    Problem problem = with_keys(op, {0, 2, 0}, 3, 4);
    problem.retype("lr", DType::f64);
    if (op == "sparse_adam") problem.retype("step", DType::i64).retype("lr", DType::f32);
    for (const auto& [number, text] :
         {std::pair{-0.5, "-0.5"}, {kInfinity, "inf"}, {kNan, "nan"}}) {
      problem.options["lr"] = number;
      CHECK(data_error_of(problem, backend.context()) ==
            std::string(op) + ": lr: expected a finite number of at least 0, got " + text);
    }
  }
}

using Change = std::function<void(Call&)>;

Change retype(std::string_view part, DType dtype) {
  return [=](Call& call) {
    Tensor& own = call.tensors[part];
    own = Tensor(own.data(), dtype, own.shape(), {}, own.device());
  };
}

Change reshape(std::string_view part, const Dims& shape, const Dims& strides = {}) {
  return [=](Call& call) {
    Tensor& own = call.tensors[part];
    own = Tensor(own.data(), own.dtype(), shape, strides, own.device());
  };
}

Change move_onto(std::string_view part, std::string_view other) {
  return [=](Call& call) {
    Tensor& own = call.tensors[part];
    own = Tensor(call.tensors[other].data(), own.dtype(), own.shape(), {}, own.device());
  };
}

Change point_at(std::string_view part, const void* data) {
  return [=](Call& call) {
    Tensor& own = call.tensors[part];
    own = Tensor(data, own.dtype(), own.shape(), {}, own.device());
  };
}

Change make_const(std::string_view part) {
  return [=](Call& call) { point_at(part, call.tensors[part].data())(call); };
}

Change drop(const Names& parts) {
  return [=](Call& call) {
    for (const std::string_view part : parts) call.tensors[part] = {};
  };
}

Change with(const Options& options) {
  return [=](Call& call) {
    for (const auto& [name, value] : options) call.options[name] = value;
  };
}

struct Mistake {
  std::string_view op;
  Change change;
  std::string message;  ///< Its start, after the op's name.
};

/// In calls with 6 keys, a width of 4 and a table of 6 rows.
std::vector<Mistake> mistakes() {
  return {
      {"unique", retype("keys", DType::f32), "keys: expected an integer dtype, got f32"},
      {"unique", retype("keys", DType::f64), "keys: expected an integer dtype, got f64"},
      {"unique", retype("values", DType::i32), "values: expected dtype i64, that of the keys"},
      {"unique", retype("inverse", DType::i32), "inverse: expected dtype i64"},
      {"unique", reshape("counts", {5}), "counts: expected shape [6]"},
      {"unique", reshape("inverse", {2, 3}), "inverse: expected shape [6]"},
      {"unique", reshape("count", {0}), "count: expected shape []"},
      {"unique", reshape("keys", {-1}), "keys: expected no negative extent"},
      {"unique", reshape("first", {6}, {0}), "first: expected elements that do not overlap"},
      {"unique", move_onto("values", "keys"), "values: expected memory apart from keys"},
      {"unique", move_onto("count", "first"), "count: expected memory apart from first"},
      {"unique", make_const("values"), "values: expected a writable tensor"},
      {"unique", point_at("keys", nullptr), "keys: expected memory for shape [6]"},
      {"unique", drop({"keys"}), "keys: expected a tensor, got none"},
      {"unique", drop({"values", "inverse", "counts", "first", "count"}),
       "values, inverse, counts, first, "},
      {"unique", with({{"key_bound", -1}}), "key_bound: expected 0 or more, got -1"},
      {"segment_sum", retype("ids", DType::bf16), "ids: expected an integer dtype"},
      {"segment_sum", retype("rows", DType::i32), "rows: expected dtype f16 or bf16 or f32 or f64"},
      {"segment_sum", reshape("rows", {5, 4}), "rows: expected shape [6, 4]"},
      {"segment_sum", reshape("rows", {24}), "rows: expected 2 axes"},
      {"segment_sum", reshape("sums", {6, 3}), "sums: expected shape [6, 4]"},
      {"segment_sum", move_onto("sums", "rows"), "sums: expected memory apart from rows"},
      {"segment_sum", with({{"segments", 5}}), "sums: expected shape [5, 4]"},
      {"segment_sum", drop({"sums"}), "sums: expected at least one output"},
      {"dedup_sum", reshape("sums", {5, 4}), "sums: expected shape [6, 4]"},
      {"dedup_sum", move_onto("sums", "rows"), "sums: expected memory apart from rows"},
      {"dedup_sum", with({{"key_bound", -1}}), "key_bound: expected 0 or more, got -1"},
      {"sparse_sgd", with({{"padding_idx", -1}}), "padding_idx: expected 0 or more, got -1"},
      {"sparse_adagrad", with({{"padding_idx", -100}}),
       "padding_idx: expected 0 or more, got -100"},
      {"sparse_adam", with({{"padding_idx", -100}}), "padding_idx: expected 0 or more, got -100"},
      {"sparse_sgd", retype("table", DType::i32),
       "table: expected dtype f16 or bf16 or f32 or f64"},
      {"sparse_sgd", reshape("table", {2, 3, 4}), "table: expected 2 axes"},
      {"sparse_sgd", reshape("table", {6, 4}, {2, 1}),
       "table: expected elements that do not overlap"},
      {"sparse_sgd", reshape("grads", {6, 3}), "grads: expected shape [6, 4]"},
      {"sparse_sgd", move_onto("grads", "table"), "grads: expected memory apart from table"},
      {"sparse_sgd", make_const("table"), "table: expected a writable tensor"},
      {"sparse_sgd", with({{"lr", kNan}}), "lr: expected a finite number of at least 0, got none"},
      {"sparse_sgd", with({{"lr", -1}}), "lr: expected a finite number of at least 0, got -1"},
      {"sparse_sgd", with({{"lr", 1e60}}), "lr: expected 0 or a magnitude that f32 can hold"},
      {"sparse_sgd", [](Call& call) { call.tensors["lr"] = call.tensors["keys"]; },
       "lr: expected shape []"},
      {"sparse_adagrad", retype("state", DType::bf16), "state: expected dtype f32"},
      {"sparse_adagrad", reshape("state", {5, 4}), "state: expected shape [6, 4]"},
      {"sparse_adagrad", with({{"eps", -1}}), "eps: expected a finite number of at least 0"},
      {"sparse_adam", drop({"m"}), "m: expected a tensor, got none"},
      {"sparse_adam", retype("m", DType::f16), "m: expected dtype f32"},
      {"sparse_adam", move_onto("v", "m"), "v: expected memory apart from m"},
      {"sparse_adam", with({{"step", kNan}}),
       "step: expected a finite number of at least 1, got none"},
      {"sparse_adam", with({{"step", 0}}), "step: expected a finite number of at least 1, got 0"},
      {"sparse_adam", with({{"beta1", 1}, {"beta2", 0.5}}),
       "beta1: expected a finite number of at least 0 and below 1"},
      {"sparse_adam", with({{"beta1", 0.5}, {"beta2", -0.5}}),
       "beta2: expected a finite number of at least 0 and"},
  };
}

TEST_CASE("a wrong argument beside keys is named, and nothing is written", "[keyed]") {
  FOR_EACH_BACKEND(backend) for (const auto& [op, change, start] : mistakes()) {
    const Context context = backend.context();
    const Operands operands(with_keys(op, {0, 1, 0, 3, -1, 2}, 6, 4));
    const Results before = operands.results();
    Call call = operands.call();
    change(call);
    CAPTURE(start);
    const std::string message = error_of([&] { run(call, {.context = &context}); });
    CAPTURE(message);
    CHECK(message.starts_with(std::string(op) + ": " + start));
    CHECK(error_of([&] { PreparedOp(call, {.context = &context}); }) == message);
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
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    const Operands operands(Problem(op, {3, 5}));
    std::vector<Names> choices = {args_of(op)};
    for (const std::string_view arg : args_of(op)) choices.push_back({arg});
    for (const Names& integers : choices) {
      Call call = operands.call();
      for (const std::string_view arg : integers) {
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
