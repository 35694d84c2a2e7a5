// Tensors with no elements, and offsets beyond 32 bits.
#include <utility>

#include "tests/support/far_apart.hpp"

namespace rowjit::test {
namespace {

TEST_CASE("offsets beyond 32 bits reach the right elements", "[ops][cases]") {
  ON_THE_GPU(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    // Aligned and not, strided or general, and general.
    check_far_apart(Problem(op, {3, 8}, DType::f16), context, Dims{kFar, 1});
    check_far_apart(Problem(op, {3, 7}, DType::f16), context, Dims{kFar, 1});
    check_far_apart(Problem(op, {19, 3}, DType::f16), context, Dims{1, kFar});
    check_far_apart(Problem(op, {3, 3}, DType::f16), context, Dims{kFar, 2});
  }
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    for (const Specialize specialize : {Specialize::never, Specialize::always}) {
      const Context context = backend.context(specialize);
      check_far_apart(Problem(op, {3, 300}, DType::f16), context, Dims{kFar, 1});
      check_far_apart(Problem(op, {19, 3}, DType::f16), context, Dims{1, kFar});
      if (backend.emulated && specialize == Specialize::always) continue;
      // The stride fits in 32 bits, but the extent of a tile does not.
      check_far_apart(Problem(op, {backend.emulated ? 17 : 65, 40}), context, Dims{kFar / 16, 1});
      check_far_apart(Problem(op, {3, 3}), context, Dims{kFar, 2});
    }
  }
}

TEST_CASE("tensors without elements need no memory", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_PLAIN_OP(op) {
    const Context context = backend.context();
    for (const auto& [shape, axis] : {std::pair{Dims{2, 0}, 1},
                                      {{0, 4}, 1},
                                      {{0, 0}, 1},
                                      {{0}, 0},
                                      {{2, 4, 0}, 1},
                                      {{3, 0, 4}, 2}}) {
      check_with_null_pointers(Problem(op, shape, DType::f32, {{"axis", axis}}), context);
    }
  }
}

TEST_CASE("a sum over no rows is zero, and a row of no columns has the statistics of zeros",
          "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    const Results gradients = solve(Problem("layer_norm_backward", {0, 4}), backend.context());
    CHECK(gradients["dweight"] == Values(4, 0));
    CHECK(gradients["dbias"] == Values(4, 0));
    const Results statistics =
        solve(Problem("layer_norm", {2, 0}).set_option("eps", 0.25), backend.context());
    CHECK(statistics["mean"] == Values(2, 0));
    CHECK(statistics["rstd"] == Values(2, 2));
  }
}

}  // namespace
}  // namespace rowjit::test
