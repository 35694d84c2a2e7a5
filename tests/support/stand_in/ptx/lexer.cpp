#include "tests/support/stand_in/ptx/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "tests/support/stand_in/ptx/program.hpp"
#include "tests/support/stand_in/text.hpp"

namespace rowjit::stand_in {
namespace {

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || c == '.' ||
         c == '%' || c == '_' || c == '$';
}

void skip_to(std::string_view& text, std::string_view end) {
  text.remove_prefix(std::min(text.find(end), text.size()));
}

}  // namespace

Lexer::Lexer(std::string_view text) : rest_(text) { advance(); }

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    if (static_cast<unsigned char>(rest_[0]) <= ' ') {
      next_line_ += rest_[0] == '\n' ? 1 : 0;
      rest_.remove_prefix(1);
    } else if (rest_.starts_with("//")) {
      skip_to(rest_, "\n");
    } else if (rest_.starts_with("/*")) {
      const std::string_view comment = rest_.substr(0, rest_.find("*/", 2));
      next_line_ += static_cast<int>(std::count(comment.begin(), comment.end(), '\n'));
      rest_.remove_prefix(std::min(comment.size() + 2, rest_.size()));
    } else {
      return;
    }
  }
}

std::string_view Lexer::scan() {
  skip_blanks();
  std::size_t length = 0;
  while (length < rest_.size()) {
    if (is_word_character(rest_[length])) {
      ++length;
    } else if (rest_.substr(length).starts_with("::")) {
      length += 2;
    } else {
      break;
    }
  }
  const std::string_view token = rest_.substr(0, std::max<std::size_t>(length, 1));
  rest_.remove_prefix(token.size());
  return token;
}

void Lexer::advance() {
  for (next_ = scan(); next_ == ".loc" || next_ == ".file"; next_ = scan()) {
    if (next_ == ".loc") {
      scan();  // The file's number.
      const std::string_view number = scan();
      std::from_chars(number.data(), number.data() + number.size(), next_source_line_);
    }
    skip_to(rest_, "\n");
  }
}

std::string_view Lexer::take() {
  if (at_end()) refuse("end of text");
  const std::string_view token = next_;
  line_ = next_line_;
  source_line_ = next_source_line_;
  advance();
  return token;
}

bool Lexer::accept(std::string_view token) {
  if (next_ != token) return false;
  take();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (const std::string_view found = take(); found != token) {
    refuse(join("token ", found, " in place of ", token));
  }
}

std::uint64_t Lexer::take_number() {
  const bool negative = accept("-");
  const std::string_view token = take();
  std::string_view digits = token;
  int base = 10;
  if (digits.size() > 1 && digits[0] == '0') {
    const bool hexadecimal = std::string_view("xXfFdD").find(digits[1]) != std::string_view::npos;
    base = hexadecimal ? 16 : 8;
    digits.remove_prefix(hexadecimal ? 2 : 0);
  }
  if (digits.ends_with('U')) digits.remove_suffix(1);
  std::uint64_t value = 0;
  const auto [stop, error] =
      std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  if (error != std::errc{} || stop != digits.data() + digits.size()) refuse(join("number ", token));
  return negative ? -value : value;
}

void Lexer::refuse(const std::string& what) const {
  throw UnsupportedPtx(join("PTX line ", line_, ": unsupported ", what));
}

}  // namespace rowjit::stand_in
