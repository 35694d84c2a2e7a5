// Config::verify. A wrong kernel is planted in a store, under the name of the right one.
#include <rowjit/detail/gpu.hpp>

#include "cache/store.hpp"
#include "runtime/store/kernels.hpp"
#include "runtime/store/manifest.hpp"
#include "tests/support/family_check.hpp"
#include "tests/support/keyed_check.hpp"
#include "tests/support/process_state.hpp"

namespace rowjit::test {
namespace {

void plant(const Backend& backend, const std::string& dir, const char* right, const char* wrong) {
  const runtime::Target target = backend.on_gpu()
                                     ? runtime::Target{.arch = detail::list_gpus().at(0).arch}
                                     : runtime::Target{backend.isa};
  const auto kernel_of = [&](const char* text) {
    runtime::Descriptor kernel = runtime::parse_manifest(text, "text", "").at(0).descriptor;
    kernel.cols = class_of(*kernel.op, target, kernel.layout, kernel.cols.min);
    return kernel;
  };
  cache::Entry entry = entry_for(kernel_of(right), target);
  entry.code = compile_for_store(kernel_of(wrong), target);
  cache::Store(dir).write(entry);
}

TEST_CASE("verification catches a wrong kernel before it writes anything", "[store]") {
  FOR_EACH_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    const std::string store = folder / "store";
    plant(backend, store, "softmax cols=7", "log_softmax cols=7");
    const Context context =
        backend.context({.specialize = Specialize::never, .cache_dir = store, .verify = true});
    const Problem problem(Op::softmax, {9, 7});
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
    CHECK(solve(problem, backend.context({.cache_dir = store}))[Arg::y][0] < 0);

    plant(backend, store, "top_k cols=7", "top_k cols=7 largest=false");
    const Array values(DType::f32, {9, 2}), indices(DType::i64, {9, 2});
    const TopKArgs best = {operands.call().tensors[Arg::x], values.tensor(), indices.tensor(), 2};
    error_of([&] { top_k(best, {&context}); }, ErrorCode::wrong_kernel);
  }
}

TEST_CASE("verification catches a wrong update, and leaves the table", "[store]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const TemporaryFolder folder;
    plant(backend, folder / "store", "sparse_sgd cols=2", "sparse_sgd cols=2 grads=bf16");
    const Context context = backend.context({.cache_dir = folder / "store", .verify = true});
    std::vector<float> table = {1, 2, 3, 4};
    const std::vector<float> grads = {0.5, 0.25};
    const std::int64_t key = 1;
    const SparseSgdArgs args = {{table.data(), {2, 2}}, {&key, {1}}, {grads.data(), {1, 2}}, 0.1};
    error_of([&] { sparse_sgd(args, {&context}); }, ErrorCode::wrong_kernel);
    CHECK(table == std::vector<float>{1, 2, 3, 4});
  }
}

TEST_CASE("verification passes right kernels once each, even where terms cancel", "[store]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_jit_backends())) {
    const Context context = backend.context({.verbose = 1, .verify = true});
    const std::string log = standard_error_of([&] {
      for (int round = 0; round < 2; ++round) {
        // The true dx is 0.
        Problem flat(Op::layer_norm_backward, {9, 300});
        solve(flat.set(Arg::dy, {1e4 / 3}).set(Arg::weight, {1}), context);
        solve_and_check(KeyedProblem(KeyedOp::adam, random_keys(50, 20), 20, 8), context);
        if (backend.on_gpu()) continue;
        for (const DType dtype : kNarrowDTypes) {
          for (const Op op : kOps) {
            const Problem problem(op, {19, 45}, dtype);
            solve_and_check(problem, context, Arrangement::scattered(problem).in_place(problem));
          }
          FamilyProblem loss("cross_entropy", {19, 45}, dtype, {.label_smoothing = 0.1, .k = 2});
          if (round == 0)
            check_bad_data(FamilyProblem(loss).set("target", {45}), context, {"target"});
          solve_and_check(loss.spoil(), context);
          solve_and_check(FamilyProblem("softmax", {19, 45}, dtype).spoil(), context);
        }
      }
    });
    std::uint64_t verified = 0;
    for (std::size_t at = 0; (at = log.find("rowjit: verified ", at)) != std::string::npos; ++at)
      ++verified;
    CHECK(verified == context.stats().compiles);
  }
}

}  // namespace
}  // namespace rowjit::test
