// Runs a scalar stage on the calling thread: brings each block of its operands to its functions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ir/interpret/binding.hpp"
#include "jit/cpu/plan.hpp"
#include "jit/plan.hpp"
#include "runtime/cpu/executable.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime {

/// A range of positions.
struct Range {
  std::int64_t first, count;
};

struct ScalarLaunch {
  const detail::Dispatcher& dispatcher;
  const Executable& executable;
  const jit::ScalarStage& stage;
  const jit::cpu::StageCode& code;
  /// The positions along ir::kPerRow to run on. Intermediates hold only that part.
  Range slice;

  /// For a stage that keeps so many positions.
  [[nodiscard]] std::int64_t memory_bytes(std::int64_t kept) const;

  /// The three below in turn.
  std::optional<ir::DataFault> run(const ir::Binding& binding, std::byte* memory) const {
    start(binding, memory);
    reduce(binding, memory);
    return finish(binding, memory);
  }
  void start(const ir::Binding& binding, std::byte* memory) const;
  /// It may be called for one slice after another.
  void reduce(const ir::Binding& binding, std::byte* memory) const;
  /// Does the stores.
  std::optional<ir::DataFault> finish(const ir::Binding& binding, std::byte* memory) const;
};

}  // namespace rowjit::runtime
