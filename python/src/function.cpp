#include "function.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "gil.hpp"
#include "torch_threads.hpp"

namespace rowjit::python {
namespace {

constexpr int kMaxArrays = 16;
/// A call on fewer takes a few microseconds, and less than a wait for the GIL might.
constexpr std::int64_t kElementsToRelease = 16384;

[[noreturn]] void refuse_type(const Argument& argument, const char* wanted, nb::handle given) {
  argument.refuse(std::string("expected ") + wanted + ", got " +
                  (given.is_none() ? "None" : nb::type_name(given.type()).c_str()));
}

std::optional<Kind> kind_of(nb::handle object) {
  if (numpy::is_array(object)) return Kind::numpy;
  if (PyFloat_CheckExact(object.ptr()) || PyLong_CheckExact(object.ptr())) return std::nullopt;
  if (torch::is_tensor(object)) return Kind::torch;
  if (numpy::is_scalar(object)) return Kind::numpy;
  if (nb::hasattr(object, "__dlpack__")) return Kind::dlpack;
  return std::nullopt;
}

void set_option(detail::DynamicCall& call, const Argument& argument, nb::handle value) {
  PyObject* const object = value.ptr();
  if (PyFloat_CheckExact(object)) return call.set_number(argument.name, PyFloat_AS_DOUBLE(object));
  if (PyUnicode_Check(object)) return call.set_word(argument.name, nb::str(value).c_str());
  if (PyIndex_Check(object) != 0) {
    int overflow = 0;
    const std::int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow == 0 && (integer != -1 || PyErr_Occurred() == nullptr))
      return call.set_integer(argument.name, integer);
    PyErr_Clear();
  }
  const double number = PyFloat_AsDouble(object);
  if (PyErr_Occurred() == nullptr) return call.set_number(argument.name, number);
  PyErr_Clear();
  refuse_type(argument, "a number", value);
}

}  // namespace

/// The state of one call.
class Function::Call {
 public:
  explicit Call(const Function& function) : function_(function), call_(function.op_) {}

  void take(const Slot& slot, nb::handle value) {
    const Argument argument = {function_.name_, slot.name};
    const std::optional<Kind> kind = slot.takes_array ? kind_of(value) : std::nullopt;
    if (slot.takes_option && (!kind || numpy::is_scalar(value)))
      return set_option(call_, argument, value);
    if (!kind) refuse_type(argument, "a NumPy array, a PyTorch tensor or a DLPack array", value);
    Array& array = next_array(*kind);
    array.object = nb::borrow(value);
    if (*kind == Kind::numpy) {
      numpy::view(array, argument);
    } else if (*kind == Kind::torch) {
      torch::view(array, argument);
    } else {
      dlpack::view(array, argument, stream_for_dlpack());
    }
    if (slot.written) {
      if (!array.tensor.writable() || !array.object.is(value))
        argument.refuse("expected a writable array, got a read-only one");
      if (*kind == Kind::torch) written_ |= 1U << (count_ - 1);
    }
    if (slot.name == function_.data_) data_ = &array;
    call_.set_tensor(slot.name, array.tensor);
  }

  nb::handle allocate(const Slot& slot) {
    const Argument argument = {function_.name_, slot.name};
    const detail::OutputType type = call_.infer_output(slot.name);
    Array& array = next_array(first().kind);
    if (array.kind == Kind::numpy) {
      numpy::allocate(array, type, data_->tensor, argument);
    } else if (array.kind == Kind::torch) {
      torch::allocate(array, type, data_->kind == Kind::torch ? *data_ : first(), argument);
    } else {
      dlpack::allocate(array, type, data_->tensor);
    }
    call_.set_tensor(slot.name, array.tensor);
    return array.object;
  }

  void run() {
    const bool on_gpu = first().tensor.device().kind == Device::Kind::cuda;
    const Exec exec = {.stream = on_gpu ? stream() : nullptr};
    for (int index = 0; written_ >> index != 0; ++index) {
      if ((written_ >> index & 1U) != 0) torch::mark_written(arrays_[index]->object);
    }
    if (!on_gpu && !is_long()) return call_.run(exec);
    std::optional<detail::LentThreads> lent;
    if (first().kind == Kind::torch && !on_gpu) torch::borrow_threads(lent);
    // DLPack has no way to tell a library when its memory is free again, or a result is ready.
    const bool waits =
        on_gpu && std::any_of(arrays_.begin(), arrays_.begin() + count_,
                              [](auto& array) { return array->kind == Kind::dlpack; });
    const WithoutGil released;
    call_.run(exec);
    if (waits) check(exec.stream);
  }

  [[nodiscard]] const Array& first() const { return *arrays_[0]; }

 private:
  Array& next_array(Kind kind) {
    Array& array = arrays_.at(count_++).emplace();
    array.kind = kind;
    return array;
  }

  /// As `__dlpack__` wants it: None on the CPU, and 1 for the default stream.
  nb::handle stream_for_dlpack() {
    if (dlpack_stream_.is_valid()) return dlpack_stream_;
    if (first().kind == Kind::dlpack) return dlpack_stream_ = dlpack::stream_of(first().object);
    if (first().tensor.device().kind == Device::Kind::cpu) return dlpack_stream_ = nb::none();
    return dlpack_stream_ =
               nb::int_(std::max<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(stream()), 1));
  }

  [[nodiscard]] void* stream() const {
    if (first().kind == Kind::torch) return torch::current_stream(first().tensor.device().index);
    const auto number = nb::cast<std::uintptr_t>(dlpack_stream_);
    return number == 1 ? nullptr : PyLong_AsVoidPtr(dlpack_stream_.ptr());
  }

  [[nodiscard]] bool is_long() const {
    for (int index = 0; index < count_; ++index) {
      std::uint64_t elements = 1;
      for (const std::int64_t extent : arrays_[index]->tensor.shape()) elements *= extent;
      if (elements >= kElementsToRelease) return true;
    }
    return false;
  }

  const Function& function_;
  detail::DynamicCall call_;
  std::array<std::optional<Array>, kMaxArrays> arrays_;
  int count_ = 0;
  unsigned written_ = 0;  ///< A bit for each of `arrays_` that is a tensor of the caller's.
  const Array* data_ = nullptr;
  nb::object dlpack_stream_;
};

Function::Function(detail::AnyOp op, const std::vector<std::string>& names) : op_(std::move(op)) {
  const detail::OpSummary summary = op_.summary();
  name_ = summary.name;
  data_ = summary.operands[summary.data].name;
  for (const std::string& name : names) {
    Slot& slot = slots_.emplace_back(Slot{name});
    const auto operand =
        std::ranges::find(summary.operands, name, &detail::OpSummary::Operand::name);
    slot.takes_array = operand != summary.operands.end();
    slot.takes_option = !slot.takes_array || std::ranges::count(summary.options, name) > 0 ||
                        std::ranges::count(summary.integers, name) > 0;
    slot.output = slot.takes_array && operand->output;
    slot.written = slot.output || (slot.takes_array && operand->updated);
    if (!slot.output) first_output_ = static_cast<int>(slots_.size());
  }
}

nb::object Function::operator()(const nb::args& arguments) const {
  const int size = static_cast<int>(slots_.size());
  if (arguments.size() != slots_.size()) throw nb::type_error("wrong number of arguments");
  const auto given = [&](int index) {
    return nb::handle(PyTuple_GET_ITEM(arguments.ptr(), index));
  };
  Call call(*this);
  for (int index = 0; index < size; ++index) {
    const nb::handle value = given(index);
    const bool absent = value.is_none() || (slots_[index].output && PyBool_Check(value.ptr()));
    if (!absent || index == 0) call.take(slots_[index], value);
  }
  nb::object results = owned(PyTuple_New(size - first_output_));
  const auto set_result = [&](int index, nb::handle result) {
    PyTuple_SetItem(results.ptr(), index - first_output_, result.inc_ref().ptr());
  };
  const auto is_new = [&](int index) { return given(index).is_none() || given(index).is(Py_True); };
  for (int index = first_output_; index < size; ++index) {
    const nb::handle own = given(index).is(Py_False) ? nb::handle(Py_None) : given(index);
    set_result(index, is_new(index) ? call.allocate(slots_[index]) : own);
  }
  call.run();
  for (int index = first_output_; index < size && call.first().kind == Kind::dlpack; ++index) {
    const nb::handle made = PyTuple_GET_ITEM(results.ptr(), index - first_output_);
    if (is_new(index)) set_result(index, dlpack::hand_over(made, call.first().object));
  }
  return results;
}

}  // namespace rowjit::python
