// Runs an OrderStage on a call's memory. Threads share out the rows.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/call/call.hpp"
#include "runtime/cpu/arena.hpp"
#include "runtime/cpu/share_out.hpp"

namespace rowjit::runtime::ordering {

class Launch {
 public:
  Launch(detail::Dispatcher& dispatcher, const Executable& executable, const Call& call,
         const Checked& checked);

  /// It also suffices for fewer rows.
  [[nodiscard]] std::int64_t workspace_bytes() const {
    return workers_ * worker_bytes_ + result_bytes_;
  }
  /// For the log.
  [[nodiscard]] std::string describe() const { return describe_threads(workers_); }
  /// Throws for bad data, and has then stored nothing.
  void run(std::byte* workspace) const;

 private:
  /// Calls use(reducer, room for the values of a row).
  template <class Use>
  void with_reducer(Arena& arena, Use use) const;

  detail::Dispatcher& dispatcher_;
  const Executable& executable_;
  const jit::OrderStage& stage_;
  const Call& call_;
  ir::Binding binding_;
  std::int64_t cols_;
  int workers_;
  std::int64_t worker_bytes_, result_bytes_;
};

}  // namespace rowjit::runtime::ordering
