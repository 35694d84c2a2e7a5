#include "report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "base/dtypes.hpp"
#include "json.hpp"

namespace bench {
namespace {

constexpr char kKernelColumns[] = "{:<48}{:>8}{:>8}{:>8}{:>7}{:>8}{:>8}{:>8}  {}\n";
constexpr char kFamilyColumns[] = "{:<48}{:>8}{:>8}{:>8}{:>7}{:>8}{:>9} {:<6}{:>7}  {}\n";
constexpr char kKeyedColumns[] = "{:<48}{:>8}{:>9}{:>8}{:>7}{:>8}{:>9} {:<6}{:>7}{:>10}{}\n";

const char* verdict(std::optional<bool> met) {
  if (!met) return "";
  return *met ? "met" : "MISSED";
}

std::string times(std::optional<double> ratio) {
  return ratio ? fmt::format("{:.2f}x", *ratio) : "-";
}

std::string notes_on(const KernelResult& result) {
  const char* const absent = result.source.problem.half_weights ? "not run" : "none for this CPU";
  std::string notes = result.onednn ? result.implementation : absent;
  if (result.one_thread) {
    notes += fmt::format("; rowjit {:.2f}x one thread",
                         result.one_thread->ns_per_element / result.rowjit.ns_per_element);
  }
  if (!result.warmed) notes += "; warm-up cut short";
  if (!result.right()) notes += "; ROWJIT IS WRONG";
  if (result.onednn && !result.onednn->right) notes += "; oneDNN is wrong";
  return notes;
}

}  // namespace

// Outside the unnamed namespace, so that the templates of json.hpp find them.
static std::string to_json(const Measurement& measurement) {
  return fmt::format(R"({{"ns_per_element": {}, "error": {}, "right": {}}})",
                     to_json(measurement.ns_per_element), to_json(measurement.error),
                     measurement.right);
}

static std::string to_json(const KernelResult& result) {
  const workload::Case& problem = result.source.problem;
  return fmt::format(
      R"({{"section": {}, "name": {}, "op": {}, "shape": [{}, {}, {}], "dtype": "{}", )"
      R"("threads": {}, "rowjit": {}, "class_kernel": {}, "one_thread": {}, "onednn": {}, )"
      R"("onednn_implementation": {}, "copy_ns_per_element": {}, "warmed": {}, "ratio": {}}})",
      to_json(result.source.section), to_json(name_of(problem)), to_json(name_of(problem.op)),
      problem.rows, problem.cols, problem.inner, name_of(problem.dtype), result.source.threads,
      to_json(result.rowjit), to_json(result.class_kernel), to_json(result.one_thread),
      to_json(result.onednn), result.onednn ? to_json(result.implementation) : "null",
      to_json(result.copy_ns_per_element), result.warmed, to_json(result.ratio()));
}

static std::string to_json(const FamilyResult& result) {
  return fmt::format(
      R"({{"section": {}, "name": {}, "rowjit": {}, "class_kernel": {}, "other": {}, )"
      R"("other_name": {}, "copy_ns_per_element": {}, "ratio": {}, "target": {}, "met": {}}})",
      to_json(result.source.section), to_json(name_of(result.source.problem)),
      to_json(result.rowjit), to_json(result.class_kernel), to_json(result.other),
      to_json(result.other_name), to_json(result.copy_ns_per_element), to_json(result.ratio()),
      to_json(result.source.target), to_json(result.met()));
}

static std::string to_json(const KeyedResult& result) {
  const KeyedCase& source = result.source;
  const workload::KeyedCase& problem = source.problem;
  return fmt::format(
      R"({{"section": {}, "name": {}, "op": {}, "keys": {}, "width": {}, "bound": {}, )"
      R"("threads": {}, "rowjit": {}, "abseil": {}, "sort": {}, "baseline": {}, )"
      R"("baseline_name": {}, "copy_ns_per_element": {}, "workspace_bytes": {}, "ratio": {}, )"
      R"("target": {}, "met": {}}})",
      to_json(source.section), to_json(name_of(problem)), to_json(name_of(problem.op)),
      problem.keys, problem.width, problem.bound ? std::to_string(problem.bound) : "null",
      source.threads, to_json(result.rowjit), to_json(result.map), to_json(result.sort),
      to_json(result.baseline), source.baseline ? to_json(name_of(*source.baseline)) : "null",
      to_json(result.copy_ns_per_element), result.workspace_bytes, to_json(result.ratio()),
      to_json(source.target), to_json(result.met()));
}

static std::string to_json(const CostResult& result) {
  return fmt::format(
      R"({{"section": {}, "name": {}, "value": {}, "unit": {}, "target": {}, "met": {}}})",
      to_json(result.section), to_json(result.name), to_json(result.value), to_json(result.unit),
      to_json(result.target), to_json(result.met()));
}

Report::Report(std::vector<std::pair<std::string, std::string>> setup) : setup_(std::move(setup)) {
  for (const auto& [label, value] : setup_) fmt::print("{}: {}\n", label, value);
}

void Report::add(const KernelResult& result) {
  const KernelCase& source = result.source;
  if (kernels_.empty() || kernels_.back().source.section != source.section) {
    fmt::print("\n{:<48}{:-^30}{:>10}{:-^15}\n", "", " median ns per element ", "", " error ");
    fmt::print(kKernelColumns, source.section, "rowjit", "class", "oneDNN", "copy", "ratio",
               "rowjit", "oneDNN", "oneDNN's kernel");
  }
  const auto time = [](double ns) { return fmt::format("{:.3f}", ns); };
  const auto error = [](double value) { return fmt::format("{:.0e}", value); };
  fmt::print(kKernelColumns, name_of(source.problem), time(result.rowjit.ns_per_element),
             time(result.class_kernel.ns_per_element),
             result.onednn ? time(result.onednn->ns_per_element) : "-",
             time(result.copy_ns_per_element), times(result.ratio()),
             error(std::max(result.rowjit.error, result.class_kernel.error)),
             result.onednn ? error(result.onednn->error) : "-", notes_on(result));
  std::fflush(stdout);
  kernels_.push_back(result);
}

void Report::add(const FamilyResult& result) {
  const FamilyCase& source = result.source;
  if (family_.empty() || family_.back().source.section != source.section) {
    fmt::print("\n{:<48}{:-^31}\n", "", " median ns per element ");
    fmt::print(kFamilyColumns, source.section, "rowjit", "class", "other", "copy", "time", "target",
               "", "error", "the other");
  }
  const auto time = [](double ns) { return fmt::format("{:.3f}", ns); };
  std::string notes = result.other_name;
  if (result.other && !result.other->right) notes += ", which is wrong";
  if (!result.right()) notes += "; ROWJIT IS WRONG";
  fmt::print(kFamilyColumns, name_of(source.problem), time(result.rowjit.ns_per_element),
             time(result.class_kernel.ns_per_element),
             result.other ? time(result.other->ns_per_element) : "-",
             time(result.copy_ns_per_element), times(result.ratio()),
             (source.target ? "<= " : "") + times(source.target), verdict(result.met()),
             fmt::format("{:.0e}", std::max(result.rowjit.error, result.class_kernel.error)),
             notes);
  std::fflush(stdout);
  family_.push_back(result);
}

void Report::add(const KeyedResult& result) {
  const KeyedCase& source = result.source;
  const bool relative = source.baseline.has_value();
  if (keyed_.empty() || keyed_.back().source.section != source.section) {
    fmt::print("\n{:<48}{:-^32}{:>41}\n", "", " median ns per element ", "workspace");
    fmt::print(kKeyedColumns, source.section, "rowjit", relative ? "baseline" : "Abseil",
               relative ? "" : "sort", "copy", relative ? "time" : "ratio", "target", "", "error",
               "bytes/key", "");
  }
  const auto time = [](const std::optional<Measurement>& measurement) {
    return measurement ? fmt::format("{:.3f}", measurement->ns_per_element) : "";
  };
  const char* const wrong = result.rowjit.right ? "  ANOTHER IS WRONG" : "  ROWJIT IS WRONG";
  fmt::print(kKeyedColumns, name_of(source.problem), time(result.rowjit),
             time(relative ? result.baseline : result.map), time(result.sort),
             fmt::format("{:.3f}", result.copy_ns_per_element),
             fmt::format("{:.2f}x", result.ratio()),
             source.target ? fmt::format("{} {}x", relative ? "<=" : ">=", *source.target) : "-",
             verdict(result.met()), fmt::format("{:.0e}", result.rowjit.error),
             result.workspace_bytes / source.problem.keys, result.right() ? "" : wrong);
  std::fflush(stdout);
  keyed_.push_back(result);
}

void Report::add(const CostResult& result) {
  if (costs_.empty() || costs_.back().section != result.section) {
    fmt::print("\n{}\n", result.section);
  }
  fmt::print("{:<44}{:>8.{}f} {:<2}", result.name, result.value,
             result.unit.empty() ? 0
             : result.value < 10 ? 2
                                 : 1,
             result.unit);
  if (result.target) {
    fmt::print("  target {} {} {}  {}", result.is_ratio() ? ">=" : "<=", *result.target,
               result.unit, verdict(result.met()));
  }
  fmt::print("\n");
  std::fflush(stdout);
  costs_.push_back(result);
}

void Report::print_summary() const {
  int met = 0;
  int missed = 0;
  const auto count = [&](std::optional<bool> outcome) {
    if (outcome) ++(*outcome ? met : missed);
  };
  for (const FamilyResult& result : family_) count(result.met());
  for (const KeyedResult& result : keyed_) count(result.met());
  for (const CostResult& result : costs_) count(result.met());
  if (met + missed > 0) fmt::print("\nTargets: {} met, {} missed\n", met, missed);
}

std::string Report::json() const {
  return fmt::format(
      "{{\n  \"setup\": {{{}}},\n  \"kernels\": [{}],\n  \"family\": [{}],\n"
      "  \"keys\": [{}],\n  \"costs\": [{}]\n}}\n",
      to_json_lines(setup_), to_json_lines(kernels_), to_json_lines(family_), to_json_lines(keyed_),
      to_json_lines(costs_));
}

bool Report::right() const {
  return std::ranges::all_of(kernels_, &KernelResult::right) &&
         std::ranges::all_of(family_, &FamilyResult::right) &&
         std::ranges::all_of(keyed_, &KeyedResult::right);
}

}  // namespace bench
