#pragma once

#include <span>

#include "tests/support/check.hpp"

namespace rowjit::test {

/// Memory of the current device between guards, at an odd address.
class Workspace {
 public:
  /// It starts as poison, or with `noisy` as random bytes.
  explicit Workspace(std::size_t size, Edge edge = Edge::end, bool noisy = false)
      : array_(DType::boolean, {size}, {}, edge, edge == Edge::start || size % 2 == 0 ? 1 : 0) {
    if (!noisy) return;
    Random random(size);
    Integers noise(size);
    for (std::int64_t& byte : noise) byte = random.below(256);
    write_integers(array_.tensor(), noise);
  }

  [[nodiscard]] std::span<std::byte> bytes() const {
    const Tensor& tensor = array_.tensor();
    return {static_cast<std::byte*>(tensor.data()), static_cast<std::size_t>(tensor.shape()[0])};
  }
  [[nodiscard]] bool surroundings_intact() const { return array_.gaps_intact(); }

 private:
  Array array_;
};

inline std::size_t bytes_for(const Problem& problem, const Context& context,
                             const Placement& placement = {}) {
  return workspace_bytes_of(Operands(problem, placement).call(), {.context = &context});
}

/// Requires the usual bits with a workspace of exactly `bytes` beside each guard. On a GPU the
/// second call finds what the first one left there.
inline void check_with_workspace(const Problem& problem, const Context& context,
                                 const Placement& placement, std::size_t bytes) {
  const bool on_gpu = is_gpu(current_device());
  const Results expected = (on_gpu ? solve_and_check : solve)(problem, context, placement);
  const Workspace first(bytes, Edge::start), second(bytes, Edge::end);
  for (const Workspace* workspace : {&first, on_gpu ? &first : &second}) {
    const Operands operands(problem, placement);
    INFO(problem.describe() << '\n' << operands.describe() << bytes << " bytes of workspace");
    run(operands.call(), {.context = &context, .workspace = workspace->bytes()});
    REQUIRE(workspace->surroundings_intact());
    REQUIRE_NO_DIFFERENCE(compare_bits(operands.results(), expected));
  }
}

}  // namespace rowjit::test
