#pragma once

#include <cstdint>

#include "array.hpp"
#include "torch_symbols.hpp"

namespace rowjit::python::torch {

/// What DLPack does not say about a tensor's memory.
struct Storage {
  std::int64_t bytes = 0;
  std::int64_t offset = 0;  ///< Of the tensor's first element, in elements.
  bool negated = false;     ///< The tensor's elements are minus the stored ones.
};

/// Asks PyTorch's stable ABI if it has all the functions, and else Python, which takes longer.
/// The functions give 0 unless they fail.
class StorageReader {
 public:
  StorageReader() {
    usable_ = find(unwrap_, "torch_tensor_from_pyobject") && find(is_neg_, "torch_is_neg") &&
              find(bytes_, "aoti_torch_get_storage_size") &&
              find(offset_, "aoti_torch_get_storage_offset") &&
              find(release_, "aoti_torch_delete_tensor_object");
  }

  /// The tensor must have a storage.
  [[nodiscard]] Storage read(nb::handle tensor) const {
    if (void* handle = nullptr; usable_ && unwrap_(tensor.ptr(), &handle) == 0) {
      Storage storage;
      const bool known = bytes_(handle, &storage.bytes) == 0 &&
                         offset_(handle, &storage.offset) == 0 &&
                         is_neg_(handle, &storage.negated) == 0;
      release_(handle);
      if (known) return storage;
    }
    const auto ask = [](nb::handle object, nb::handle method) {
      return owned(PyObject_CallMethodNoArgs(object.ptr(), method.ptr()));
    };
    return {nb::cast<std::int64_t>(ask(ask(tensor, untyped_storage_), nbytes_)),
            nb::cast<std::int64_t>(ask(tensor, storage_offset_)),
            ask(tensor, is_neg_method_).is(Py_True)};
  }

 private:
  bool usable_ = false;
  std::int32_t (*unwrap_)(void* object, void** handle) = nullptr;
  std::int32_t (*is_neg_)(void* handle, bool* negated) = nullptr;
  std::int32_t (*bytes_)(void* handle, std::int64_t* bytes) = nullptr;
  std::int32_t (*offset_)(void* handle, std::int64_t* offset) = nullptr;
  std::int32_t (*release_)(void* handle) = nullptr;
  nb::handle untyped_storage_ = interned("untyped_storage"), nbytes_ = interned("nbytes"),
             storage_offset_ = interned("storage_offset"), is_neg_method_ = interned("is_neg");
};

}  // namespace rowjit::python::torch
