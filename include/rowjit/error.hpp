#pragma once

#include <stdexcept>
#include <string>

namespace rowjit {

enum class ErrorCode {
  invalid_argument = 1,  ///< A shape, dtype, option or buffer is wrong. Nothing was written.
  invalid_setting = 2,   ///< An environment variable or a Config field is wrong.
  invalid_program = 3,   ///< The IR does not verify or parse.
  unsupported = 4,       ///< Valid, but beyond what this build or machine can do.
  out_of_memory = 5,
  device_error = 6,  ///< The GPU's driver or compiler failed.
  /// A key, a target or a length is out of range. Inputs, tables and optimizer state are as they
  /// were.
  invalid_data = 7,
  io_error = 8,        ///< A manifest or a store cannot be read or written.
  missing_kernel = 9,  ///< Under Jit::cache_only, the store does not have what a call needs.
  wrong_kernel = 10,   ///< Under Config::verify, a kernel disagreed with the interpreter.
};

/// Every failure. The message names the op, the argument, what was expected and what was given.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace rowjit
