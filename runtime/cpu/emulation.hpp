// Lets tests run kernels for an instruction set that the machine lacks.
#pragma once

#include <rowjit/context.hpp>

namespace rowjit::runtime {

/// Must call `entry(arguments, scratch)`, under the calling thread's MXCSR. Worker threads use it
/// too.
using KernelCaller = void (*)(const void* entry, const void* arguments, void* scratch);

/// A context that compiles for `isa` whatever the CPU is, and runs every kernel through `caller`.
Context make_emulated_context(const Config& config, Isa isa, KernelCaller caller);

}  // namespace rowjit::runtime
