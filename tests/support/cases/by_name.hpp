#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

namespace rowjit::cases {

/// Something for each of some operands or options. A look-up allocates nothing.
template <class Item>
struct ByName : std::map<std::string, Item, std::less<>> {
  using std::map<std::string, Item, std::less<>>::map;

  Item& operator[](std::string_view name) {
    return this->try_emplace(std::string(name)).first->second;
  }
  /// Throws if there is none, so that a misspelt name cannot pass a test.
  const Item& operator[](std::string_view name) const {
    const auto found = this->find(name);
    if (found == this->end()) throw std::logic_error("nothing is called " + std::string(name));
    return found->second;
  }
  [[nodiscard]] Item get(std::string_view name, const Item& otherwise = {}) const {
    const auto found = this->find(name);
    return found == this->end() ? otherwise : found->second;
  }
};

}  // namespace rowjit::cases
