// A case in memory that suits timing, for the benchmark and the demo.
#pragma once

#include <functional>
#include <vector>

#include "tests/support/cases/judge.hpp"

namespace rowjit::cases {

using Work = std::function<void()>;

/// It lies on the current device. On the CPU its arrays are placed so that timings repeat from run
/// to run. Of a table of more than 2^27 elements, only the rows that keys can name take memory.
class Workload {
 public:
  explicit Workload(const Case& form);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  /// The values of the inputs, with the first batch of keys. For a table that is mostly address
  /// space, it has only the rows that take memory, and the keys number those.
  [[nodiscard]] const Problem& problem() const { return problem_; }
  /// One call, or if the op groups keys, one for each batch of them. Runs take turns among the
  /// batches, so that the branch predictor cannot learn them.
  [[nodiscard]] const std::vector<Call>& calls() const { return calls_; }
  /// Which of the calls is next. A contender asks for this once a run.
  std::size_t take_turn();

  /// The op, through its public function or prepared. The workload, and all that `exec` points to,
  /// must outlive the result.
  Work plain(const Exec& exec);
  Work prepared(const Exec& exec);

  /// Gives the operands their first contents, runs `work` once on the first batch, and reads what
  /// it wrote.
  Results results_of(const Work& work);
  Verdict verdict_of(const Work& work) { return cases::verdict_of(problem_, results_of(work)); }

 private:
  Array allocate(const Operand& operand, const Dims& given, std::int64_t shift);

  std::int64_t spread_;  ///< From one row of a table that takes memory to the next.
  std::size_t arrays_ = 0;
  std::size_t turn_ = 0;
  Problem problem_;
  Operands operands_;
  std::vector<Array> batches_;
  std::vector<Call> calls_;
};

}  // namespace rowjit::cases
