#pragma once

#include <array>

#include "array.hpp"
#include "torch_shortcuts.hpp"
#include "torch_symbols.hpp"

namespace rowjit::python::torch {

/// Makes a tensor on the CPU in half the time of `empty_like`, if this PyTorch's stable ABI has all
/// the functions. They give 0 unless they fail.
class QuickAllocator {
 public:
  QuickAllocator() {
    usable_ = find(empty_, "aoti_torch_empty_strided") && find(data_, "aoti_torch_get_data_ptr") &&
              find(wrap_, "torch_tensor_to_pyobject") &&
              find(release_, "aoti_torch_delete_tensor_object") &&
              read(cpu_, "aoti_torch_device_type_cpu");
    for (std::size_t dtype = 0; dtype < dtypes_.size(); ++dtype) {
      usable_ = usable_ &&
                read(dtypes_[dtype], formatted("aoti_torch_dtype_{}", kDTypes[dtype].long_name));
    }
  }

  /// False if it cannot. `shortcuts` may be null.
  bool allocate(Array& array, const runtime::OutputType& type, const Dims& strides,
                const Shortcuts* shortcuts) const {
    void *handle = nullptr, *data = nullptr, *object = nullptr;
    if (!usable_ || empty_(type.shape.size(), type.shape.begin(), strides.begin(),
                           dtypes_[static_cast<int>(type.dtype)], cpu_, 0, &handle) != 0)
      return false;
    const bool has_data = data_(handle, &data) == 0;
    if (has_data && shortcuts != nullptr) {
      array.object = shortcuts->adopt(handle);
    } else {
      const bool made = has_data && wrap_(handle, nullptr, &object) == 0;
      release_(handle);
      if (!made) return false;
      array.object = nb::steal(static_cast<PyObject*>(object));
    }
    array.tensor = Tensor(data, type.dtype, type.shape, strides);
    return true;
  }

 private:
  static bool read(std::int32_t& code, const std::string& name) {
    std::int32_t (*get)() = nullptr;
    if (find(get, name.c_str())) code = get();
    return get != nullptr;
  }

  bool usable_ = false;
  std::int32_t (*empty_)(std::int64_t rank, const std::int64_t* shape, const std::int64_t* strides,
                         std::int32_t dtype, std::int32_t device_type, std::int32_t device,
                         void** handle) = nullptr;
  std::int32_t (*data_)(void* handle, void** data) = nullptr;
  std::int32_t (*wrap_)(void* handle, void* type, void** object) = nullptr;
  std::int32_t (*release_)(void* handle) = nullptr;
  std::int32_t cpu_ = 0;
  std::array<std::int32_t, kDTypes.size()> dtypes_ = {};
};

}  // namespace rowjit::python::torch
