#include "runtime/spelling.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "ir/format.hpp"

namespace rowjit::runtime {
namespace {

/// How many letters must be added, dropped or changed.
std::size_t distance(std::string_view word, std::string_view name) {
  std::vector<std::size_t> row(name.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : word) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t changed = diagonal + (letter == name[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({changed, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string listed(std::span<const std::string_view> names) {
  std::string text;
  for (const std::string_view name : names) (text += text.empty() ? "" : ", ") += name;
  return text;
}

std::string suggestion(std::string_view word, std::span<const std::string_view> names) {
  std::string text;
  std::size_t nearest = std::min<std::size_t>((word.size() + 1) / 2, 3) + 1;
  for (const std::string_view name : names) {
    const std::size_t own = distance(word.substr(0, 100), name);
    if (own >= nearest || own >= word.size()) continue;
    nearest = own;
    text = formatted("; did you mean '{}'?", name);
  }
  return text;
}

}  // namespace rowjit::runtime
