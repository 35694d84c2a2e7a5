// What all calls have in common, and those that need no device.
#include "tests/support/stand_in/driver/entry.hpp"

#include <cstring>
#include <future>
#include <thread>
#include <utility>

namespace rowjit::stand_in {
namespace {

std::optional<CUresult> planted_failure(std::string_view name) {
  const bool incidental = name == "cuGetProcAddress" || name.starts_with("cuGetError");
  std::optional<CUresult> code;
  for (Failure& failure : driver().failures) {
    if (failure.name.empty() ? incidental : failure.name != name) continue;
    if (failure.nth != 0 && ++failure.calls != failure.nth) continue;
    failure.happened = true;
    code = failure.code;
  }
  return code;
}

void check_caller(std::string_view name) {
  if (name.starts_with("cuGet") || name == "cuDriverGetVersion") return;
  require(!driver().forked, "CUDA was initialized before this process was forked",
          CUDA_ERROR_NOT_INITIALIZED);
  require(driver().initialized || name == "cuInit", "cuInit has not been called",
          CUDA_ERROR_NOT_INITIALIZED);
  require(!this_thread().in_callback, "a user object's destructor may not call CUDA",
          CUDA_ERROR_NOT_PERMITTED);
}

/// On another thread, as the real driver does. Waiting for it makes tests repeatable; the wait is
/// bounded because a destructor may need a lock that the caller holds.
void run_destructors(std::vector<std::pair<CUhostFn, void*>> destructors) {
  std::packaged_task<void()> task([all = std::move(destructors)] {
    this_thread().in_callback = true;
    for (const auto& [destroy, pointer] : all) destroy(pointer);
  });
  const std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  done.wait_for(std::chrono::seconds(2));
}

void init(unsigned flags) {
  require(flags == 0, "the flags must be 0");
  require(driver().config.devices > 0, "no device is configured", CUDA_ERROR_NO_DEVICE);
  driver().initialized = true;
}

void get_driver_version(int* version) { output(version) = driver().config.driver_version; }

CUresult get_proc_address(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status) {
  require(name != nullptr && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
          "a null name or unknown flags");
  output(function) = nullptr;
  require(version <= driver().config.driver_version, "the version is later than the driver's");
  const Entry* best = nullptr;
  auto outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const Entry& entry : entries()) {
    if (std::strcmp(entry.name, name) != 0) continue;
    outcome = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    if (entry.version <= version && (best == nullptr || entry.version > best->version))
      best = &entry;
  }
  if (best != nullptr) {
    outcome = CU_GET_PROC_ADDRESS_SUCCESS;
    const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    *function = per_thread ? best->per_thread_function : best->function;
  }
  if (status != nullptr) *status = outcome;
  return CUDA_SUCCESS;
}

CUresult get_proc_address_without_status(const char* name, void** function, int version,
                                         cuuint64_t flags) {
  get_proc_address(name, function, version, flags, nullptr);
  return *function == nullptr ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

/// NVRTC asks for the driver's compile cache this way, and crashes if the symbol is missing.
CUresult get_export_table(const void** table, const CUuuid* /*id*/) {
  output(table) = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

struct ErrorText {
  CUresult code;
  const char* name;
  const char* description;
};

#define ERROR_TEXT(name, description) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, description}
constexpr ErrorText kErrorTexts[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR_TEXT(INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(NOT_INITIALIZED, "initialization error"),
    ERROR_TEXT(DEINITIALIZED, "driver shutting down"),
    ERROR_TEXT(STUB_LIBRARY, "CUDA driver is a stub library"),
    ERROR_TEXT(DEVICE_UNAVAILABLE, "CUDA-capable device(s) is/are busy or unavailable"),
    ERROR_TEXT(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR_TEXT(INVALID_DEVICE, "invalid device ordinal"),
    ERROR_TEXT(INVALID_IMAGE, "device kernel image is invalid"),
    ERROR_TEXT(INVALID_CONTEXT, "invalid device context"),
    ERROR_TEXT(NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device"),
    ERROR_TEXT(ECC_UNCORRECTABLE, "uncorrectable ECC error encountered"),
    ERROR_TEXT(INVALID_PTX, "a PTX JIT compilation failed"),
    ERROR_TEXT(JIT_COMPILER_NOT_FOUND, "PTX JIT compiler library not found"),
    ERROR_TEXT(UNSUPPORTED_PTX_VERSION,
               "the provided PTX was compiled with an unsupported toolchain"),
    ERROR_TEXT(INVALID_HANDLE, "invalid resource handle"),
    ERROR_TEXT(ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    ERROR_TEXT(NOT_FOUND, "named symbol not found"),
    ERROR_TEXT(NOT_READY, "device not ready"),
    ERROR_TEXT(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR_TEXT(LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    ERROR_TEXT(LAUNCH_TIMEOUT, "the launch timed out and was terminated"),
    ERROR_TEXT(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR_TEXT(MISALIGNED_ADDRESS, "misaligned address"),
    ERROR_TEXT(LAUNCH_FAILED, "unspecified launch failure"),
    ERROR_TEXT(NOT_PERMITTED, "operation not permitted"),
    ERROR_TEXT(NOT_SUPPORTED, "operation not supported"),
    ERROR_TEXT(SYSTEM_DRIVER_MISMATCH, "unsupported display driver / cuda driver combination"),
    ERROR_TEXT(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR_TEXT(STREAM_CAPTURE_INVALIDATED,
               "operation failed due to a previous error during capture"),
    ERROR_TEXT(STREAM_CAPTURE_MERGE, "operation would merge separate capture sequences"),
    ERROR_TEXT(STREAM_CAPTURE_UNMATCHED, "capture was not ended in the same stream as it began"),
    ERROR_TEXT(STREAM_CAPTURE_UNJOINED, "capturing stream has unjoined work"),
    ERROR_TEXT(STREAM_CAPTURE_ISOLATION, "dependency created on uncaptured work in another stream"),
    ERROR_TEXT(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
    ERROR_TEXT(CAPTURED_EVENT, "the event was last recorded in a capturing stream"),
    ERROR_TEXT(STREAM_CAPTURE_WRONG_THREAD, "capture was ended on another thread than it began"),
    ERROR_TEXT(UNKNOWN, "unknown error"),
};
#undef ERROR_TEXT

CUresult find_error_text(CUresult code, const char* ErrorText::* field, const char** text) {
  output(text) = nullptr;
  for (const ErrorText& known : kErrorTexts) {
    if (known.code == code) *text = known.*field;
  }
  return *text == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult get_error_name(CUresult code, const char** text) {
  return find_error_text(code, &ErrorText::name, text);
}

CUresult get_error_string(CUresult code, const char** text) {
  return find_error_text(code, &ErrorText::description, text);
}

}  // namespace

std::deque<Entry>& entries() {
  static auto* const all = new std::deque<Entry>;
  return *all;
}

CUresult enter(Entry& entry, bool per_thread_default, const std::function<CUresult()>& body) {
  std::unique_lock lock(driver().mutex);
  ++entry.calls;
  ++driver().counts.calls;
  this_thread().per_thread_default = per_thread_default;
  CUresult result = CUDA_SUCCESS;
  try {
    if (const std::optional<CUresult> code = planted_failure(entry.name)) {
      refuse(*code, "a planted failure");
    }
    check_caller(entry.name);
    result = body();
  } catch (const Refusal& refusal) {
    note_diagnostic(join(entry.name, ": ", refusal.what()), false);
    result = refusal.code;
  } catch (const std::bad_alloc&) {
    note_diagnostic(join(entry.name, ": the host is out of memory"), false);
    result = CUDA_ERROR_OUT_OF_MEMORY;
  }
  auto destructors = std::exchange(driver().due_destructors, {});
  lock.unlock();
  if (!destructors.empty()) run_destructors(std::move(destructors));
  return result;
}

STAND_IN_ENTRY(cuInit, , 2000, init)
STAND_IN_ENTRY(cuDriverGetVersion, , 2020, get_driver_version)
STAND_IN_ENTRY(cuGetProcAddress, _v2, 12000, get_proc_address)
STAND_IN_ENTRY(cuGetExportTable, , 3000, get_export_table)
STAND_IN_ENTRY(cuGetErrorName, , 6000, get_error_name)
STAND_IN_ENTRY(cuGetErrorString, , 6000, get_error_string)
STAND_IN_ENTRY(cuGetProcAddress, , 11030, get_proc_address_without_status)

}  // namespace rowjit::stand_in
