#include "keyed_code.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "../json.hpp"
#include "parallel.hpp"

namespace bench {
namespace {

constexpr char kLegend[] =
    R"(
The ops on keys. 'key' and 'row' are the registers of the kernel for keys and of the aligned one for
rows; 'ld' and 'st' are the latter's 128-bit loads and stores, less those of the unaligned kernel.
Target: no fewer than the tensors that have columns. 'loc' is bytes of spills or local memory.
)";

constexpr char kArchColumns[] = " |{:>4}{:>4}{:>4}{:>3}{:>3}";

int wide_loads(const MachineCode& code) {
  return code.accesses.wide_loads - code.unaligned_accesses.wide_loads;
}

int wide_stores(const MachineCode& code) {
  return code.accesses.wide_stores - code.unaligned_accesses.wide_stores;
}

}  // namespace

bool KeyedCode::spills() const {
  return std::ranges::any_of(
      code, [](const MachineCode& each) { return each.spill_bytes > 0 || each.local_bytes > 0; });
}

bool KeyedCode::lacks_wide_accesses() const {
  return std::ranges::any_of(code, [&](const MachineCode& each) {
    return wide_loads(each) < tensors_read || wide_stores(each) < tensors_written;
  });
}

std::vector<std::string> KeyedCode::misses() const {
  std::vector<std::string> names;
  if (spills()) names.emplace_back("spills");
  if (lacks_wide_accesses()) names.emplace_back("128-bit");
  return names;
}

std::vector<KeyedCode> list_keyed_code(bool quick) {
  std::vector<KeyedCode> rows = {{"unique sorted values inverse counts first count"}};
  if (!quick) rows.push_back({"unique dtype=i32 key_bound values inverse count"});
  const KeyedCode with_rows[] = {{"segment_sum", 1, 1},
                                 {"dedup_sum unique_keys sums count", 1, 1},
                                 {"sparse_sgd", 2, 1},
                                 {"sparse_adagrad", 3, 2},
                                 {"sparse_adam step=i64", 4, 3}};
  // bf16 takes the most registers, since a thread then has eight columns.
  std::vector<std::string> variants = {" dtype=bf16 cols=2.."};
  if (!quick) variants.insert(variants.end(), {" cols=2..", " dtype=bf16 cols=128", " cols=32"});
  for (const KeyedCode& op : with_rows) {
    for (const std::string& variant : variants) rows.emplace_back(op).descriptor += variant;
  }
  return rows;
}

void show_keyed_code(std::vector<KeyedCode>& rows) {
  for_each_in_parallel(rows.size() * kArchitectures.size(), [&](std::size_t index) {
    KeyedCode& row = rows[index / kArchitectures.size()];
    const std::size_t arch = index % kArchitectures.size();
    row.code[arch] = inspect(row.descriptor, kArchitectures[arch]);
  });

  fmt::print("{}\n{:<53}", kLegend, "");
  for (const int arch : kArchitectures) fmt::print(" | {:-^17}", fmt::format(" sm_{} ", arch));
  fmt::print("\n{:<53}", "gpu-code/keys");
  for (std::size_t arch = 0; arch < kArchitectures.size(); ++arch) {
    fmt::print(kArchColumns, "key", "row", "loc", "ld", "st");
  }
  fmt::print("\n");
  for (const KeyedCode& row : rows) {
    fmt::print("{:<53}", row.descriptor);
    for (const MachineCode& code : row.code) {
      const auto of_rows = [&](int figure) {
        return code.registers ? std::to_string(figure) : "-";
      };
      fmt::print(kArchColumns, code.first_registers, of_rows(code.registers),
                 std::max(code.spill_bytes, code.local_bytes), of_rows(wide_loads(code)),
                 of_rows(wide_stores(code)));
    }
    const std::vector<std::string> misses = row.misses();
    fmt::print("{}{}\n", misses.empty() ? "" : "  MISSED: ", fmt::join(misses, ", "));
  }
}

std::string to_json(const KeyedCode& row) {
  std::vector<std::string> kernels;
  for (std::size_t arch = 0; arch < kArchitectures.size(); ++arch) {
    const MachineCode& code = row.code[arch];
    kernels.push_back(fmt::format(
        R"({{"arch": {}, "key_registers": {}, "row_registers": {}, "spill_bytes": {}, )"
        R"("local_bytes": {}, "resident_threads": {}, "wide_loads": {}, "wide_stores": {}}})",
        kArchitectures[arch], code.first_registers, code.registers, code.spill_bytes,
        code.local_bytes, code.resident_threads, wide_loads(code), wide_stores(code)));
  }
  return fmt::format(R"({{"descriptor": {}, "misses": [{}], "kernels": [{}]}})",
                     to_json(row.descriptor), to_json_lines(row.misses()),
                     fmt::join(kernels, ", "));
}

}  // namespace bench
