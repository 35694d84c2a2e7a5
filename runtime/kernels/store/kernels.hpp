// Kernels as a store has them. An entry holds only machine code: the rest of a Plan is worked out
// again from its descriptor.
#pragma once

#include <string>

#include "cache/store.hpp"
#include "jit/cpu/plan.hpp"
#include "runtime/kernels/descriptor.hpp"
#include "runtime/kernels/target.hpp"

namespace rowjit::runtime {

/// The version, and a hash of the library's sources and their compiler.
const char* build_id();

/// Without its code.
cache::Entry entry_for(const Descriptor& descriptor, Target target);
/// That code, on any machine.
std::string compile_for_store(const Descriptor& descriptor, Target target);
/// That code if the store has it. Throws if it may not run, or this machine cannot load it.
std::optional<std::string> find_code(const cache::Store& store, const cache::Entry& entry);
/// Why `find_code` has found nothing.
std::string why_absent(const cache::Store& store);

}  // namespace rowjit::runtime
