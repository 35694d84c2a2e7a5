// Kernels as the cache holds them.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "cache/lru.hpp"
#include "ir/user/op.hpp"
#include "jit/plan.hpp"
#include "runtime/cpu/code_pages.hpp"
#include "runtime/kernels/descriptor.hpp"

namespace rowjit::runtime {

/// For any target.
struct Compiled {
  Descriptor descriptor;
  std::shared_ptr<const void> op = hold(*descriptor.op);  ///< Its address is in the key.
  mutable std::atomic<bool> verified = false;
};

template <class Kind>
std::shared_ptr<const Kind> from_cache(cache::Lru::Value value) {
  return std::static_pointer_cast<const Kind>(
      std::static_pointer_cast<const Compiled>(std::move(value)));
}

/// An x86 Plan in executable memory.
struct Executable : Compiled {
  Executable(const Descriptor& name, jit::Plan compiled);

  /// If not, the system refused the memory, and the interpreter must do.
  [[nodiscard]] bool runnable() const { return pages.start() != nullptr; }
  /// Adds a line to the file in which `perf` looks up this process's generated code.
  void name_for_perf() const;

  jit::Plan plan;
  CodePages pages;
  bool is_one_function;         ///< Along the rows.
  std::vector<int> parameters;  ///< If so, those of the op that are behind its operands.
};

using SharedExecutable = std::shared_ptr<const Executable>;

}  // namespace rowjit::runtime
