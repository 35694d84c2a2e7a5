#include "formulas.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <optional>
#include <rowjit/ir.hpp>

#include "array.hpp"
#include "ir/user/cast.hpp"
#include "runtime/api/program.hpp"

namespace rowjit::python {
namespace {

using Values = std::vector<Value>;
using Names = std::vector<std::string>;

Values apply(std::string_view name, const Values& of) {
  static const std::map<std::string_view, Value (*)(const Value&)> kUnary = {
      {"neg", operator- },
       {"not", operator!},
        {"abs", abs},
        {"sqrt", sqrt},
        {"exp", exp},
        {"log", log},
        {"tanh", tanh},
        {"sigmoid", sigmoid},
        {"erf", erf},
        {"log1p", log1p},
        {"expm1", expm1},
        {"floor", floor},
        {"round", round},
        {"sum", sum},
        {"mean", mean},
        {"max", max},
        {"min", min},
        {"argmax", argmax},
        {"column_index", column_index},
        {"sum_across_rows", sum_across_rows}};
  static const std::map<std::string_view, Value (*)(const Value&, const Value&)> kBinary = {
      {"+", operator+ },
       {"-", operator- },
        {"*", operator* },
         {"/", operator/ },
          {"<", operator<},
           {"<=", operator<= },
            {"==", operator== },
             {"&", operator& },
              {"|", operator| },
               {"**", pow},
               {"maximum", maximum},
               {"minimum", minimum},
               {"pick", pick},
               {"kth_largest", kth_largest}};
  if (name == "exp_sum") {
    const auto [top, total] = exp_sum(of.at(0));
    return {top, total};
  }
  if (name == "top_k") {
    const auto [values, indices] = top_k(of.at(0), of.at(1));
    return {values, indices};
  }
  if (name.ends_with("moments")) {
    const Moments found = (name == "moments" ? moments : raw_moments)(of.at(0), of.at(1));
    return {found.normalized, found.mean, found.rstd};
  }
  if (of.size() == 3) return {(name == "fma" ? fma : select)(of[0], of[1], of[2])};
  return {of.size() == 2 ? kBinary.at(name)(of[0], of[1]) : kUnary.at(name)(of.at(0))};
}

Per per_of(const ir::Parameter& parameter) {
  if (parameter.shape == ir::Shape::kRanks) return Per::rank;
  const bool row = (parameter.axes & ir::kPerRow) != 0;
  const bool column = (parameter.axes & ir::kPerColumn) != 0;
  if (row) return column ? Per::element : Per::row;
  return column ? Per::column : Per::call;
}

nb::list operands_of(const Program& program) {
  nb::list operands;
  for (const ir::Parameter& parameter : runtime::op_of(program).parameters) {
    operands.append(nb::make_tuple(parameter.name, parameter.is_written(),
                                   parameter.precision == ir::Precision::kBoolean,
                                   per_of(parameter), parameter.holds_integers()));
  }
  return operands;
}

/// NumPy's name of the dtype of each output that is a cast.
nb::dict casts_of(const Program& program) {
  nb::dict casts;
  for (const ir::Operand& operand : runtime::op_of(program).user->definition.program.operands) {
    if (operand.is_cast) casts[operand.name.c_str()] = info(operand.dtype).long_name;
  }
  return casts;
}

Value cast_by_name(const Value& x, std::string_view name) {
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) ir::refuse_program("cast", ir::cast_fault(name));
  return cast(x, *dtype);
}

/// The name of the option that gives them, or their number, or None.
nb::object ranks_of(const Program& program) {
  const ir::Definition& definition = runtime::op_of(program).user->definition;
  if (!definition.ranks) return nb::none();
  const ir::Node& k = *definition.ranks;
  if (k.opcode == ir::Opcode::kScalar) return nb::cast(definition.program.scalars[k.index]);
  return nb::int_(static_cast<std::int64_t>(k.number));
}

}  // namespace

void bind_formulas(nb::module_& module) {
  nb::enum_<Per>(module, "Per")
      .value("element", Per::element)
      .value("row", Per::row)
      .value("column", Per::column)
      .value("call", Per::call)
      .value("rank", Per::rank);
  nb::class_<Value>(module, "Value").def(nb::init<double>());
  module.def("apply", apply);
  module.def("cast", cast_by_name);

  nb::class_<Program>(module, "Program")
      .def_static("parse", Program::parse)
      .def_prop_ro("name", &Program::name)
      .def_prop_ro("text", &Program::text)
      .def_prop_ro("operands", operands_of)
      .def_prop_ro("casts", casts_of)
      .def_prop_ro("ranks", ranks_of)
      .def_prop_ro(
          "defaults",
          [](const Program& self) { return runtime::op_of(self).user->definition.defaults; })
      .def_prop_ro(
          "options",
          [](const Program& self) { return runtime::op_of(self).user->definition.program.scalars; })
      .def_prop_ro(
          "one_axis",
          [](const Program& self) { return runtime::op_of(self).user->definition.one_axis; })
      .def("grad", [](const Program& self, const Names& of, const Names& wrt, const Names& saved) {
        return grad(self, {of, wrt, saved});
      });

  nb::class_<Builder>(module, "Builder")
      .def("__init__",
           [](Builder* self, std::string_view name, bool one_axis, bool flush_subnormals) {
             new (self) Builder(name, {one_axis, flush_subnormals});
           })
      .def("input", &Builder::input)
      .def("mask", &Builder::mask)
      .def("index", &Builder::index)
      .def("option", nb::overload_cast<std::string_view>(&Builder::option))
      .def("option", nb::overload_cast<std::string_view, double>(&Builder::option))
      .def("row_length", &Builder::row_length)
      .def("row_count", &Builder::row_count)
      .def("output", nb::overload_cast<std::string_view, const Value&>(&Builder::output))
      .def("build", &Builder::build);
}

}  // namespace rowjit::python
