// rowjit._core, which is private to the package. Its types are in _core.pyi.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <rowjit/ir.hpp>
#include <rowjit/rowjit.hpp>

#include "errors.hpp"
#include "formulas.hpp"
#include "function.hpp"
#include "gil.hpp"
#include "runtime/api/info.hpp"
#include "runtime/api/program.hpp"

namespace rowjit::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise_in_python(error);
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

// nanobind's route for arguments that may be None would take as long as the answer.
PyObject* is_simple(PyObject* /*module*/, PyObject* const* tensors, Py_ssize_t count) {
  return guarded([&] {
    return nb::bool_(count > 0 && torch::is_simple({tensors, static_cast<std::size_t>(count)}));
  });
}

PyObject* cut(PyObject* /*module*/, PyObject* const* arrays, Py_ssize_t count) {
  return guarded([&] {
    return count == 0 ? nb::none() : cut_to_count(arrays[0], {arrays + 1, arrays + count});
  });
}

void bind(nb::module_& module) {
  // Daemon threads and reference cycles may hold our objects at exit.
  nb::set_leak_warnings(false);
  numpy::initialize();
  nb::register_exception_translator(translate);
  bind_formulas(module);

  module.def("function", [](std::string_view op, const std::vector<std::string>& names,
                            const nb::type_object& results, bool pads) {
    return make_function(runtime::find_op(op), names, results, pads);
  });
  module.def("function", [](const Program& op, const std::vector<std::string>& names) {
    return make_function(runtime::op_of(op), names, reinterpret_cast<PyObject*>(&PyTuple_Type));
  });
  module.def("is_row_major", torch::is_row_major);
  static std::array methods = {fast_method("is_simple", is_simple),
                               fast_method("cut_to_count", cut), PyMethodDef{}};
  if (PyModule_AddFunctions(module.ptr(), methods.data()) != 0) throw nb::python_error();
  module.def("on_huge_pages", [](nb::handle fresh) {
    torch::prepare_pages(fresh);
    return nb::borrow(fresh);
  });
  module.def("version", runtime::version);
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
