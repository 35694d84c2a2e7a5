#include "torch_shortcuts.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>

#include "torch_symbols.hpp"

namespace rowjit::python::torch {
namespace {

/// The at::Tensor that follows the object's header. Using it in place spares a new reference, for
/// which PyTorch would allocate, and twice ask for the GIL.
void* handle_in(nb::handle tensor) { return tensor.ptr() + 1; }

/// An at::Tensor is a pointer to this.
void* implementation_of(void* handle) { return *static_cast<void**>(handle); }

template <class Action>
bool succeeds(Action action) {
  try {
    action();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

bool Shortcuts::find_functions() {
  return find(unwrap_, "torch_tensor_from_pyobject") &&
         find(release_, "aoti_torch_delete_tensor_object") &&
         find(bytes_, "aoti_torch_get_storage_size") &&
         find(offset_, "aoti_torch_get_storage_offset") && find(is_neg_, "torch_is_neg") &&
         find(is_inference_, "torch_is_inference") &&
         find(is_grad_enabled_, "aoti_torch_grad_mode_is_enabled") &&
         find(in_inference_mode_, "torch_is_inference_mode_enabled") &&
         find(alias_, "aoti_torch__reinterpret_tensor") &&
         find(move_, "_Z16THPVariable_WrapON2at10TensorBaseE") &&
         find(set_bytes_, "_ZN2at6native17resize_bytes_metaEPN3c1011StorageImplENS1_6SymIntE") &&
         find(describe_, "_ZN2at17toDLPackNonOwningERKNS_6TensorEP8DLTensorb") &&
         find(bump_version_, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE") &&
         find(requires_grad_, "_ZNK3c1010TensorImpl13requires_gradEv") &&
         find(dispatch_modes_, "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv") &&
         find(has_function_mode_, "_ZN2at4impl27torch_function_mode_enabledEv") &&
         find(is_included_, "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE");
}

const Shortcuts* Shortcuts::look_up(nb::handle module, nb::handle sample) {
  Shortcuts found;
  void* handle = nullptr;
  if (!found.find_functions() || found.unwrap_(sample.ptr(), &handle) != 0) return nullptr;
  const bool is_in_place = implementation_of(handle) == implementation_of(handle_in(sample));
  found.release_(handle);
  const auto ask_python = [&] {
    found.storage_address_ = nb::getattr(module.attr("_C"), "_storage_address").release();
    constexpr std::array kNames = {"Tracer", "FuncTorchDynamicLayerFrontMode",
                                   "FuncTorchDynamicLayerBackMode"};
    std::ranges::transform(kNames, found.watching_keys_.begin(), [&](const char* name) {
      return nb::cast<std::uint16_t>(
          module.attr("_C").attr("_dispatch_key_parse")(name).attr("value"));
    });
  };
  return is_in_place && succeeds(ask_python) ? new Shortcuts(found) : nullptr;
}

bool Shortcuts::describe(nb::handle tensor, dlpack::Description& description) const {
  return succeeds([&] { describe_(handle_in(tensor), &description, false); });
}

std::optional<Storage> Shortcuts::storage(nb::handle tensor) const {
  void* const handle = handle_in(tensor);
  Storage storage;
  if (bytes_(handle, &storage.bytes) != 0 || offset_(handle, &storage.offset) != 0 ||
      is_neg_(handle, &storage.negated) != 0)
    return std::nullopt;
  return storage;
}

bool Shortcuts::needs_gradient(nb::handle tensor) const {
  return requires_grad_(implementation_of(handle_in(tensor))) && is_grad_enabled_();
}

bool Shortcuts::may_write(nb::handle tensor) const {
  bool inference = false;
  return is_inference_(handle_in(tensor), &inference) == 0 && (!inference || in_inference_mode_());
}

bool Shortcuts::increment_version(nb::handle tensor) const {
  // It passes over an inference tensor in inference mode, which has no version.
  return succeeds([&] { bump_version_(handle_in(tensor)); });
}

nb::object Shortcuts::adopt(void* handle) const {
  const std::unique_ptr<void, decltype(release_)> held(handle, release_);
  return owned(move_(handle));
}

nb::object Shortcuts::alias(nb::handle tensor, const Dims& shape, const Dims& strides) const {
  void* made = nullptr;
  if (alias_(handle_in(tensor), shape.size(), shape.begin(), strides.begin(), 0, &made) != 0)
    return {};
  return adopt(made);
}

void Shortcuts::shorten_storage(nb::handle tensor, std::int64_t bytes) const {
  const auto ask = [&] { return PyLong_AsVoidPtr(storage_address_(tensor).ptr()); };
  // A TensorImpl starts with its virtual table, its counts of references and its storage.
  void* const third = static_cast<void**>(implementation_of(handle_in(tensor)))[2];
  if (!storage_is_third_) storage_is_third_ = third == ask();
  set_bytes_(*storage_is_third_ ? third : ask(), &bytes);
}

bool Shortcuts::has_no_modes() const {
  return dispatch_modes_() == 0 && !has_function_mode_() &&
         std::ranges::none_of(watching_keys_, is_included_);
}

}  // namespace rowjit::python::torch
