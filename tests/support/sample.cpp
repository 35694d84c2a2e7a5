#include "tests/support/sample.hpp"

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace rowjit::test {
namespace {

std::int64_t number_in(const std::string& variable) {
  const char* const value = std::getenv(variable.c_str());
  const std::string text = value == nullptr ? "" : value;
  if (text.find_first_not_of("0123456789") != std::string::npos) {
    throw std::invalid_argument(variable + " is not a number: " + text);
  }
  return text.empty() ? 0 : std::stoi(text);
}

}  // namespace

bool is_thorough() {
  static const bool thorough = number_in("TEST_THOROUGH") != 0;
  return thorough;
}

bool is_quick() {
  static const bool quick = number_in("TEST_QUICK") != 0;
  return quick;
}

bool in_sample(std::int64_t turn, std::int64_t period) {
  static const std::int64_t sample = number_in("TEST_SAMPLE");
  return is_thorough() || (turn + sample) % period == 0;
}

}  // namespace rowjit::test
