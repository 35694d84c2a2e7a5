// Config::verify. A wrong kernel is planted in a store, under the name of the right one.
#include "cache/store.hpp"
#include "runtime/cuda/tooling.hpp"
#include "runtime/kernels/backend.hpp"
#include "runtime/kernels/store/kernels.hpp"
#include "runtime/kernels/store/manifest.hpp"
#include "tests/support/check.hpp"
#include "tests/support/own_op.hpp"
#include "tests/support/process_state.hpp"

namespace rowjit::test {
namespace {

/// `right` and `wrong` are manifests of one kernel.
void plant(const Backend& backend, const std::string& dir, const std::string& right,
           const std::string& wrong) {
  const runtime::Target target = backend.on_gpu()
                                     ? runtime::Target{.arch = runtime::list_gpus().at(0).arch}
                                     : runtime::Target{backend.isa};
  const auto kernel_of = [&](const std::string& text) {
    runtime::ManifestEntry wanted = runtime::parse_manifest(text, "text", "").at(0);
    runtime::Descriptor& kernel = wanted.descriptor;
    kernel.cols = backend_of(target)
                      .kernels_of(*kernel.op)
                      .size_class(target, kernel.layout, kernel.cols.min);
    return wanted;
  };
  cache::Entry entry = entry_for(kernel_of(right).descriptor, target);
  entry.code = compile_for_store(kernel_of(wrong).descriptor, target);
  cache::Store(dir).write(entry);
}

TEST_CASE("verification catches a wrong kernel before it writes anything", "[store]") {
  FOR_EACH_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    const std::string store = folder / "store";
    plant(backend, store, "softmax cols=7", "log_softmax cols=7");
    const Context context =
        backend.context({.specialize = Specialize::never, .cache_dir = store, .verify = true});
    const Problem problem("softmax", {9, 7});
    const Operands operands(problem);
    for (int call = 0; call < 2; ++call) {
      const std::string message =
          error_of([&] { run(operands.call(), {&context}); }, ErrorCode::wrong_kernel);
      CAPTURE(message);
      CHECK(contains(message, "..8' is wrong: element 0 of y is -"));
    }
    if (!backend.on_gpu())
      error_of([&] { PreparedOp(operands.call(), {&context})(); }, ErrorCode::wrong_kernel);
    CHECK(operands.unwritten());
    // Unverified, it runs.
    CHECK(solve(problem, backend.context({.cache_dir = store}))["y"][0] < 0);

    plant(backend, store, "top_k cols=7", "top_k cols=7 largest=false");
    const Array values(DType::f32, {9, 2}), indices(DType::i64, {9, 2});
    const TopKArgs best = {operands["x"], values.tensor(), indices.tensor(), 2};
    error_of([&] { top_k(best, {&context}); }, ErrorCode::wrong_kernel);
  }
}

TEST_CASE("verification catches a wrong kernel beside masked columns and ignored rows", "[store]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    const Context context = backend.context({.cache_dir = folder / "store", .verify = true});
    constexpr float kMasked = -std::numeric_limits<float>::infinity();
    std::vector<float> x = {1, 2, kMasked, 0, 1, kMasked}, y(6);
    const Tensor in(x.data(), {2, 3}), out(y.data(), {2, 3});
    plant(backend, folder / "store", "softmax cols=3 scale causal",
          "log_softmax cols=3 scale causal");
    error_of([&] { softmax({.x = in, .y = out, .scale = 0.3, .causal = true}, {&context}); },
             ErrorCode::wrong_kernel);

    const std::string loss = "cross_entropy cols=3 label_smoothing grad";
    plant(backend, folder / "store", loss, loss + "=bf16");
    const std::vector<std::int64_t> target = {1, -100};
    float mean = 0;
    x[2] = 3;
    const CrossEntropyArgs args = {.logits = in,
                                   .target = {target.data(), {2}},
                                   .loss = {&mean, {}},
                                   .grad = out,
                                   .label_smoothing = 0.1};
    error_of([&] { cross_entropy(args, {&context}); }, ErrorCode::wrong_kernel);
  }
}

TEST_CASE("verification catches a wrong update, and leaves the table", "[store]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    // The rows are wide enough for the kernel to read the gradients itself.
    plant(backend, folder / "store", "sparse_sgd cols=16", "sparse_sgd cols=16 grads=bf16");
    const Context context = backend.context({.cache_dir = folder / "store", .verify = true});
    std::vector<float> table(32, 3);
    const std::vector<float> grads(16, 0.25);
    const std::int64_t key = 1;
    const SparseSgdArgs args = {{table.data(), {2, 16}}, {&key, {1}}, {grads.data(), {1, 16}}, 0.1};
    error_of([&] { sparse_sgd(args, {&context}); }, ErrorCode::wrong_kernel);
    CHECK(table == std::vector<float>(32, 3));
  }
}

TEST_CASE("verification passes right kernels once each, even where terms cancel", "[store]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_jit_backends())) {
    const Context context = backend.context({.verbose = 1, .verify = true});
    const std::string log = standard_error_of([&] {
      for (int round = 0; round < 2; ++round) {
        // The true dx is 0.
        Problem flat("layer_norm_backward", {9, 300});
        solve(flat.set("dy", {1e4 / 3}).set("weight", {1}), context);
        solve_and_check(with_keys("sparse_adam", random_keys(50, 20), 20, 8), context);
        if (backend.on_gpu()) continue;
        for (const DType dtype : kNarrowDTypes) {
          for (const std::string_view op : kPlainOps) {
            const Problem problem(op, {19, 45}, dtype);
            solve_and_check(problem, context, Placement{Order::scattered}.overwriting());
          }
          Problem loss = with_all_inputs("cross_entropy", {19, 45}, dtype,
                                         {{"label_smoothing", 0.1}, {"top_k", 2}});
          if (round == 0) check_bad_data(Problem(loss).set("target", {45}), context, {"target"});
          solve_and_check(loss.spoil(), context);
          solve_and_check(with_all_inputs("softmax", {19, 45}, dtype).spoil(), context);
        }
      }
    });
    std::uint64_t verified = 0;
    for (std::size_t at = 0; (at = log.find("rowjit: verified ", at)) != std::string::npos; ++at)
      ++verified;
    CHECK(verified == context.stats().compiles);
  }
}

using FormulaOfX = std::function<Value(const Value&)>;

Program program_for(const FormulaOfX& formula) {
  Builder op("f");
  op.output("y", formula(op.input("x")));
  return op.build();
}

struct Delicate {
  const char* name;
  FormulaOfX formula;
  Values row;  ///< On which f32 is far from f64.
};

std::vector<Delicate> delicate_formulas() {
  using V = const Value&;
  return {
      {"a term is absorbed", [](V x) { return (x + 1e8) - 1e8; }, {1, 2, 3, 0.5}},
      {"the result is 0 for any input", [](V x) { return x / 3 * 3 - x / 7 * 7; }, {5, 13, 31, 62}},
      {"a row's sum cancels", [](V x) { return sum(x - mean(x)); }, {1000.5, 1001, 1004.25}},
      {"a close comparison", [](V x) { return select(x + 1e-9 > x, 5, x); }, {1, 2, 3, 4}},
      {"a threshold that f32 rounds", [](V x) { return select(x > 0.1, 1, 0); }, {0.1F, 1, -1, 0}},
      {"a tie in f32 alone",
       [](V x) { return select(x + 64 == max(x + 64), 1, 0); },
       {1, 1 + 0x1p-22, 0, -1}},
      {"a square overflows", [](V x) { return sqrt(x * x); }, {0x1p80, 1, 2, 3}},
      {"inf over inf", [](V x) { return exp(x) / (1 + exp(x)); }, {100, 0, 1, 2}},
      {"a square underflows", [](V x) { return x / sqrt(x * x); }, {0x1p-80, 1, 2, 3}},
      {"part of a sum overflows",
       [](V x) { return sum(x); },
       {0x1p127, -0x1p127, 0x1p127, -0x1p127}},
      {"a root of a rounding error", [](V x) { return sqrt((x + 1e8) - 1e8 - 1); }, {2, 3, 2, 3}},
  };
}

TEST_CASE("verification accepts what rounding and overflow make of a formula", "[store]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    for (const auto& [name, formula, row] : delicate_formulas()) {
      CAPTURE(name);
      const Program program = program_for(formula);
      const auto on = [&, &x = row](DType dtype, const Context& context) {
        return evaluate(program, {1, std::ssize(x), dtype}, {{"x", x}}, context)["y"];
      };
      const Values got = on(DType::f32, backend.context());
      CHECK(got != on(DType::f64, backend.context()));
      CHECK(compare_bits(on(DType::f32, backend.context({.verify = true})), got) == "");
    }
  }
}

TEST_CASE("verification accepts the built-in ops where their terms cancel", "[store]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context({.cache_capacity = 0, .verify = true});
    // Each gradient of a row of one is 0, or nearly.
    for (const OpCases& op : all_op_cases()) {
      if (has_option(table_of(op.name), "axis")) solve_and_check(Problem(op.name, {8, 1}), context);
    }

    // The gradient sums to 0 in f32 and to 1 in f64, and Adam divides it by its own size.
    std::vector<float> grads = {1e8, 1, -1e8}, table(1), m(1), v(1);
    const std::vector<std::int64_t> keys(3);
    sparse_adam({.table = {table.data(), {1, 1}},
                 .m = {m.data(), {1, 1}},
                 .v = {v.data(), {1, 1}},
                 .keys = {keys.data(), {3}},
                 .grads = {grads.data(), {3, 1}},
                 .step = 1,
                 .lr = 0.1},
                {&context});
    CHECK(table[0] == 0);
  }
}

TEST_CASE("verification catches a small fault beside masks, ties and overflows", "[store]") {
  using V = const Value&;
  const double lowest = std::numeric_limits<float>::lowest();
  const FormulaOfX scaled_softmax = [](V x) {
    const auto [top, total] = exp_sum(x * 0.75);
    return exp(x * 0.75 - top) / total;
  };
  const std::vector<Delicate> cases = {
      {"-inf", scaled_softmax, {1, -ir::kInfinity, 2, 3}},
      {"the lowest number", scaled_softmax, {1, lowest, 2, 3}},
      {"a tie", [](V x) { return select(x == max(x), 1, 0) * x; }, {3, 3, 1, 2}},
      {"an overflow elsewhere", [](V x) { return sqrt(x * x); }, {0x1p80, 0x1p60, 0x1p60, 0}},
      {"cancelling", [](V x) { return x - mean(x); }, {100, 101, 102, 104}},
  };
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const auto refusal = [&](const FormulaOfX& right, const FormulaOfX& wrong, const Values& row) {
      const TemporaryFolder folder;
      const auto manifest = [](const FormulaOfX& formula) {
        return "define @f\n" + program_for(formula).text() + "end\n@f cols=4";
      };
      plant(backend, folder / "store", manifest(right), manifest(wrong));
      const Context context = backend.context({.cache_dir = folder / "store", .verify = true});
      return refusal_of(
          [&] { evaluate(program_for(right), {1, 4, DType::f32}, {{"x", row}}, context); });
    };
    for (const Delicate& one : cases) {
      CAPTURE(one.name);
      // Where the tensor's mean square hides a small fault, a large one must still show.
      const double factor = one.row[0] == 0x1p80 ? 0x1p20 : 1.001;
      const FormulaOfX wrong = [&](V x) { return one.formula(x) * factor; };
      CHECK(contains(refusal(one.formula, wrong, one.row), "is wrong: element"));
    }
    const FormulaOfX loses_nan = [](V x) { return select(x > 0, x * x, 0); };
    CHECK(contains(refusal([](V x) { return x * x; }, loses_nan, {1, kNan, 2, 3}),
                   "element 1 of y is 0"));
  }
}

}  // namespace
}  // namespace rowjit::test
