#include "tests/support/cases/arguments.hpp"

namespace rowjit::cases {

void take(Tensor& field, const Call& call, std::string_view name) {
  field = call.tensors.get(name);
}

void take(Scalar& field, const Call& call, std::string_view name) {
  const Tensor tensor = call.tensors.get(name);
  double number = field.number();
  take(number, call, name);
  field = tensor.defined() ? Scalar(tensor) : number;
}

void take(double& field, const Call& call, std::string_view name) {
  // No arithmetic, since some tests call this with floating-point traps on.
  if (call.options.contains(name)) field = call.options[name].number;
}

void take(int& field, const Call& call, std::string_view name) {
  field = static_cast<int>(call.options.get(name, field).integer);
}

void take(bool& field, const Call& call, std::string_view name) {
  field = call.options.get(name, field).integer != 0;
}

void take(std::int64_t& field, const Call& call, std::string_view name) {
  field = call.options.get(name, field).integer;
}

void take(std::optional<std::int64_t>& field, const Call& call, std::string_view name) {
  if (call.options.contains(name)) field = call.options[name].integer;
}

void take(Reduction& field, const Call& call, std::string_view name) {
  if (!call.options.contains(name)) return;
  const OptionValue& value = call.options[name];
  static const ByName<Reduction> kWords = {
      {"mean", Reduction::mean}, {"sum", Reduction::sum}, {"none", Reduction::none}};
  field = value.word.empty() ? static_cast<Reduction>(value.integer) : kWords[value.word];
}

void take(std::array<double, 2>& betas, const Call& call, std::string_view /*name*/) {
  take(betas[0], call, "beta1");
  take(betas[1], call, "beta2");
}

}  // namespace rowjit::cases
