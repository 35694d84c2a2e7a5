#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <climits>
#include <cstdio>
#include <mutex>

#include "../filter.hpp"
#include "../json.hpp"
#include "base/dtypes.hpp"
#include "code_table.hpp"
#include "keyed_code.hpp"
#include "parallel.hpp"

namespace bench {

// Outside the unnamed namespace, so that the templates of json.hpp find it.
static std::string to_json(const CodeRow& row) {
  std::vector<std::string> kernels;
  std::vector<std::string> traffic;
  for (std::size_t type = 0; type < kTableDTypes.size(); ++type) {
    const std::string_view dtype = rowjit::name_of(kTableDTypes[type]);
    for (std::size_t arch = 0; arch < kArchitectures.size(); ++arch) {
      const MachineCode& code = row.code[arch][type];
      kernels.push_back(fmt::format(
          R"({{"descriptor": {}, "dtype": "{}", "arch": {}, "most_registers": {}, )"
          R"("spill_bytes": {}, "local_bytes": {}, "registers": {}, "shared_bytes": {}, )"
          R"("resident_threads": {}, "bytes_in_flight": {}, "wide_loads": {}, "wide_stores": {}, )"
          R"("narrow_accesses": {}}})",
          to_json(row.source.descriptor(kTableDTypes[type])), dtype, kArchitectures[arch],
          code.most_registers, code.spill_bytes, code.local_bytes, code.registers,
          code.shared_bytes, code.resident_threads, code.bytes_in_flight(),
          code.accesses.wide_loads, code.accesses.wide_stores, code.accesses.narrow));
    }
    if (row.traffic.empty()) continue;
    const Traffic& moved = row.traffic[type];
    traffic.push_back(
        fmt::format(R"("{}": {{"total": {}, "tensors": {}, "workspace": {}, "sectors": {}}})",
                    dtype, to_json(moved.total()), to_json(moved.tensors), to_json(moved.workspace),
                    to_json(moved.sectors)));
  }
  return fmt::format(
      R"({{"name": {}, "in_flight_target": {}, "traffic_target": {}, "misses": [{}], )"
      R"("traffic": {{{}}}, "kernels": [{}]}})",
      to_json(row.source.name()), row.source.in_flight_target(),
      to_json(row.source.traffic_target()), to_json_lines(row.misses()), fmt::join(traffic, ", "),
      fmt::join(kernels, ", "));
}

namespace {

constexpr char kLegend[] =
    R"(What decides a GPU's speed, from the compiler and a simulated sm_90. Nothing here is timed.
Each figure is the worse of f32 and bf16, with every optional tensor given. A softmax has its bias,
mask and lengths only if it is called masked. top_k and argmax load an element at a time.
  reg      registers of a thread, in the aligned kernel
  loc      bytes of spills or local memory, in any kernel of the Plan. Target: 0
  128      128-bit instructions among the aligned kernel's global accesses, in %. Target: enough of
           them for all elements; masks, a row's statistics and words between blocks are narrower
  thr, KB  threads on a multiprocessor, and their loads in flight. Target: 32 KB, twice what Little's
           law gives for an H100; 16 KB for rows of up to 64
  traffic  over one read or write of each tensor, workspace included, for 2^27 elements on 132
           multiprocessors, for the plain norms and softmaxes. Target: 1.05 for contiguous rows of up
           to 32,768
)";

constexpr char kArchColumns[] = " |{:>4}{:>4}{:>4}{:>5}{:>4}";

struct Options {
  std::vector<std::string> filters;
  std::string json_path;
  bool quick = false;
  bool list = false;
};

std::string label_of(const SizeClass& source) { return "gpu-code/" + source.name(); }

void print_heading() {
  fmt::print("{}\n{:<42}", kLegend, "");
  for (const int arch : kArchitectures) fmt::print(" | {:-^20}", fmt::format(" sm_{} ", arch));
  fmt::print(" |\n{:<42}", "gpu-code");
  for (std::size_t arch = 0; arch < kArchitectures.size(); ++arch) {
    fmt::print(kArchColumns, "reg", "loc", "128", "thr", "KB");
  }
  fmt::print(" | traffic\n");
}

void print(const CodeRow& row) {
  fmt::print("{:<42}", row.source.name());
  for (const auto& dtypes : row.code) {
    int registers = 0, local = 0, wide_share = 100, threads = INT_MAX, in_flight = INT_MAX;
    for (const MachineCode& code : dtypes) {
      const int wide = code.accesses.wide_loads + code.accesses.wide_stores;
      registers = std::max(registers, code.registers);
      local = std::max({local, code.spill_bytes, code.local_bytes});
      wide_share = std::min(wide_share, 100 * wide / std::max(wide + code.accesses.narrow, 1));
      threads = std::min(threads, code.resident_threads);
      in_flight = std::min(in_flight, code.bytes_in_flight());
    }
    fmt::print(kArchColumns, registers, local, wide_share, threads, in_flight >> 10);
  }
  const std::vector<std::string> misses = row.misses();
  const std::string traffic =
      row.traffic.empty()
          ? "-"
          : fmt::format("{:.3f}", std::ranges::max(row.traffic, {}, &Traffic::total).total());
  fmt::print(" | {:>7}{}{}\n", traffic,
             misses.empty() ? "" : "  MISSED: ", fmt::join(misses, ", "));
  std::fflush(stdout);
}

/// Prints each row as soon as those before it are there.
std::vector<CodeRow> measure_all(const std::vector<SizeClass>& classes) {
  std::vector<std::optional<CodeRow>> finished(classes.size());
  std::vector<CodeRow> rows;
  std::mutex mutex;
  for_each_in_parallel(classes.size(), [&](std::size_t index) {
    CodeRow row = measure_code(classes[index]);
    const std::lock_guard lock(mutex);
    finished[index] = std::move(row);
    while (rows.size() < classes.size() && finished[rows.size()]) {
      print(rows.emplace_back(*finished[rows.size()]));
    }
  });
  return rows;
}

std::vector<CodeRow> show(const std::vector<SizeClass>& classes) {
  print_heading();
  std::vector<CodeRow> rows = measure_all(classes);
  const auto count = [&](auto missed) { return std::ranges::count_if(rows, missed); };
  fmt::print(
      "\nOf {} size classes, {} spill, {} lack 128-bit accesses, {} have too few loads in flight "
      "and {} too much traffic\n",
      rows.size(), count(&CodeRow::spills), count(&CodeRow::lacks_wide_accesses),
      count(&CodeRow::too_few_in_flight), count(&CodeRow::too_much_traffic));
  return rows;
}

bool run(const Options& options) {
  std::vector<SizeClass> classes = list_size_classes(options.quick);
  keep_matches(classes, options.filters, label_of);
  std::vector<KeyedCode> keyed = list_keyed_code(options.quick);
  keep_matches(keyed, options.filters, &KeyedCode::label);
  require_a_match(classes.size() + keyed.size());
  if (options.list) {
    for (const SizeClass& source : classes) fmt::print("{}\n", label_of(source));
    for (const KeyedCode& row : keyed) fmt::print("{}\n", row.label());
    return true;
  }
  JsonFile json(options.json_path);
  load_stand_in();
  const std::vector<CodeRow> rows = classes.empty() ? std::vector<CodeRow>() : show(classes);
  if (!keyed.empty()) show_keyed_code(keyed);
  json.write(fmt::format(
      R"({{"gpu_code": {{"traffic_elements": {}, "traffic_multiprocessors": {}, )"
      R"("classes": [{}], "keys": [{}]}}}})"
      "\n",
      kTrafficElements, kTrafficMultiprocessors, to_json_lines(rows), to_json_lines(keyed)));
  return std::ranges::none_of(rows, &CodeRow::fails) &&
         std::ranges::none_of(
             keyed, [](const KeyedCode& row) { return row.spills() || row.lacks_wide_accesses(); });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    bench::Options options;
    CLI::App app(
        "Shows what decides the speed of each op and size class on a GPU, without one.\n"
        "It fails if a kernel lacks 128-bit accesses, or spills and is not of a loss or group "
        "norm.");
    app.add_option("--filter", options.filters, "Show what has any of these in its name")
        ->type_name("SUBSTRING");
    app.add_option("--json", options.json_path, "Also write the results here")->type_name("FILE");
    app.add_flag("--quick", options.quick, "One size class for each op");
    app.add_flag("--list", options.list, "Print the names, and run nothing");
    CLI11_PARSE(app, argc, argv);
    return bench::run(options) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rowjit_gpu_code: %s\n", error.what());
    return 1;
  }
}
