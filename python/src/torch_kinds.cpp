// PyTorch's kinds of tensor and mode. A kernel reads and writes plain memory, and PyTorch does not
// see it do so. Every tensor passes here on its way to a kernel, from any part of the package, and
// is resolved or refused if that could give a wrong result.
//
// rowjit.torch leaves a call to PyTorch's own op after `invalid_argument` or `unsupported`. So what
// would crash that op too is `invalid_data`.
//
// These need nothing here: copy-on-write storage, which DLPack makes the tensor's own; the
// conjugate bit, which only complex dtypes have; and outputs that overlap, which the runtime
// refuses.
#include <array>
#include <optional>
#include <string>
#include <utility>

#include "gil.hpp"
#include "pages.hpp"
#include "torch_library.hpp"
#include "torch_threads.hpp"

namespace rowjit::python::torch {
namespace {

/// The trace or mode that is in force and would miss a call, or null. Other modes only watch, so
/// the results are right without them.
const char* active_trace() {
  if (surely_has_no_modes()) return nullptr;
  if (library->is_jit_tracing.is_valid() && holds(library->is_jit_tracing))
    return "torch.jit.trace";
  if (!holds(library->dispatch_mode_count) && !is_mode_flag_set()) return nullptr;
  const nb::object native = library->module.attr("_C"), keys = native.attr("_TorchDispatchModeKey");
  const nb::object mode = native.attr("_get_dispatch_mode");
  const nb::object pre_dispatch = native.attr("DispatchKey").attr("PreDispatch");
  if (!mode(keys.attr("PROXY")).is_none() ||
      native.attr("_dispatch_tls_is_dispatch_key_included")(pre_dispatch).is(Py_True))
    return "make_fx or torch.export";
  return mode(keys.attr("FAKE")).is_none() ? nullptr : "FakeTensorMode";
}

/// Names a tensor that has no dense elements of its own. Empty if it is of no such kind.
std::string hollow_kind(nb::handle tensor) {
  const nb::object native = library->module.attr("_C");
  const auto passes = [&](nb::handle owner, const char* test) {
    return nb::hasattr(owner, test) && owner.attr(test)(tensor).is(Py_True);
  };
  if (passes(native.attr("_functorch"), "is_functorch_wrapped_tensor") ||
      passes(native.attr("_functorch"), "is_legacy_batchedtensor"))
    return "one that a transform such as torch.func's has wrapped";
  if (passes(library->module, "_is_functional_tensor")) return "a functionalized one";
  if (passes(native, "_is_fake_tensor")) return "a fake one";
  constexpr std::array<std::pair<const char*, const char*>, 3> kFlags = {
      {{"is_meta", "one on the meta device"},
       {"is_nested", "a nested one"},
       {"is_quantized", "a quantized one"}}};
  for (const auto& [flag, kind] : kFlags) {
    if (nb::getattr(tensor, flag).is(Py_True)) return kind;
  }
  const nb::object layout = tensor.attr("layout");
  if (layout.is(library->module.attr("strided"))) return {};
  return std::string("one with the layout ") + nb::str(layout).c_str();
}

[[noreturn]] void refuse_kind(const Argument& argument, const std::string& kind) {
  argument.refuse("expected a dense tensor on the CPU or a CUDA device, got " + kind,
                  ErrorCode::unsupported);
}

/// One with only a `__torch_function__` holds its elements as a plain tensor does.
void check_subclass(nb::handle tensor, const Argument& argument) {
  const nb::handle type = tensor.type();
  if (library->is_plain(tensor) ||
      type.attr("__torch_dispatch__").is(library->tensor.attr("__torch_dispatch__")))
    return;
  argument.refuse(std::string("expected a tensor that holds its own elements, got a ") +
                      nb::type_name(type).c_str(),
                  ErrorCode::unsupported);
}

nb::object ask(nb::handle object, nb::handle method) {
  return owned(PyObject_CallMethodNoArgs(object.ptr(), method.ptr()));
}

/// The tensor must have one.
Storage storage_of(nb::handle tensor) {
  if (const Shortcuts* const shortcuts = library->shortcuts_for(tensor)) {
    if (const std::optional<Storage> storage = shortcuts->storage(tensor)) return *storage;
  }
  return {nb::cast<std::int64_t>(ask(ask(tensor, library->untyped_storage), library->nbytes)),
          nb::cast<std::int64_t>(ask(tensor, library->storage_offset)),
          ask(tensor, library->is_neg).is(Py_True)};
}

bool needs_gradient(nb::handle tensor) {
  if (const Shortcuts* const shortcuts = library->shortcuts_for(tensor))
    return shortcuts->needs_gradient(tensor);
  return nb::getattr(tensor, library->requires_grad).is(Py_True) && holds(library->is_grad_enabled);
}

void check_size(std::int64_t bytes, std::int64_t needed, const Argument& argument) {
  if (bytes >= needed) return;
  argument.refuse("expected a storage of at least " + std::to_string(needed) +
                      " bytes, got one that was freed or cut to " + std::to_string(bytes),
                  ErrorCode::invalid_data);
}

[[noreturn]] void refuse_undescribed(nb::handle tensor, const std::string& cause,
                                     const Argument& argument) {
  if (const std::string kind = hollow_kind(tensor); !kind.empty()) refuse_kind(argument, kind);
  // The DLPack of some versions refuses a storage that is too small.
  if (library->module.attr("_C").attr("_has_storage")(tensor).is(Py_True)) {
    const Storage storage = storage_of(tensor);
    const nb::object elements =
        library->module.attr("_prims_common")
            .attr("compute_required_storage_length")(tensor.attr("shape"), tensor.attr("stride")(),
                                                     storage.offset);
    check_size(storage.bytes, nb::cast<std::int64_t>(elements * tensor.attr("itemsize")), argument);
  }
  refuse_kind(argument, "one that DLPack refuses: " + cause.substr(0, cause.find('\n')));
}

void describe(Array& array, const Argument& argument) {
  try {
    if (library->exchange != nullptr) {
      dlpack::Description description;
      if (!library->describe(array.object, description)) throw nb::python_error();
      array.tensor = dlpack::tensor_of(description, true, argument);
    } else {
      array.lease = library->module.attr("utils").attr("dlpack").attr("to_dlpack")(array.object);
      array.tensor = dlpack::tensor_in(array.lease, argument);
    }
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    refuse_undescribed(array.object, nb::str(error.value()).c_str(), argument);
  }
}

/// How much of its storage a tensor needs, which is none if it is empty. No stride is negative.
std::int64_t bytes_needed(const Tensor& tensor, std::int64_t offset) {
  std::int64_t last = offset;
  for (int axis = 0; axis < tensor.shape().size(); ++axis) {
    if (tensor.shape()[axis] == 0) return 0;
    last += (tensor.shape()[axis] - 1) * tensor.strides()[axis];
  }
  return (last + 1) * size_of(tensor.dtype());
}

/// What PyTorch has only marked on a tensor, in place of storing it, or null. It refuses a tensor
/// whose elements are missing for any other reason.
const char* lazy_kind(const Array& array, const Argument& argument) {
  const Storage storage = storage_of(array.object);
  const std::int64_t needed = bytes_needed(array.tensor, storage.offset);
  // PyTorch may add the offset of a view to a null pointer.
  const auto address = reinterpret_cast<std::intptr_t>(array.tensor.data());
  const bool is_null = address == 0 || address == storage.offset * size_of(array.tensor.dtype());
  if (is_null && needed > 0) {
    if (const std::string kind = hollow_kind(array.object); !kind.empty())
      refuse_kind(argument, kind);
    if (array.object.attr("_is_zerotensor")().is(Py_True)) return "autograd's tensor of zeros";
  }
  check_size(is_null ? 0 : storage.bytes, needed, argument);
  return storage.negated ? "a negated view" : nullptr;
}

void check_writable(nb::handle tensor, const Argument& argument) {
  const Shortcuts* const shortcuts = library->shortcuts_for(tensor);
  if (shortcuts != nullptr && shortcuts->may_write(tensor)) return;
  if (ask(tensor, library->is_inference).is(Py_True) &&
      !holds(library->module.attr("is_inference_mode_enabled"))) {
    argument.refuse(
        "expected a writable tensor, got an inference tensor outside inference mode; clone() it");
  }
}

}  // namespace

void check_modes(const Argument& argument) {
  if (const char* const trace = active_trace()) {
    argument.refuse(std::string("expected an eager call, got one under ") + trace +
                        ", which cannot see it; use rowjit.torch",
                    ErrorCode::unsupported);
  }
}

void check_autograd(nb::handle tensor, const Argument& argument) {
  if (needs_gradient(tensor)) {
    argument.refuse(
        "expected a tensor that needs no gradient, got one that does; use rowjit.torch, or "
        "detach() it");
  }
  if (is_forward_mode_on() &&
      !library->forward_ad.attr("unpack_dual")(tensor).attr("tangent").is_none()) {
    argument.refuse(
        "expected a tensor with no tangent, got a dual one of forward-mode AD; use rowjit.torch, "
        "or detach() it");
  }
}

void view(Array& array, const Argument& argument, bool written) {
  check_subclass(array.object, argument);
  describe(array, argument);
  const char* const lazy = lazy_kind(array, argument);
  check_autograd(array.object, argument);
  if (written) {
    if (lazy != nullptr)
      argument.refuse(std::string("expected a writable tensor, got ") + lazy + "; clone() it");
    check_writable(array.object, argument);
  } else if (lazy != nullptr) {
    array.object = array.object.attr("clone")();
    check_subclass(array.object, argument);
    describe(array, argument);
  }
}

void prepare_pages(nb::handle fresh) {
  if (!is_tensor(fresh) || !library->is_plain(fresh)) return;
  Array array;
  array.object = nb::borrow(fresh);
  try {
    describe(array, {});
  } catch (const Error&) {
    return;
  }
  if (array.tensor.data() == nullptr || !is_worth_preparing(array.tensor)) return;
  std::optional<runtime::LentThreads> lent;
  borrow_threads(lent);
  const WithoutGil released;
  advise_huge_pages(array.tensor);
  map_pages(array.tensor);
}

}  // namespace rowjit::python::torch
