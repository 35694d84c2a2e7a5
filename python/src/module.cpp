// rowjit._core, which is private to the package. Its types are in _core.pyi.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <rowjit/detail/tooling.hpp>
#include <rowjit/ir.hpp>
#include <rowjit/rowjit.hpp>

#include "formulas.hpp"
#include "function.hpp"
#include "gil.hpp"

namespace rowjit::python {
namespace {

void raise_in_python(const std::exception_ptr& thrown, void* type) {
  constexpr std::array kCodes = {
      "invalid_argument", "invalid_setting", "invalid_program", "unsupported",    "out_of_memory",
      "device_error",     "invalid_data",    "io_error",        "missing_kernel", "wrong_kernel"};
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A message may quote a file that is not UTF-8.
    const std::string_view text = error.what();
    const nb::object message =
        owned(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    const nb::handle make = static_cast<PyObject*>(type);
    PyErr_SetObject(make.ptr(), make(message, kCodes.at(static_cast<int>(error.code()) - 1)).ptr());
  }
}

nb::dict stats_by_name() {
  const Stats now = stats();
  nb::dict named;
  named["hits"] = now.hits;
  named["misses"] = now.misses;
  named["compiles"] = now.compiles;
  named["disk_hits"] = now.disk_hits;
  named["evictions"] = now.evictions;
  named["entries"] = now.entries;
  named["bytes"] = now.bytes;
  named["compile_seconds"] = now.compile_seconds;
  named["interpreted_calls"] = now.interpreted_calls;
  return named;
}

nb::tuple warm_store(const nb::bytes& manifest, const std::string& text,
                     const std::vector<std::string>& targets, const nb::bytes& dir, bool any_cols,
                     bool check_only) {
  WarmArgs args = {{manifest.c_str(), manifest.size()}, text,     targets,
                   {dir.c_str(), dir.size()},           any_cols, check_only};
  // Only the main thread sees a Ctrl-C.
  args.progress = [caller = PyThread_get_thread_ident()](std::size_t, std::size_t) {
    if (PyThread_get_thread_ident() != caller) return;
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  Warmed warmed;
  {
    const WithoutGil released;
    warmed = warm(args);
  }
  nb::list missing;
  for (const auto& [descriptor, target, fault] : warmed.missing)
    missing.append(nb::make_tuple(descriptor, target, fault));
  return nb::make_tuple(nb::bytes(warmed.dir.data(), warmed.dir.size()), warmed.compiled,
                        warmed.present, missing);
}

void bind(nb::module_& module) {
  // Daemon threads and reference cycles may hold our objects at exit.
  nb::set_leak_warnings(false);
  numpy::initialize();
  nb::register_exception_translator(
      raise_in_python, nb::getattr(nb::module_::import_("rowjit._error"), "Error").release().ptr());
  bind_formulas(module);

  nb::class_<Function>(module, "Function")
      .def("__init__",
           [](Function* self, std::string_view op, const std::vector<std::string>& names) {
             new (self) Function(detail::AnyOp(op), names);
           })
      .def("__init__",
           [](Function* self, const Program& op, const std::vector<std::string>& names) {
             new (self) Function(detail::AnyOp(op), names);
           })
      .def("__call__", &Function::operator());

  module.def("version", detail::version);
  module.def("verbose", [] { return default_context().config().verbose; });
  module.def("stats", stats_by_name);
  module.def("warm", warm_store);
  module.def("explain", [](std::string_view descriptor, int gpu) {
    return explain(descriptor, gpu < 0 ? Device{} : Device{Device::Kind::cuda, gpu});
  });
  module.def("check", [](const nb::int_& stream) {
    void* const handle = PyLong_AsVoidPtr(stream.ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    const WithoutGil released;
    check(handle);
  });
}

}  // namespace
}  // namespace rowjit::python

NB_MODULE(_core, module) { rowjit::python::bind(module); }
