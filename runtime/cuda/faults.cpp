#include "runtime/cuda/faults.hpp"

#include <atomic>
#include <cstring>

#include "base/format.hpp"
#include "jit/cuda/arguments.hpp"
#include "runtime/cuda/backend.hpp"

namespace rowjit::runtime::cuda {
namespace {

using jit::cuda::Fault;

// Streams share a record only if their ids are a multiple of this apart.
constexpr std::uint64_t kStreamRecords = 4093, kGraphRecord = kStreamRecords;
constexpr std::size_t kBytes = (kStreamRecords + 1) * sizeof(Fault);

std::optional<Fault> take_fault(const Scope& scope) {
  auto* const records = static_cast<Fault*>(scope.residence().faults.load());
  if (records == nullptr) return std::nullopt;
  for (const std::uint64_t index : {scope.stream_id() % kStreamRecords, kGraphRecord}) {
    const std::atomic_ref operand(records[index].operand);
    if (operand.load() == 0) continue;
    const std::lock_guard lock(scope.residence().mutex);
    if (operand.load() == 0) continue;  // Another thread has taken it.
    const Fault fault = records[index];
    operand.store(0);
    return fault;
  }
  return std::nullopt;
}

[[noreturn]] void refuse_fault(const Fault& fault) {
  const std::uint64_t parameter = fault.operand / 2;
  refuse_data(
      *reinterpret_cast<const ir::Op*>(parameter / ir::kMaxOperands),
      {static_cast<int>(parameter % ir::kMaxOperands), fault.position, fault.limit, fault.value},
      fault.operand % 2 != 0);
}

void check_in(std::optional<int> device_index, void* stream) {
  Scope scope(device_index, stream);
  if (scope.capturing()) {
    throw Failure(ErrorCode::invalid_argument, "expected a stream that is not being captured");
  }
  scope.relax();
  driver().cuStreamSynchronize(scope.stream());
  const std::optional<Fault> fault = take_fault(scope);
  scope.leave();
  if (fault) refuse_fault(*fault);
}

}  // namespace

CUdeviceptr fault_record(const Scope& scope) {
  Residence& residence = scope.residence();
  const std::lock_guard lock(residence.mutex);
  if (residence.faults_on_device == 0) scope.relax();
  if (residence.faults == nullptr) {
    void* records = nullptr;
    driver().cuMemHostAlloc(&records, kBytes, CU_MEMHOSTALLOC_DEVICEMAP);
    residence.faults = std::memset(records, 0, kBytes);
  }
  if (residence.faults_on_device == 0) {
    driver().cuMemHostGetDevicePointer(&residence.faults_on_device, residence.faults.load(), 0);
  }
  return residence.faults_on_device +
         sizeof(Fault) * (scope.capturing() ? kGraphRecord : scope.stream_id() % kStreamRecords);
}

void raise_earlier_fault(const Scope& scope, const ir::Op& next) {
  const std::optional<Fault> fault = take_fault(scope);
  if (!fault) return;
  try {
    refuse_fault(*fault);
  } catch (const Error& error) {
    throw Error(error.code(),
                formatted("{}, in an earlier call on the GPU; this call of {} did not run",
                          error.what(), next.name));
  }
}

std::uint64_t fault_name(const Call& call, int parameter) {
  const std::uint64_t name =
      reinterpret_cast<std::uintptr_t>(call.op) * ir::kMaxOperands + parameter;
  return 2 * name + (call.dtype(parameter) == DType::u64 ? 1 : 0);
}

void check_stream(void* stream) {
  const std::vector<int> devices = devices_used();
  if (devices.empty()) return;
  try {
    if (!is_default_stream(stream)) return check_in(std::nullopt, stream);
    for (const int index : devices) check_in(index, stream);
  } catch (const Failure& failure) {
    throw Error(failure.code(), std::string("check: ") + failure.what());
  }
}

}  // namespace rowjit::runtime::cuda
