// What the compiler makes of the ops on keys, for a GPU.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "code_table.hpp"

namespace bench {

struct KeyedCode {
  std::string descriptor;
  int tensors_read = 0;  ///< Of those that have columns.
  int tensors_written = 0;
  std::array<MachineCode, kArchitectures.size()> code = {};

  [[nodiscard]] std::string label() const { return "gpu-code/keys/" + descriptor; }
  [[nodiscard]] bool spills() const;
  /// Whether 128-bit accesses are fewer than tensors. Those of partial sums, which the unaligned
  /// kernel has too, do not count.
  [[nodiscard]] bool lacks_wide_accesses() const;
  /// The targets missed, by name.
  [[nodiscard]] std::vector<std::string> misses() const;
};

/// With no `code` yet. `quick` gives one for each op.
std::vector<KeyedCode> list_keyed_code(bool quick);

/// Fills in each one's `code`, and prints the table.
void show_keyed_code(std::vector<KeyedCode>& rows);

std::string to_json(const KeyedCode& row);

}  // namespace bench
