// The peer. Only onednn.cpp sees its headers.
#pragma once

#include <optional>
#include <string>

#include "workload/family_workload.hpp"
#include "workload/workload.hpp"

namespace bench::onednn {

struct Primitive {
  workload::Work call;  ///< Nothing but the execution: memory and scratch are bound already.
  std::string implementation;
};

std::string version();

/// For the primitives made and run from now on.
void set_threads(int count);

void clear_cache();

/// `problem` on the buffers of `work`, which are at least as large as it needs, with the outputs
/// that rowjit computes. Empty where oneDNN has no implementation for this CPU.
std::optional<Primitive> make(const workload::Case& problem, const workload::Workload& work);

/// Likewise, for a group norm or its backward.
std::optional<Primitive> make(const workload::FamilyWorkload& work);

}  // namespace bench::onednn
