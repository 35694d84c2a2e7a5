// What a contender needs apart from the tensors of a case, and the copy that each op is timed
// beside.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "bench/timing.hpp"
#include "tests/support/cases/workload.hpp"

namespace bench {

namespace cases = rowjit::cases;

/// Memory that has been touched, on huge pages if it is large. Copies share it.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes);

  template <class T>
  [[nodiscard]] std::span<T> as() const {
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  std::shared_ptr<void> memory_;
  std::span<std::byte> bytes_;
};

/// A copy reads an op's first input that has columns, or else its keys. With bags, it reads
/// the table or the sums.
struct Copied {
  std::string_view from;
  std::string_view to;  ///< An output of that size. Empty if the op has none.
  std::size_t bytes;
};

Copied copied_in(const cases::Problem& problem);
/// That copy as a memcpy. `work` must outlive it.
Work copy_of(cases::Workload& work);

}  // namespace bench
