#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rowjit::stand_in {

/// Splits PTX into words and punctuation. Comments and the directives for debuggers are dropped.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  bool at_end() const { return next_.empty(); }
  std::string_view peek() const { return next_; }
  std::string_view take();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// An integer with an optional sign, or the bits of a float written as 0f... or 0d...
  std::uint64_t take_number();

  /// Of the token last taken.
  int line() const { return line_; }
  int source_line() const { return source_line_; }

  [[noreturn]] void refuse(const std::string& what) const;

 private:
  void skip_blanks();
  std::string_view scan();
  void advance();

  std::string_view rest_;
  std::string_view next_;
  int line_ = 1;
  int next_line_ = 1;
  int source_line_ = 0;
  int next_source_line_ = 0;
};

}  // namespace rowjit::stand_in
