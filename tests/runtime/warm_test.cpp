// Record, warm, and run with nothing but the store.
#include <numeric>
#include <rowjit/warm.hpp>

#include "ir/ops/list.hpp"
#include "runtime/cuda/tooling.hpp"
#include "runtime/kernels/store/kernels.hpp"
#include "runtime/kernels/store/manifest.hpp"
#include "tests/support/check.hpp"
#include "tests/support/own_op.hpp"
#include "tests/support/process_state.hpp"
#include "tests/support/threads.hpp"

namespace rowjit::test {
namespace {

Warmed warm_on(const Backend& backend, WarmArgs args) {
  const Context context = backend.context({.num_threads = 2});
  if (!backend.on_gpu()) args.targets = {backend.name()};
  if (backend.on_gpu()) args.targets = {"sm_" + std::to_string(runtime::list_gpus().at(0).arch)};
  return warm(args, {&context});
}

Program centering() {
  Builder op("centered");
  const Value x = op.input("x");
  op.output("y", x - mean(x));
  return op.build();
}

/// Each kind of Plan, with its results checked. A GPU gets one of each.
void run_every_kind(const Backend& backend, const Context& context, std::int64_t cols) {
  for (const std::string_view op : kPlainOps) {
    if (backend.on_gpu() && op != "layer_norm_backward") continue;
    const Problem problem(op, {19, cols}, DType::bf16);
    solve_and_check(problem, context);
    if (!backend.on_gpu()) solve_and_check(problem, context, {Order::transposed});
  }
  solve_and_check(with_all_inputs("cross_entropy", {19, cols}, DType::f32, {{"top_k", 1}}),
                  context);
  for (const std::string_view op : {"unique", "sparse_adam"})
    solve_and_check(with_keys(op, random_keys(50, 20), 20, cols), context);

  const Array x(DType::f32, {cols}), best(DType::i64, {1});
  Values ramp(cols);
  std::iota(ramp.begin(), ramp.end(), 0);
  write(x.tensor(), ramp);
  argmax({.x = x.tensor(), .indices = best.tensor()}, {&context});
  CHECK(read_integers(best.tensor()) == Integers{cols - 1});
  const Values y = evaluate(centering(), {1, cols, DType::f32}, {{"x", ramp}}, context).at("y");
  CHECK(compare_near({y[0]}, {-ramp.back() / 2}, 1e-6) == "");
}

TEST_CASE("a recording warms a store that runs every kind of op with no compile", "[store]") {
  FOR_EACH_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    const std::string store = folder / "store", manifest = folder / "run.txt";
    // A GPU writes its kernels as it goes, and all its lengths would take minutes.
    const bool any_cols = !backend.on_gpu();
    run_every_kind(backend, backend.context({.cache_dir = store, .record = manifest}), 7);
    const Warmed warmed =
        warm_on(backend, {.manifest = manifest, .dir = store, .any_cols = any_cols});
    CHECK((warmed.present > 0) == backend.on_gpu());
    CHECK(warm_on(backend, {.manifest = manifest, .dir = store, .check = true}).missing.empty());

    const Context context = backend.context({.jit = Jit::cache_only, .cache_dir = store});
    for (const std::int64_t cols : {5, 100, 3001}) {
      if (cols == 5 || (any_cols && (cols == 100 || !backend.emulated)))
        run_every_kind(backend, context, cols);
    }
    const Stats stats = context.stats();
    CHECK(stats.compiles + stats.interpreted_calls == 0);
    CHECK(stats.disk_hits == stats.entries);
  }
}

TEST_CASE("a stored kernel gives the bits of a compiled one, also prepared or split", "[store]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    warm_on(backend, {.text = "softmax cols=any\nsoftmax cols=100", .dir = folder / "store"});
    const Context context = backend.context(
        {.jit = Jit::cache_only, .num_threads = 4, .verbose = 1, .cache_dir = folder / "store"});
    const std::string log = standard_error_of([&] {
      for (const Dims& shape : {Dims{9, 100}, Dims{9, 101}, Dims{1, 300'000}}) {
        const Problem problem("softmax", shape);
        const Results expected = solve(problem, backend.context());
        const Operands operands(problem);
        const GuardedBuffer workspace(workspace_bytes_of(operands.call(), {&context}), Edge::end,
                                      1);
        PreparedOp(operands.call(), {.context = &context, .workspace = workspace.bytes()})();
        CHECK(compare_bits(operands.results(), expected) == "");
      }
    });
    CAPTURE(log);
    CHECK(contains(log, "loaded softmax dtype=f32 cols=100 for"));
    CHECK(contains(log, "layout=split"));
    CHECK_FALSE(contains(log, "compiled"));
  }
}

TEST_CASE("an ordinary call takes a warmed exact kernel once its length is hot", "[store]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_jit_backends())) {
    const TemporaryFolder folder;
    warm_on(backend, {.text = "softmax_backward cols=3", .dir = folder / "store"});
    const Context context =
        backend.context({.jit = Jit::cache_only, .cache_dir = folder / "store"});
    std::vector<std::uint64_t> loads, misses;
    for (const std::int64_t cols : {3, 3, 3, 4, 4, 4, 4}) {
      solve(Problem("softmax_backward", {25'000, cols}), context);
      loads.push_back(context.stats().disk_hits);
      misses.push_back(context.stats().misses);
    }
    CHECK(loads == std::vector<std::uint64_t>{1, 2, 2, 2, 2, 2, 2});
    // The store is asked only once for the kernel that it lacks.
    CHECK(misses == std::vector<std::uint64_t>{1, 2, 2, 2, 3, 3, 3});
    // For other strides a prepared call on a GPU holds a kernel, which is warmed too.
    const Operands operands(Problem("softmax_backward", {9, 3}));
    CHECK_NOTHROW(PreparedOp(operands.call(), {&context})());
  }
}

TEST_CASE("cache-only names what is missing, and never interprets", "[store]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_backends())) {
    const TemporaryFolder folder;
    const Context context = backend.context({.jit = Jit::cache_only, .cache_dir = folder / "none"});
    for (const DType dtype : {DType::f16, DType::f64}) {
      if (dtype == DType::f64 && backend.on_gpu()) continue;
      const Operands operands(Problem("softmax", {3, 8}, dtype));
      const std::string message =
          error_of([&] { run(operands.call(), {&context}); }, ErrorCode::missing_kernel);
      CAPTURE(message);
      CHECK(contains(message, backend.compiles() ? "..8' for " : "the back end is portable"));
      CHECK(operands.unwritten());
    }
    CHECK(context.stats().compiles + context.stats().interpreted_calls == 0);
    error_of([&] { warm({.text = "softmax cols=8"}, {&context}); }, ErrorCode::invalid_setting);
  }
}

TEST_CASE("a context without a store rebuilds one in place", "[store]") {
  const TemporaryFolder folder;
  const Context context;
  warm({.text = "softmax cols=2", .targets = {"avx2"}, .dir = folder / "store"}, {&context});
  const Warmed done = warm({.manifest = folder / "store", .targets = {"avx512"}}, {&context});
  CHECK(done.dir == folder / "store");
  CHECK(done.compiled == 1);
}

TEST_CASE("threads share a store and a recording through a cache of two", "[store]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    std::size_t reports = 0;
    const Warmed warmed = warm_on(backend, {.text = "softmax cols=1..100",
                                            .dir = folder / "store",
                                            .progress = [&](std::size_t done, std::size_t) {
                                              reports += done == reports + 1;
                                            }});
    CHECK(reports == warmed.compiled);
    const Context context = backend.context({.jit = Jit::cache_only,
                                             .cache_capacity = 2,
                                             .cache_dir = folder / "store",
                                             .record = folder / "run.txt"});
    CHECK(failures_among_threads([&](int thread) {
            bool right = true;
            for (int call = 0; call < 100; ++call) {
              std::vector<float> row(1 + (call * (thread + 1)) % 100);
              const Tensor tensor(row.data(), {row.size()});
              softmax({.x = tensor, .y = tensor}, {&context});
              right &= row.back() == 1 / static_cast<float>(row.size());
            }
            return right;
          }) == 0);
    CHECK(warm_on(backend, {.manifest = folder / "run.txt", .dir = folder / "store", .check = true})
              .present == warmed.compiled);
  }
}

TEST_CASE("every op's kernels are named by descriptors that parse back", "[store]") {
  for (const ir::Op* const op : ir::all_ops()) {
    const runtime::ManifestEntry wanted =
        runtime::parse_manifest(std::string(op->name) + " cols=any", "text", "").at(0);
    for (const runtime::Target target : {runtime::Target{Isa::avx512}, {.arch = 90}}) {
      for (const runtime::Descriptor& kernel : kernels_for(wanted, target)) {
        const cache::Entry entry = entry_for(kernel, target);
        CAPTURE(entry.descriptor);
        const runtime::Descriptor again = runtime::manifest_entry_of(entry).descriptor;
        CHECK((again.op == op && again.signature == kernel.signature &&
               again.layout == kernel.layout && again.cols == kernel.cols));
      }
    }
  }
}

TEST_CASE("explain follows a kernel from the compiler to memory, and compiles nothing", "[store]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    const Context context = backend.context({.cache_dir = folder / "store"});
    const auto says = [&](const char* part) {
      return contains(
          explain("layer_norm dtype=f16 cols=1000 weight bias mean rstd", {}, {&context}), part);
    };
    CHECK(says("from      the compiler"));
    CHECK(says("after 50000 rows"));
    warm_on(backend, {.text = "layer_norm dtype=f16 cols=999 weight bias mean rstd",
                      .dir = folder / "store"});
    CHECK(says("from      the store"));
    solve(Problem("layer_norm", {2, 1000}, DType::f16), context);
    CHECK(says("from      memory"));
    CHECK(context.stats().compiles + context.stats().hits == 0);
    CHECK(contains(explain("softmax dtype=f64 cols=8", {}, {&context}), "the interpreter runs") ==
          !backend.compiles());
  }
}

}  // namespace
}  // namespace rowjit::test
