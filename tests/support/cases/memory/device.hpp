// The device on which new arrays lie.
#pragma once

#include <rowjit/tensor.hpp>
#include <string>

#include "tests/support/stand_in/control.hpp"

namespace rowjit::cases {

constexpr Device gpu(int index = 0) { return {Device::Kind::cuda, index}; }
constexpr bool is_gpu(Device device) { return device.kind == Device::Kind::cuda; }

/// Where a new Array or Operands lies, in any thread. It starts as the CPU. Each back end's section
/// of a test sets it, so that no test has to name a device, and none can fall back on the CPU by
/// leaving it out.
Device current_device();
void set_current_device(Device device);

/// Null unless the driver is the stand-in, and whoever loaded that has said so.
const stand_in::Control* stand_in_control();
void set_stand_in_control(const stand_in::Control* control);

/// What the stand-in has to say of a failed call or a faulty kernel, if anything. It then forgets
/// that, so that one fault does not fail every later test.
std::string take_diagnostic();
void throw_if_diagnosed();

}  // namespace rowjit::cases
