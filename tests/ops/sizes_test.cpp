// Tensors with no elements, and offsets beyond 32 bits.
#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "runtime/cuda/tooling.hpp"
#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

/// A matrix in reserved address space, of which only the pages that hold elements are accessible.
/// On a GPU it is one allocation.
class SparseMatrix {
 public:
  SparseMatrix(DType dtype, const Dims& shape, const Dims& strides) {
    const auto offset = [&](std::int64_t row, std::int64_t col) {
      return static_cast<std::size_t>(((row * strides[0]) + (col * strides[1])) * size_of(dtype));
    };
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    size_ = offset(shape[0] - 1, shape[1] - 1) + page;
    if (is_gpu(current_device())) {
      on_gpu_ = runtime::gpu_allocate(current_device().index, size_);
      tensor_ = Tensor(on_gpu_.get(), dtype, shape, strides, current_device());
      return;
    }
    void* base =
        mmap(nullptr, size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(base != MAP_FAILED);
    tensor_ = Tensor(base, dtype, shape, strides);
    int failures = 0;
    for (std::int64_t row = 0; row < shape[0]; ++row) {
      for (std::int64_t col = 0; col < shape[1]; ++col) {
        std::byte* start = static_cast<std::byte*>(base) + (offset(row, col) / page * page);
        failures += mprotect(start, page, PROT_READ | PROT_WRITE) != 0;
      }
    }
    REQUIRE(failures == 0);
  }
  SparseMatrix(const SparseMatrix&) = delete;
  SparseMatrix& operator=(const SparseMatrix&) = delete;
  ~SparseMatrix() {
    if (!on_gpu_) munmap(tensor_.data(), size_);
  }

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

  void set(const Values& values) const {
    for (std::size_t i = 0; i < values.size(); ++i) write(element(i), {&values[i], 1});
  }

  [[nodiscard]] Values get() const {
    Values values(static_cast<std::size_t>(element_count(tensor_.shape())));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = read(element(i)).front();
    return values;
  }

 private:
  /// One at a time, since a copy from a GPU would bring the gaps along.
  [[nodiscard]] Tensor element(std::int64_t index) const {
    const std::int64_t cols = tensor_.shape()[1];
    const std::int64_t offset =
        (index / cols * tensor_.strides()[0]) + (index % cols * tensor_.strides()[1]);
    return {static_cast<std::byte*>(tensor_.data()) + (offset * size_of(tensor_.dtype())),
            tensor_.dtype(),
            {1},
            {},
            tensor_.device()};
  }

  std::size_t size_ = 0;
  std::shared_ptr<void> on_gpu_;
  Tensor tensor_;
};

void check_sparse(const Problem& problem, const Context& context, const Dims& strides) {
  INFO(problem.describe() << ", strides " << to_string(strides));
  const Operands operands(problem);
  Call call = operands.call();
  ByArg<std::optional<SparseMatrix>> matrices;
  for (const Arg arg : args_of(call.op)) {
    if (!has_full_shape(arg)) continue;
    call.tensors[arg] =
        matrices[arg].emplace(problem.dtype(arg), problem.shape(), strides).tensor();
  }
  for (const Arg arg : inputs_of(call.op)) {
    if (has_full_shape(arg)) matrices[arg]->set(problem.input(arg));
  }
  const Arg output = outputs_of(call.op).front();
  matrices[output]->set(Values(element_count(problem.shape()), kNan));
  run(call, {.context = &context});
  Results results = operands.results();
  results[output] = matrices[output]->get();
  REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, results));
}

TEST_CASE("offsets beyond 32 bits reach the right elements", "[ops][cases]") {
  constexpr std::int64_t kFar = std::int64_t{1} << 31;
  ON_THE_GPU(backend) FOR_EACH_OP(op) {
    const Context context = backend.context();
    if (!gpu_has_room(3 * ((4 * kFar) + 8192))) continue;
    // Aligned and not, strided or general, and general.
    check_sparse(Problem(op, {3, 8}, DType::f16), context, {kFar, 1});
    check_sparse(Problem(op, {3, 7}, DType::f16), context, {kFar, 1});
    check_sparse(Problem(op, {19, 3}, DType::f16), context, {1, kFar});
    check_sparse(Problem(op, {3, 3}, DType::f16), context, {kFar, 2});
  }
  FOR_EACH_CPU_BACKEND(backend) FOR_EACH_OP(op) {
    for (const Specialize specialize : {Specialize::never, Specialize::always}) {
      const Context context = backend.context(specialize);
      check_sparse(Problem(op, {3, 300}, DType::f16), context, {kFar, 1});
      check_sparse(Problem(op, {19, 3}, DType::f16), context, {1, kFar});
      if (backend.emulated && specialize == Specialize::always) continue;
      // The stride fits in 32 bits, but the extent of a tile does not.
      check_sparse(Problem(op, {backend.emulated ? 17 : 65, 40}), context, {kFar / 16, 1});
      check_sparse(Problem(op, {3, 3}), context, {kFar, 2});
    }
  }
}

TEST_CASE("tensors without elements need no memory", "[ops][cases]") {
  FOR_EACH_BACKEND(backend) FOR_EACH_OP(op) {
    const Context context = backend.context();
    for (const auto& [shape, axis] : {std::pair{Dims{2, 0}, 1},
                                      {{0, 4}, 1},
                                      {{0, 0}, 1},
                                      {{0}, 0},
                                      {{2, 4, 0}, 1},
                                      {{3, 0, 4}, 2}}) {
      const Problem problem(op, shape, DType::f32, axis);
      INFO(problem.describe());
      const Operands operands(problem);
      Call call = operands.call();
      for (const Arg arg : args_of(op)) {
        if (element_count(problem.shape(arg)) > 0) continue;
        call.tensors[arg] =
            Tensor(nullptr, problem.dtype(arg), problem.shape(arg), {}, backend.device);
      }
      run(call, {.context = &context});
      REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
      REQUIRE_NO_DIFFERENCE(operands.damage(problem));
    }
  }
}

TEST_CASE("a sum over no rows is zero, and a row of no columns has the statistics of zeros",
          "[ops][cases]") {
  FOR_EACH_BACKEND(backend) {
    const Results gradients = solve(Problem(Op::layer_norm_backward, {0, 4}), backend.context());
    CHECK(gradients[Arg::dweight] == Values(4, 0));
    CHECK(gradients[Arg::dbias] == Values(4, 0));
    const Results statistics =
        solve(Problem(Op::layer_norm, {2, 0}).set_eps(0.25), backend.context());
    CHECK(statistics[Arg::mean] == Values(2, 0));
    CHECK(statistics[Arg::rstd] == Values(2, 2));
  }
}

}  // namespace
}  // namespace rowjit::test
