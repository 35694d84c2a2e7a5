#include "runtime/api/c/last_error.hpp"

#include <cstdio>
#include <new>
#include <rowjit/error.hpp>

namespace rowjit::runtime::c_api {
namespace {

constexpr bool same_code(int code, ErrorCode in_cpp) { return code == static_cast<int>(in_cpp); }
static_assert(same_code(ROWJIT_INVALID_ARGUMENT, ErrorCode::invalid_argument) &&
              same_code(ROWJIT_INVALID_SETTING, ErrorCode::invalid_setting) &&
              same_code(ROWJIT_INVALID_PROGRAM, ErrorCode::invalid_program) &&
              same_code(ROWJIT_UNSUPPORTED, ErrorCode::unsupported) &&
              same_code(ROWJIT_OUT_OF_MEMORY, ErrorCode::out_of_memory) &&
              same_code(ROWJIT_DEVICE_ERROR, ErrorCode::device_error) &&
              same_code(ROWJIT_INVALID_DATA, ErrorCode::invalid_data) &&
              same_code(ROWJIT_IO_ERROR, ErrorCode::io_error) &&
              same_code(ROWJIT_MISSING_KERNEL, ErrorCode::missing_kernel) &&
              same_code(ROWJIT_WRONG_KERNEL, ErrorCode::wrong_kernel));

// Plain data, so that it can take an error when memory has run out, or the thread is ending.
struct LastError {
  int code;
  char message[2048];
};
thread_local constinit LastError last_error = {};

int keep_error(int code, const char* message) {
  std::snprintf(last_error.message, sizeof last_error.message, "%s", message);
  return last_error.code = code;
}

}  // namespace

int record_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep_error(static_cast<int>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return keep_error(ROWJIT_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return keep_error(ROWJIT_INTERNAL_ERROR, error.what());
  } catch (...) {
    return keep_error(ROWJIT_INTERNAL_ERROR, "an exception of an unknown type");
  }
}

}  // namespace rowjit::runtime::c_api

const char* rowjit_last_error() { return rowjit::runtime::c_api::last_error.message; }
int rowjit_last_error_code() { return rowjit::runtime::c_api::last_error.code; }
