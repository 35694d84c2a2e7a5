#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>

#include "cases.hpp"
#include "family_cases.hpp"
#include "keyed_cases.hpp"

namespace bench {

struct Measurement {
  double ns_per_element = 0;
  double error = 0;
  bool right = true;
};

struct KernelResult {
  KernelCase source;
  Measurement rowjit = {};
  Measurement class_kernel = {};
  std::optional<Measurement> onednn = {};
  std::optional<Measurement> one_thread = {};  ///< rowjit, where the case has more threads.
  double copy_ns_per_element = 0;
  std::string implementation = {};  ///< oneDNN's name for its kernel.
  bool warmed = true;               ///< False if an exact kernel may yet have been to come.

  [[nodiscard]] bool right() const {
    return rowjit.right && class_kernel.right && (!one_thread || one_thread->right);
  }
  [[nodiscard]] std::optional<double> ratio() const {
    if (!onednn) return std::nullopt;
    return onednn->ns_per_element / rowjit.ns_per_element;
  }
};

struct FamilyResult {
  FamilyCase source;
  Measurement rowjit = {};
  Measurement class_kernel = {};
  std::optional<Measurement> other = {};  ///< Empty if it is oneDNN, and that has no kernel.
  std::string other_name = {};
  double copy_ns_per_element = 0;

  [[nodiscard]] bool right() const {
    return rowjit.right && class_kernel.right && (source.beside_onednn() || other.value().right);
  }
  /// Our time over the other's.
  [[nodiscard]] std::optional<double> ratio() const {
    if (!other) return std::nullopt;
    return rowjit.ns_per_element / other->ns_per_element;
  }
  [[nodiscard]] std::optional<bool> met() const {
    if (!other || !source.target) return std::nullopt;
    return right() && ratio() <= source.target;
  }
};

/// It has either a baseline, or both peers.
struct KeyedResult {
  KeyedCase source;
  Measurement rowjit = {};
  std::optional<Measurement> map = {};
  std::optional<Measurement> sort = {};
  std::optional<Measurement> baseline = {};
  double copy_ns_per_element = 0;
  std::size_t workspace_bytes = 0;

  /// The peers are this benchmark's own code, so they must be right too.
  [[nodiscard]] bool right() const {
    return std::ranges::all_of(std::array{map, sort, baseline},
                               [](const auto& other) { return !other || other->right; }) &&
           rowjit.right;
  }
  /// The fastest peer's time over ours, or our time for a call over that on the baseline.
  [[nodiscard]] double ratio() const {
    if (!source.baseline) {
      return std::min(map.value().ns_per_element, sort.value().ns_per_element) /
             rowjit.ns_per_element;
    }
    return rowjit.ns_per_element * static_cast<double>(source.problem.elements()) /
           (baseline.value().ns_per_element * static_cast<double>(source.baseline->elements()));
  }
  [[nodiscard]] std::optional<bool> met() const {
    if (!source.target) return std::nullopt;
    return right() && (source.baseline ? ratio() <= *source.target : ratio() >= *source.target);
  }
};

/// One figure that is not a time per element.
struct CostResult {
  std::string section;
  std::string name;
  double value = 0;
  std::string unit;
  std::optional<double> target = {};  ///< The most allowed; for the unit "x", the least.

  [[nodiscard]] bool is_ratio() const { return unit == "x"; }
  [[nodiscard]] std::optional<bool> met() const {
    if (!target) return std::nullopt;
    return is_ratio() ? value >= *target : value <= *target;
  }
};

}  // namespace bench
