// What decides the speed of one call on a GPU, as the tests' stand-in driver and the machine code
// show it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <rowjit/context.hpp>
#include <string>
#include <vector>

#include "bench/gpu/device_workload.hpp"
#include "bench/gpu/machine_code.hpp"
#include "tests/support/stand_in/profile.hpp"

namespace bench {

/// Makes the stand-in a GPU with one multiprocessor, whose context is current as under a framework.
/// It must come before any use of a GPU.
void simulate_gpu(int arch);

/// One call on the kernels of its size class. A process can have only one, since it leaves work on
/// the stream that is never to run.
class SimulatedCall {
 public:
  /// Runs the call. It fails if the result is wrong.
  explicit SimulatedCall(const cases::Case& form);

  /// Adds the "figures" that the legend explains, and what they were worked out from.
  void measure_kernels(Json& answer) const;
  /// The same for the host's side of a warm call. `prepared` takes one more compile.
  void measure_host(Json& answer, bool prepared);

 private:
  /// Bytes, but for those of tensors with a value for each column.
  struct Moved {
    double element_loads = 0;
    double all = 0;  ///< Without `shared_loads`.
    /// Narrow ones of a row's own values, which many warps ask for and the cache fetches once in a
    /// launch. Null stands for the workspace.
    std::map<const cases::Operand*, double> shared_loads;
    std::map<int, std::uint64_t> widths;  ///< Of floats with a value for each element.
  };

  [[nodiscard]] bool is_per_element(const cases::Operand* operand) const;
  [[nodiscard]] Moved moved_by(const rowjit::stand_in::LineProfile& line) const;
  [[nodiscard]] bool fits_in_a_block() const;
  void measure_traffic(Json& answer) const;

  rowjit::Context context_{{.specialize = rowjit::Specialize::never}};
  DeviceWorkload work_;
  std::optional<cases::PreparedOp> prepared_;
  std::vector<rowjit::stand_in::LaunchProfile> launches_;
};

}  // namespace bench
