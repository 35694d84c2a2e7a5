#include "tests/support/cases/memory/device.hpp"

#include <stdexcept>

namespace rowjit::cases {
namespace {

Device device_in_use;
const stand_in::Control* control_in_use = nullptr;

}  // namespace

Device current_device() { return device_in_use; }
void set_current_device(Device device) { device_in_use = device; }

const stand_in::Control* stand_in_control() { return control_in_use; }
void set_stand_in_control(const stand_in::Control* control) { control_in_use = control; }

std::string take_diagnostic() {
  std::string text = control_in_use == nullptr ? "" : control_in_use->diagnostic();
  if (!text.empty()) control_in_use->clear_fault();
  return text;
}

void throw_if_diagnosed() {
  const std::string text = take_diagnostic();
  if (!text.empty()) throw std::runtime_error("the stand-in reports: " + text);
}

}  // namespace rowjit::cases
