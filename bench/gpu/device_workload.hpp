// A case's tensors on the first GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <rowjit/context.hpp>
#include <span>
#include <vector>

#include "bench/contender.hpp"

namespace bench {

/// The device may hold the rows of `tile` several times over, so that a tensor far larger than the
/// GPU's cache costs the host little to fill and to check. The op must then give nothing but rows,
/// and sums over all of them.
class DeviceWorkload {
 public:
  /// `request` is as for bind_rowjit.
  DeviceWorkload(const cases::Case& tile, std::int64_t copies,
                 const Json& request = Json::object());

  [[nodiscard]] const cases::Problem& problem() const { return host_.problem(); }

  /// Compiles the op's kernels, and makes the workspace large enough for them.
  void prepare(const rowjit::Context& context);
  /// Queues the op. Unless the context has been prepared for, the library supplies the workspace.
  void enqueue(const rowjit::Context& context, void* stream);
  /// What queues the copy that the op is timed beside.
  [[nodiscard]] std::function<void(void* stream)> copy() const;
  /// Waits for the default stream.
  void wait() const;

  /// Runs the op. It is wrong unless all copies of the rows got the same bits.
  cases::Verdict verdict(const rowjit::Context& context);

  /// With the first batch of any keys.
  [[nodiscard]] cases::Call call() const { return moved(host_.calls()[0], placed_); }
  /// The one whose allocation starts there, or null.
  [[nodiscard]] const cases::Operand* operand_at(std::uintptr_t address) const;
  /// All that a call must read or write.
  [[nodiscard]] std::size_t bytes() const;

 private:
  struct Placed {
    const cases::Operand* operand;
    std::span<std::byte> host;  ///< Of the tile. For keys, of all their batches.
    std::int64_t copies;
    std::shared_ptr<void> memory;
    std::byte* start;
  };

  [[nodiscard]] std::vector<Placed> place() const;
  [[nodiscard]] static cases::Call moved(cases::Call call, const std::vector<Placed>& placed);
  void upload() const;
  /// False if the copies differ.
  [[nodiscard]] bool download(const Placed& tensor) const;

  cases::Workload host_;
  std::int64_t copies_;
  std::vector<Placed> placed_;
  std::vector<Bound> calls_;  ///< One for each batch of keys.
  std::shared_ptr<void> workspace_memory_;
  std::span<std::byte> workspace_;
};

}  // namespace bench
