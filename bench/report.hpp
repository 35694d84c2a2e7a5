#pragma once

#include <string>
#include <utility>
#include <vector>

#include "results.hpp"

namespace bench {

/// Prints each result as it arrives, and keeps it for the JSON.
class Report {
 public:
  /// `setup` holds labelled lines about the machine and the versions.
  explicit Report(std::vector<std::pair<std::string, std::string>> setup);

  void add(const KernelResult& result);
  void add(const FamilyResult& result);
  void add(const KeyedResult& result);
  void add(const CostResult& result);

  void print_summary() const;
  [[nodiscard]] std::string json() const;
  /// Whether rowjit's results were right. A missed target is a figure, not a failure.
  [[nodiscard]] bool right() const;

 private:
  std::vector<std::pair<std::string, std::string>> setup_;
  std::vector<KernelResult> kernels_;
  std::vector<FamilyResult> family_;
  std::vector<KeyedResult> keyed_;
  std::vector<CostResult> costs_;
};

}  // namespace bench
