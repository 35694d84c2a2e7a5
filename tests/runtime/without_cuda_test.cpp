// The same binary serves a machine with CUDA and one without.
#include <dlfcn.h>

#include <fstream>
#include <sstream>

#include "tests/support/check.hpp"
#include "tests/support/child.hpp"

namespace rowjit::test {
namespace {

std::string mapped_files() {
  std::ostringstream text;
  text << std::ifstream("/proc/self/maps").rdbuf();
  return text.str();
}

TEST_CASE("calls on the CPU load no CUDA library", "[runtime]") {
  if (!is_fresh_process()) return rerun_in_fresh_process();
  for (const std::string_view op : kPlainOps) {
    const Problem problem(op, {3, 5});
    solve_and_check(problem, Context());
    const Operands operands(problem);
    workspace_bytes_of(operands.call(), {});
    PreparedOp(operands.call(), {})();
  }
  const std::array libraries = {"libcuda.so", "libnvrtc.so"};
  for (const char* library : libraries) CHECK_FALSE(contains(mapped_files(), library));
  if (!gpu_available()) return;
  for (const char* library : libraries) CHECK(contains(mapped_files(), library));
}

TEST_CASE("without a driver a tensor on a GPU is told what is missing", "[runtime]") {
  if (!is_fresh_process()) return rerun_in_fresh_process();
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) {
    WARN("Skipping a test that needs a machine without a CUDA driver");
    return;
  }
  const Array array(DType::f32, {3, 5});
  const Tensor tensor(array.tensor().data(), DType::f32, {3, 5}, {}, gpu());
  const std::string message =
      error_of([&] { softmax({.x = tensor, .y = tensor}); }, ErrorCode::unsupported);
  CAPTURE(message);
  CHECK((contains(message, "libcuda.so.1") || contains(message, "has no CUDA back end")));
  solve_and_check(Problem("softmax", {3, 5}), Context());
}

}  // namespace
}  // namespace rowjit::test
