// A bad argument for a GPU is refused by name, before any write.
#include "tests/cuda/driver.hpp"
#include "tests/cuda/samples.hpp"

namespace rowjit::test {
namespace {

Tensor moved(const Tensor& tensor, void* data, Device device) {
  return {data, tensor.dtype(), tensor.shape(), tensor.strides(), device};
}

Call relabelled(Call call, Device device) {
  for (auto& [name, tensor] : call.tensors) tensor = moved(tensor, tensor.data(), device);
  return call;
}

/// A valid call, to be spoiled in one way at a time.
class Spoiler {
 public:
  explicit Spoiler(const Backend& backend, Problem problem = summing_problem())
      : problem_(std::move(problem)), operands_(problem_), context_(backend.context()) {}

  [[nodiscard]] const Call& call() const { return operands_.call(); }
  [[nodiscard]] Exec exec(std::span<std::byte> workspace = {}) const {
    return {.context = &context_, .workspace = workspace};
  }

  void check(const std::function<void()>& action, const std::vector<std::string>& parts,
             ErrorCode code = ErrorCode::invalid_argument) const {
    const std::string message = error_of(action, code);
    CAPTURE(message);
    CHECK(message.starts_with(std::string(problem_.op()) + ": "));
    for (const std::string& part : parts) CHECK(contains(message, part));
    // The library may have learnt of the fault from a call that the driver refused.
    if (stand_in_control() != nullptr) {
      CHECK(stand_in_counts().launches == launches_);
      stand_in_control()->clear_fault();
    }
    CHECK(operands_.unwritten());
    REQUIRE_NO_DIFFERENCE(operands_.damage(problem_));
  }

  /// Puts each argument in turn where `replace` says.
  void check_each(const std::function<Tensor(std::string_view, const Tensor&)>& replace) const {
    const PreparedOp prepared(call(), exec());
    for (const std::string_view arg : args_of(problem_.op())) {
      Call spoiled = call();
      spoiled.tensors[arg] = replace(arg, spoiled.tensors[arg]);
      check([&] { run(spoiled, exec()); }, {std::string(arg)});
      check([&] { prepared(spoiled); }, {std::string(arg)});
    }
  }

 private:
  Problem problem_;
  Operands operands_;
  Context context_;
  std::int64_t launches_ = stand_in_control() != nullptr ? stand_in_counts().launches : 0;
};

/// Where it does, host memory is as good as any.
bool gpu_reads_host_memory() {
  int reads = 0;
  CALL_DRIVER(cuDeviceGetAttribute, 2000, &reads, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0);
  return reads != 0;
}

Operands operands_on(Device device, const Problem& problem = summing_problem()) {
  const ScopedDevice scope(device);
  return Operands(problem);
}

TEST_CASE("tensors on different devices are refused", "[cuda]") {
  ON_THE_GPU(backend) {
    for (const Device other : {Device{}, gpu(1)}) {
      Spoiler(backend).check_each([&](std::string_view, const Tensor& tensor) {
        return moved(tensor, tensor.data(), other);
      });
    }
  }
}

TEST_CASE("memory that is not the device's own is refused", "[cuda]") {
  ON_THE_GPU(backend) {
    for (const Device other : {Device{}, gpu(1)}) {
      if (gpu_count() <= other.index || (!is_gpu(other) && gpu_reads_host_memory())) continue;
      const Operands elsewhere = operands_on(other);
      Spoiler(backend).check_each([&](std::string_view arg, const Tensor& tensor) {
        return moved(tensor, elsewhere.call().tensors[arg].data(), gpu());
      });
    }
  }
}

TEST_CASE("a pointer into the middle of an element is refused on a GPU", "[cuda]") {
  ON_THE_GPU(backend) {
    const DeviceBuffer buffer(element_count(summing_problem().shape()) * sizeof(float), Edge::start,
                              2);
    Spoiler(backend).check_each([&](std::string_view, const Tensor& tensor) {
      return moved(tensor, buffer.bytes().data(), gpu());
    });
  }
}

TEST_CASE("f64 and a JIT that is off are unsupported on a GPU", "[cuda]") {
  ON_THE_GPU(backend) {
    const Context off({.jit = Jit::off});
    const auto check = [](const Spoiler& spoiler, const Exec& exec, const char* part) {
      const Call& call = spoiler.call();
      spoiler.check([&] { run(call, exec); }, {part}, ErrorCode::unsupported);
      spoiler.check([&] { PreparedOp(call, exec); }, {part}, ErrorCode::unsupported);
      spoiler.check([&] { workspace_bytes_of(call, exec); }, {part}, ErrorCode::unsupported);
    };
    for (const std::string_view op : kPlainOps) {
      const Spoiler wide(backend, Problem(op, {3, 5}, DType::f64));
      check(wide, wide.exec(), "f64");
      check(Spoiler(backend, Problem(op, {3, 5})), {.context = &off}, "JIT");
    }
    const Spoiler mixed(backend, small_problem().retype("dx", DType::f64));
    check(mixed, mixed.exec(), "f64");
  }
}

TEST_CASE("a device that does not exist is refused", "[cuda]") {
  ON_THE_GPU(backend) {
    const Spoiler spoiler(backend);
    for (const int index : {-1, gpu_count(), 1 << 30}) {
      spoiler.check([&] { run(relabelled(spoiler.call(), gpu(index)), spoiler.exec()); },
                    {std::to_string(index)}, ErrorCode::unsupported);
    }
  }
}

TEST_CASE("a workspace that is too small or on the host is refused on a GPU", "[cuda]") {
  ON_THE_GPU(backend) {
    const Spoiler spoiler(backend);
    const PreparedOp prepared(spoiler.call(), spoiler.exec());
    const std::size_t bytes = workspace_bytes_of(spoiler.call(), spoiler.exec());
    const auto check = [&](std::span<std::byte> workspace, const std::vector<std::string>& parts) {
      const Exec exec = spoiler.exec(workspace);
      spoiler.check([&] { run(spoiler.call(), exec); }, parts);
      spoiler.check([&] { prepared(exec); }, parts);
      spoiler.check([&] { PreparedOp(spoiler.call(), exec); }, parts);
    };
    const DeviceBuffer small(bytes - 1);
    check(small.bytes(), {"workspace", std::to_string(bytes), std::to_string(bytes - 1)});
    CHECK(is_poison(download(gpu(), small.bytes())));
    if (gpu_reads_host_memory()) return;
    const GuardedBuffer on_host(bytes);
    check(on_host.bytes(), {"workspace"});
    CHECK(is_poison(on_host.bytes()));
  }
}

TEST_CASE("a prepared call cannot move to another device", "[cuda]") {
  ON_THE_GPU(backend) {
    const Spoiler spoiler(backend);
    const PreparedOp prepared(spoiler.call(), spoiler.exec());
    for (const Device device : {Device{}, gpu(1)}) {
      if (is_gpu(device) && gpu_count() < 2) continue;
      const Operands other = operands_on(device);
      const PreparedOp prepared_there(other.call(), spoiler.exec());
      spoiler.check([&] { prepared(other.call()); }, {"as prepared"});
      spoiler.check([&] { prepared_there(spoiler.call()); }, {"as prepared"});
      CHECK(other.unwritten());
    }
  }
}

}  // namespace
}  // namespace rowjit::test
