// Asks PyTorch's C++ directly what its Python API takes five times as long to answer.
//
// A function is found by its mangled name, which holds the types of its parameters. If this PyTorch
// lacks one, or lays its objects out in another way, callers ask through Python and DLPack.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "array.hpp"
#include "dlpack.hpp"

namespace rowjit::python::torch {

/// What DLPack does not say about a tensor's memory.
struct Storage {
  std::int64_t bytes = 0;
  std::int64_t offset = 0;  ///< Of the tensor's first element, in elements.
  bool negated = false;     ///< The tensor's elements are minus the stored ones.
};

/// Each tensor is a torch.Tensor or a Parameter, as a subclass may give other answers in Python.
class Shortcuts {
 public:
  /// Null if they do not fit this PyTorch. `sample` is any tensor. They are never released.
  static const Shortcuts* look_up(nb::handle module, nb::handle sample);

  /// False where DLPack would raise an error.
  bool describe(nb::handle tensor, dlpack::Description& description) const;
  [[nodiscard]] std::optional<Storage> storage(nb::handle tensor) const;
  /// Whether it requires a gradient, while gradients are enabled.
  [[nodiscard]] bool needs_gradient(nb::handle tensor) const;
  /// False for an inference tensor outside inference mode.
  [[nodiscard]] bool may_write(nb::handle tensor) const;
  /// False if it could not.
  [[nodiscard]] bool increment_version(nb::handle tensor) const;

  /// Makes an object of a handle of the stable ABI, and deletes the handle.
  [[nodiscard]] nb::object adopt(void* handle) const;
  /// A new tensor on the same memory, which autograd does not take for a view. Null if it fails.
  [[nodiscard]] nb::object alias(nb::handle tensor, const Dims& shape, const Dims& strides) const;
  /// Makes its storage, which must be resizable, end after so many bytes. No memory moves.
  void shorten_storage(nb::handle tensor, std::int64_t bytes) const;

  /// Whether this thread has no mode on either stack, no transform of torch.func and no jit trace.
  [[nodiscard]] bool has_no_modes() const;

 private:
  bool find_functions();

  // Those of the stable ABI, which give 0 unless they fail. A handle points to an at::Tensor.
  std::int32_t (*unwrap_)(void* object, void** handle) = nullptr;
  std::int32_t (*release_)(void* handle) = nullptr;
  std::int32_t (*bytes_)(void* handle, std::int64_t* bytes) = nullptr;
  std::int32_t (*offset_)(void* handle, std::int64_t* offset) = nullptr;
  std::int32_t (*is_neg_)(void* handle, bool* negated) = nullptr;
  std::int32_t (*is_inference_)(void* handle, bool* inference) = nullptr;
  std::int32_t (*alias_)(void* handle, std::int64_t rank, const std::int64_t* shape,
                         const std::int64_t* strides, std::int64_t offset, void** made) = nullptr;
  bool (*is_grad_enabled_)() = nullptr;
  bool (*in_inference_mode_)() = nullptr;
  // The others may throw.
  void (*describe_)(void* handle, dlpack::Description* description, bool read_only) = nullptr;
  void (*bump_version_)(void* handle) = nullptr;
  bool (*requires_grad_)(void* implementation) = nullptr;
  std::int64_t (*dispatch_modes_)() = nullptr;
  bool (*has_function_mode_)() = nullptr;
  bool (*is_included_)(std::uint16_t dispatch_key) = nullptr;
  PyObject* (*move_)(void* handle) = nullptr;
  // Its c10::SymInt is passed by address.
  void (*set_bytes_)(void* storage, std::int64_t* bytes) = nullptr;
  std::array<std::uint16_t, 3> watching_keys_ = {};
  nb::handle storage_address_;
  mutable std::optional<bool> storage_is_third_;  ///< Found out at the first use.
};

}  // namespace rowjit::python::torch
