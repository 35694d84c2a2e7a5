#include "function.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "errors.hpp"
#include "gil.hpp"
#include "pages.hpp"
#include "runtime/kernels/run.hpp"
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

/// Python's own numbers and text.
bool is_builtin(nb::handle object) {
  return PyLong_Check(object.ptr()) || PyFloat_CheckExact(object.ptr()) ||
         PyUnicode_CheckExact(object.ptr());
}

std::optional<Kind> kind_of(nb::handle object) {
  if (numpy::is_array(object)) return Kind::numpy;
  if (is_builtin(object)) return std::nullopt;
  if (torch::is_tensor(object)) return Kind::torch;
  if (numpy::is_scalar(object)) return Kind::numpy;
  if (nb::hasattr(object, "__dlpack__")) return Kind::dlpack;
  return std::nullopt;
}

struct Slot {
  Argument argument;
  int parameter = -1;                        ///< If it takes an array.
  std::optional<int> option = std::nullopt;  ///< If it takes a number or a word.
  bool takes_word = false;
  bool is_data = false;  ///< It sets the shape of a call.
  bool written = false;
  bool needed = false;  ///< None is an error, and does not leave it out.
};

void set_option(runtime::Call& call, const Slot& slot, nb::handle value) {
  PyObject* const object = value.ptr();
  if (PyFloat_CheckExact(object)) return set_number(call, *slot.option, PyFloat_AS_DOUBLE(object));
  if (PyUnicode_Check(object)) {
    std::string_view word;
    if (!nb::try_cast(value, word)) slot.argument.refuse("expected text that UTF-8 can hold");
    return set_word(call, slot.argument.name, word);
  }
  if (PyIndex_Check(object) != 0) {
    int overflow = 0;
    const std::int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow == 0 && (integer != -1 || PyErr_Occurred() == nullptr))
      return set_integer(call, *slot.option, integer);
    PyErr_Clear();
  }
  const double number = PyFloat_AsDouble(object);
  if (PyErr_Occurred() == nullptr) return set_number(call, *slot.option, number);
  PyErr_Clear();
  refuse_type(slot.argument, slot.takes_word ? "a word" : "a number", value);
}

/// Gives a call on a GPU its workspace, from the library of its first array.
class ArrayLibrary final : public runtime::Framework {
 public:
  ArrayLibrary(const ir::Op& op, const Array& first, nb::handle dlpack_stream)
      : argument_{op.name, "workspace"}, first_(first), dlpack_stream_(dlpack_stream) {}

  std::byte* allocate(std::int64_t bytes) override {
    const WithGil held(thread_);
    Array& block = blocks_.emplace_back();
    if (first_.kind == Kind::torch) {
      torch::allocate(block, {.dtype = DType::u8, .shape = {bytes}}, first_, argument_);
    } else if (!dlpack::allocate_bytes(block, bytes, first_.object, argument_, dlpack_stream_)) {
      return nullptr;
    }
    return static_cast<std::byte*>(block.tensor.data());
  }

  // CuPy's pool knows nothing of captures.
  [[nodiscard]] bool serves_graphs() const override { return first_.kind == Kind::torch; }

 private:
  Argument argument_;
  const Array& first_;
  nb::handle dlpack_stream_;
  PyThreadState* thread_ = PyThreadState_Get();
  std::vector<Array> blocks_;
};

/// The state of one call.
class Call {
 public:
  Call(const ir::Op& op, bool pads) : call_(runtime::usual_call(op)) { call_.pads = pads; }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { std::destroy_n(arrays_, count_); }

  void take(const Slot& slot, nb::handle value) {
    const Argument& argument = slot.argument;
    const std::optional<Kind> kind = slot.parameter >= 0 ? kind_of(value) : std::nullopt;
    if (slot.option && (!kind || numpy::is_scalar(value))) {
      if (!is_builtin(value) && torch::is_tensor(value)) {
        check_torch_modes(argument);
        torch::check_autograd(value, argument);
      }
      return set_option(call_, slot, value);
    }
    if (!kind) refuse_type(argument, "a NumPy array, a PyTorch tensor or a DLPack array", value);
    Array& array = next_array(*kind);
    array.object = nb::borrow(value);
    if (*kind == Kind::numpy) {
      numpy::view(array, argument);
    } else if (*kind == Kind::torch) {
      check_torch_modes(argument);
      torch::view(array, argument, slot.written);
    } else {
      dlpack::view(array, argument, stream_for_dlpack());
    }
    if (slot.written) {
      if (!array.tensor.writable() || !array.object.is(value))
        argument.refuse("expected a writable array, got a read-only one");
      if (*kind == Kind::torch) written_ |= 1U << (count_ - 1);
    }
    if (slot.is_data) data_ = &array;
    if (first().tensor.device().kind == Device::Kind::cuda && !follows_stream(array)) waits_ = true;
    call_.tensors[slot.parameter] = &array.tensor;
  }

  nb::handle allocate(const Slot& slot) {
    const Argument& argument = slot.argument;
    if (!std::exchange(has_space_, true)) new (&space_) runtime::Checked(guess_space(call_));
    const runtime::OutputType type = guess_output(call_, space_, slot.parameter);
    Array& array = next_array(first().kind);
    ++allocated_;
    if (array.kind == Kind::numpy) {
      numpy::allocate(array, type, data_->tensor, argument);
    } else if (array.kind == Kind::torch) {
      torch::allocate(array, type, data_->kind == Kind::torch ? *data_ : first(), argument);
    } else {
      dlpack::allocate(array, type, first(), argument, dlpack_stream_);
    }
    // NumPy gives the same advice, unless its user has turned that off.
    if (array.kind != Kind::numpy) advise_huge_pages(array.tensor);
    call_.tensors[slot.parameter] = &array.tensor;
    return array.object;
  }

  void run() {
    for (int index = 0; written_ >> index != 0; ++index) {
      if ((written_ >> index & 1U) != 0) torch::mark_written(arrays_[index].object);
    }
    if (first().tensor.device().kind == Device::Kind::cuda) return run_on_gpu();
    // Where `first_rows` will not cut a result, torch.save would write its unwritten end.
    if (!call_.pads && first().kind == Kind::torch)
      call_.pads = !torch::is_simple(std::array{first().object.ptr(), data_->object.ptr()});
    if (!is_long()) return runtime::run(call_, {});
    std::optional<runtime::LentThreads> lent;
    if (first().kind == Kind::torch) torch::borrow_threads(lent);
    const WithoutGil released;
    // An op on keys may leave most of a result unwritten.
    for (int index = count_ - allocated_; index < count_ && !call_.op->is_keyed(); ++index)
      map_pages(arrays_[index].tensor);
    runtime::run(call_, {});
  }

  [[nodiscard]] const Array& first() const { return arrays_[0]; }

 private:
  Array& next_array(Kind kind) {
    Array& array = *new (&arrays_[count_++]) Array;
    array.kind = kind;
    return array;
  }

  /// Whether its library keeps to the order of the call's stream, so that the call need not wait.
  /// DLPack has no way to tell any other when its memory is free again, or a result is ready.
  [[nodiscard]] bool follows_stream(const Array& array) const {
    return array.kind == first().kind &&
           (array.kind == Kind::torch || dlpack::is_stream_ordered(array.object));
  }

  void run_on_gpu() {
    const Exec exec = {.stream = stream()};
    ArrayLibrary library(*call_.op, first(), dlpack_stream_);
    const WithoutGil released;
    runtime::run(call_, exec, &library);
    if (waits_) check(exec.stream);
  }

  void check_torch_modes(const Argument& argument) {
    if (!std::exchange(modes_checked_, true)) torch::check_modes(argument);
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
      for (const std::int64_t extent : arrays_[index].tensor.shape()) elements *= extent;
      if (elements >= kElementsToRelease) return true;
    }
    return false;
  }

  runtime::Call call_;
  // Only those in use are made: all of them would be a large part of a small call.
  union {
    Array arrays_[kMaxArrays];
  };
  union {
    runtime::Checked space_;  ///< Found for the first output that is allocated.
  };
  int count_ = 0;
  int allocated_ = 0;     ///< So many of the last arrays are new.
  unsigned written_ = 0;  ///< A bit for each of `arrays_` that is a tensor of the caller's.
  bool has_space_ = false, modes_checked_ = false, waits_ = false;
  const Array* data_ = nullptr;
  nb::object dlpack_stream_;
};

/// The inputs and options in the order of the op's table, then `axis`, then the outputs.
std::vector<std::string> all_names(const ir::Op& op) {
  std::vector<std::string> names, outputs;
  op.for_each_argument(
      [&](int index) {
        const ir::Parameter& parameter = op.parameters[index];
        (parameter.use == ir::Use::kOutput ? outputs : names).emplace_back(parameter.name);
      },
      [&](int index) {
        const std::string_view name = op.options[index].name;
        if (op.parameter_named(name) < 0 && !op.options[index].is_implied())
          names.emplace_back(name);
      });
  if (op.has_axis()) names.emplace_back("axis");
  names.insert(names.end(), outputs.begin(), outputs.end());
  return names;
}

/// Its items are null.
nb::object new_tuple(nb::handle type, Py_ssize_t size) {
  auto* const made = reinterpret_cast<PyTypeObject*>(type.ptr());
  if (made == &PyTuple_Type) return owned(PyTuple_New(size));
  nb::object tuple = owned(made->tp_alloc(made, size));
#if PY_VERSION_HEX >= 0x030e0000
  reinterpret_cast<PyTupleObject*>(tuple.ptr())->ob_hash = -1;  // Not yet computed.
#endif
  return tuple;
}

class Function {
 public:
  Function(const ir::Op& op, std::vector<std::string> names, nb::handle results, bool pads)
      : op_(hold(op)),
        names_(names.empty() ? all_names(op) : std::move(names)),
        results_(nb::borrow(results)),
        pads_(pads) {
    for (const std::string& name : names_) {
      Slot& slot = slots_.emplace_back(Slot{{op.name, name}, op.parameter_named(name)});
      slot.needed = slots_.size() == 1 || name == "axis";
      if (slot.parameter < 0 || op.option_named(name) >= 0)
        slot.option = runtime::find_option(op, name);
      if (slot.option && *slot.option != runtime::kAxisOption) {
        slot.takes_word = op.options[*slot.option].kind == ir::OptionKind::kChoice;
        slot.needed = !std::isnan(op.options[*slot.option].usual);
      }
      const ir::Parameter* const tensor = slot.option ? nullptr : &op.parameters[slot.parameter];
      if (tensor == nullptr || tensor->use != ir::Use::kOutput) first_output_ = slots_.size();
      if (tensor == nullptr) continue;
      slot.is_data = slot.parameter == op.data;
      slot.written = tensor->is_written();
      slot.argument.may_have = tensor->precision == ir::Precision::kBoolean ? is_boolean
                               : tensor->precision == ir::Precision::kReal  ? nullptr
                               : tensor->holds_integers()                   ? is_integer
                                                                            : is_float;
    }
  }

  nb::object operator()(std::span<PyObject* const> given) const {
    if (given.size() != slots_.size()) slots_[0].argument.refuse("wrong number of arguments");
    Call call(*op_, pads_);
    for (std::size_t index = 0; index < given.size(); ++index) {
      PyObject* const value = given[index];
      const bool absent = value == Py_None || (index >= first_output_ && PyBool_Check(value));
      if (!absent || slots_[index].needed) call.take(slots_[index], value);
    }
    // After an error, the event ends when it is freed.
    const nb::object event =
        call.first().kind == Kind::torch ? torch::enter_profile(op_->name) : nb::object();
    const std::span outputs = given.subspan(first_output_);
    const auto is_new = [&](int index) {
      return outputs[index] == Py_None || outputs[index] == Py_True;
    };
    nb::object results = new_tuple(results_, std::ssize(outputs));
    for (int index = 0; index < std::ssize(outputs); ++index) {
      const nb::handle own = outputs[index] == Py_False ? Py_None : outputs[index];
      const nb::handle result = is_new(index) ? call.allocate(slots_[first_output_ + index]) : own;
      PyTuple_SET_ITEM(results.ptr(), index, result.inc_ref().ptr());
    }
    call.run();
    if (event.is_valid()) torch::leave_profile(event);
    for (int index = 0; index < std::ssize(outputs) && call.first().kind == Kind::dlpack; ++index) {
      if (!is_new(index)) continue;
      nb::object array = dlpack::hand_over(results[index], call.first().object);
      PyTuple_SetItem(results.ptr(), index, array.release().ptr());
    }
    return results;
  }

 private:
  std::shared_ptr<const ir::Op> op_;
  std::vector<std::string> names_;
  nb::object results_;  ///< Their type.
  bool pads_;
  std::vector<Slot> slots_;
  std::size_t first_output_ = 0;
};

// nanobind's route for any number of arguments would add a sixth to a small call.
PyObject* call_function(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  const Function& function = *static_cast<const Function*>(PyCapsule_GetPointer(self, nullptr));
  return guarded([&] { return function({arguments, static_cast<std::size_t>(count)}); });
}

}  // namespace

nb::object make_function(const ir::Op& op, const std::vector<std::string>& names,
                         nb::handle results, bool pads) {
  static PyMethodDef method = fast_method("op", call_function);
  const nb::capsule self(new Function(op, names, results, pads),
                         [](void* function) noexcept { delete static_cast<Function*>(function); });
  return owned(PyCFunction_New(&method, self.ptr()));
}

}  // namespace rowjit::python
