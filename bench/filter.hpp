#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

/// Keeps the items that have any of `filters` in their label; with no filter, all.
template <class Item, class Label>
void keep_matches(std::vector<Item>& items, const std::vector<std::string>& filters,
                  const Label& label_of) {
  if (filters.empty()) return;
  std::erase_if(items, [&](const Item& item) {
    const std::string label = std::invoke(label_of, item);
    return std::ranges::none_of(filters, [&](const std::string& filter) {
      return label.find(filter) != std::string::npos;
    });
  });
}

inline void require_a_match(std::size_t matches) {
  if (matches == 0) throw std::invalid_argument("--filter matches none of the names in --list");
}

}  // namespace bench
