// Drivers that fail, are old, or have GPUs unlike the usual one. Only the stand-in can play them.
#include <fmt/format.h>

#include <cctype>
#include <set>

#include "tests/cuda/driver.hpp"
#include "tests/cuda/samples.hpp"
#include "tests/support/child.hpp"

namespace rowjit::test {
namespace {

/// Runs `action` with a call of the driver set to fail. Empty if that call never came.
std::optional<Error> error_if_failing(const char* name, int nth, CUresult code,
                                      const std::function<void()>& action) {
  const stand_in::Control& control = *stand_in_control();
  std::optional<Error> error;
  control.fail_call(name, nth, code);
  try {
    action();
  } catch (const Error& caught) {
    error = caught;
  }
  const bool failed = control.clear_failures() == 0;
  const std::string diagnostic = control.diagnostic();
  control.clear_fault();
  INFO("call " << nth << " of " << (name != nullptr ? name : "any") << ": " << diagnostic);
  if (nth != 0) CHECK(error.has_value() == failed);
  return error;
}

/// The first word that starts with "cu" and a capital.
std::string function_in(std::string_view message) {
  for (std::size_t at = 0; at + 2 < message.size(); ++at) {
    if (!message.substr(at).starts_with("cu") || std::isupper(message[at + 2]) == 0) continue;
    std::size_t end = at;
    while (end < message.size() && std::isalnum(message[end]) != 0) ++end;
    return std::string(message.substr(at, end - at));
  }
  return {};
}

TEST_CASE("each call of the driver that fails is reported by name, and does no harm", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    std::set<std::string> names;
    for (const Problem& problem : {summing_problem().slice(0, 9), split_problem().slice(0, 1),
                                   Problem("softmax", {1, 12288})}) {
      const Results expected = solve_and_check(problem, context);
      // In a new context, the module and the scratch memory are yet to be made.
      const auto attempt = [&](const char* name, int nth) {
        const ScopedContext own(0, ScopedContext::Kind::kOwn);
        const Stream stream(own);
        const OwnOperands operands(problem);
        const auto call = [&] {
          run(operands.call(), {.context = &context, .stream = stream.get()});
        };
        const std::optional<Error> error = error_if_failing(name, nth, CUDA_ERROR_UNKNOWN, call);
        CHECK(current_context() == own.get());
        call();
        REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), expected));
        return error;
      };
      INFO(problem.describe());
      int nth = 1;
      while (const std::optional<Error> error = attempt(nullptr, nth++)) {
        INFO(error->what());
        CHECK(error->code() == ErrorCode::device_error);
        CHECK(contains(error->what(), "CUDA_ERROR_UNKNOWN"));
        const std::string name = function_in(error->what());
        REQUIRE_FALSE(name.empty());
        if (!names.insert(name).second) continue;
        // So the name is that of the function which failed.
        const std::optional<Error> again = attempt(name.c_str(), 1);
        REQUIRE(again.has_value());
        CHECK(function_in(again->what()) == name);
      }
    }
    CAPTURE(names);
    for (const char* name : {"cuLaunchKernel", "cuFuncSetAttribute", "cuModuleGetFunction",
                             "cuEventRecord", "cuMemAlloc"}) {
      CAPTURE(name);
      CHECK(names.contains(name));
    }
  }
}

TEST_CASE("a device that is out of memory says so", "[cuda]") {
  ON_THE_STAND_IN(backend) {
    const Context context = backend.context();
    const ScopedContext own(0, ScopedContext::Kind::kOwn);
    const OwnOperands operands(summing_problem());
    const std::optional<Error> error =
        error_if_failing("cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY,
                         [&] { run(operands.call(), {.context = &context}); });
    REQUIRE(error.has_value());
    CHECK(error->code() == ErrorCode::out_of_memory);
  }
}

/// The library learns about the machine once, so each machine needs a process. Tells whether this
/// is one of them.
bool is_on_one_of(const std::vector<std::vector<std::string>>& machines) {
  if (is_fresh_process()) return gpu_available();
  ON_THE_STAND_IN(backend) {
    for (const std::vector<std::string>& variables : machines) rerun_in_fresh_process(variables);
  }
  return false;
}

void check_on_this_gpu(const std::vector<Problem>& problems) {
  const ScopedDevice device(gpu());
  for (const Problem& problem : problems) solve_and_check(problem, Context());
}

/// The tensors are never touched, so they need no memory.
std::string message_of_a_call(ErrorCode code) {
  const Tensor tensor(reinterpret_cast<void*>(4096), DType::f32, {3, 5}, {}, gpu());
  const std::string message = error_of([&] { softmax({.x = tensor, .y = tensor}); }, code);
  stand_in_control()->clear_fault();
  return message;
}

TEST_CASE("a driver that fails at its start is tried again", "[cuda]") {
  if (!is_on_one_of({{}})) return;
  const Problem problem = small_problem();
  const ScopedContext primary;
  const OwnOperands operands(problem);
  const auto call = [&] { run(operands.call(), {}); };
  for (const char* name : {"cuInit", "cuDeviceGetCount", "cuDeviceGetAttribute"}) {
    const std::optional<Error> error = error_if_failing(name, 1, CUDA_ERROR_UNKNOWN, call);
    REQUIRE(error.has_value());
    CHECK(function_in(error->what()) == name);
  }
  call();
  REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
}

TEST_CASE("a driver without a device says so", "[cuda]") {
  if (!is_on_one_of({{"STAND_IN_DEVICES=0"}})) return;
  const std::string message = message_of_a_call(ErrorCode::unsupported);
  CAPTURE(message);
  CHECK(contains(message, "found no GPU"));
}

TEST_CASE("a driver older than CUDA 12 is refused with both versions", "[cuda]") {
  if (!is_on_one_of({{"STAND_IN_DRIVER_VERSION=11080"}})) return;
  const std::string message = message_of_a_call(ErrorCode::unsupported);
  CAPTURE(message);
  CHECK(contains(message, "11.8"));
  CHECK(contains(message, "12"));
}

// That driver refuses the PTX of any later NVRTC.
TEST_CASE("a driver older than NVRTC gets machine code", "[cuda]") {
  if (!is_on_one_of({{"STAND_IN_DRIVER_VERSION=12000", "STAND_IN_REFUSE_NEWER_CUBINS=0"}})) return;
  check_on_this_gpu({small_problem()});
}

// No cubin runs on that GPU.
TEST_CASE("a GPU newer than NVRTC gets PTX", "[cuda]") {
  if (!is_on_one_of({{"STAND_IN_ARCH=990", "STAND_IN_DRIVER_VERSION=99000"}})) return;
  check_on_this_gpu({small_problem(), split_problem()});
}

TEST_CASE("a driver that can load nothing of this NVRTC is refused with both versions", "[cuda]") {
  if (CUDA_VERSION < 13000) {
    WARN("Skipping a test that needs NVRTC 13");
    return;
  }
  if (!is_on_one_of({{"STAND_IN_DRIVER_VERSION=12040"},
                     {"STAND_IN_DRIVER_VERSION=12040", "STAND_IN_ARCH=990"}})) {
    return;
  }
  const ScopedDevice device(gpu());
  const Operands operands(small_problem());
  const std::string message = error_of([&] { run(operands.call(), {}); }, ErrorCode::unsupported);
  stand_in_control()->clear_fault();
  CAPTURE(message);
  CHECK(contains(message, "12.4"));
  CHECK(contains(message, fmt::format("NVRTC {}.", CUDA_VERSION / 1000)));
  CHECK(operands.unwritten());
}

TEST_CASE("each kind of launch works on other GPUs", "[cuda]") {
  if (!is_on_one_of({{"STAND_IN_ARCH=80", "STAND_IN_MULTIPROCESSORS=108"},
                     {"STAND_IN_ARCH=75", "STAND_IN_MULTIPROCESSORS=40"}})) {
    return;
  }
  check_on_this_gpu(sample_problems());
}

}  // namespace
}  // namespace rowjit::test
