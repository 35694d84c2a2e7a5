#include "npy_header.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdint>
#include <set>
#include <vector>

#include "failure.hpp"

namespace tools {
namespace {

using rowjit::DType;

constexpr bool kLittleEndian = std::endian::native == std::endian::little;

/// Reads the few Python literals that a header holds.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : text_(text) {}

  bool accept(std::string_view token) {
    skip_space();
    if (!rest().starts_with(token)) return false;
    position_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(fmt::format("'{}'", token));
  }

  void expect_end() {
    skip_space();
    if (!rest().empty()) refuse("its end");
  }

  std::string_view string() {
    if (!accept("'") && !accept("\"")) refuse("a string");
    const std::size_t length = rest().find(text_[position_ - 1]);
    if (length == std::string_view::npos) refuse("a closing quote");
    const std::string_view value = rest().substr(0, length);
    // It may be quoted in a message.
    if (!std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; })) refuse("ASCII");
    position_ += length + 1;
    return value;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) refuse("True or False");
    return false;
  }

  std::int64_t size() {
    skip_space();
    std::int64_t value = 0;
    const std::string_view digits = rest();
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error == std::errc::result_out_of_range) fail("a size in its shape overflows 64 bits");
    if (error != std::errc() || value < 0) refuse("a size of 0 or more");
    position_ = end - text_.data();
    accept("L");  // Python 2 wrote 3L.
    return value;
  }

  /// Calls `item` for each one between the brackets. A comma may follow the last.
  template <class Item>
  void sequence(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail("damaged header: expected {} at character {}", expected, position_ + 1);
  }

 private:
  [[nodiscard]] std::string_view rest() const { return text_.substr(position_); }

  void skip_space() {
    position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size());
  }

  std::string_view text_;
  std::size_t position_ = 0;
};

[[noreturn]] void refuse_dtype(std::string_view got, std::string_view advice) {
  fail("expected float16, float32 or float64, got {}; {}", got, advice);
}

[[noreturn]] void refuse_descr(std::string_view descr, std::string_view code) {
  constexpr std::string_view kConvert = "save array.astype(np.float32) instead";
  const auto got = [&](std::string_view kind) { return fmt::format("{} ('{}')", kind, descr); };
  switch (code.empty() ? '?' : code.front()) {
    case 'i':
    case 'u':
      refuse_dtype(got("integers"), kConvert);
    case 'b':
      refuse_dtype(got("booleans"), kConvert);
    case 'c':
      refuse_dtype(got("complex numbers"), "save array.real or abs(array) instead");
    case 'O':
      refuse_dtype(got("pickled Python objects"), "save one rectangular array of floats instead");
    case 'S':
    case 'U':
      refuse_dtype(got("strings"), kConvert);
    case 'V':
      refuse_dtype(got("raw bytes, as bfloat16 is saved"), kConvert);
    default:
      refuse_dtype(got("another type"), kConvert);
  }
}

void parse_descr(Cursor& cursor, NpyHeader& header) {
  if (cursor.accept("[")) refuse_dtype("a structured array", "save one of its fields instead");
  const std::string_view descr = cursor.string();
  const bool has_order = descr.find_first_of("<>=|") == 0;
  const std::string_view code = descr.substr(has_order ? 1 : 0);
  if (code == "f2") {
    header.dtype = DType::f16;
  } else if (code == "f4") {
    header.dtype = DType::f32;
  } else if (code == "f8") {
    header.dtype = DType::f64;
  } else {
    refuse_descr(descr, code);
  }
  header.foreign_byte_order = descr.starts_with(kLittleEndian ? '>' : '<');
}

rowjit::Dims parse_shape(Cursor& cursor) {
  std::vector<std::int64_t> sizes;
  cursor.sequence("(", ")", [&] { sizes.push_back(cursor.size()); });
  if (sizes.size() > rowjit::kMaxRank) {
    fail("expected at most {} axes, got {}; reshape the array to merge some", rowjit::kMaxRank,
         sizes.size());
  }
  return sizes;
}

std::string format_shape(const rowjit::Dims& shape) {
  return fmt::format("({}{})", fmt::join(shape.begin(), shape.end(), ", "),
                     shape.size() == 1 ? "," : "");
}

}  // namespace

NpyHeader parse_npy_header(std::string_view text) {
  NpyHeader header;
  Cursor cursor(text);
  std::set<std::string_view> missing = {"descr", "fortran_order", "shape"};
  cursor.sequence("{", "}", [&] {
    const std::string_view key = cursor.string();
    if (missing.erase(key) == 0) fail("damaged header: unknown or repeated key '{}'", key);
    cursor.expect(":");
    if (key == "descr") parse_descr(cursor, header);
    if (key == "fortran_order") header.fortran_order = cursor.boolean();
    if (key == "shape") header.shape = parse_shape(cursor);
  });
  cursor.expect_end();
  if (!missing.empty()) fail("damaged header: no key '{}'", *missing.begin());
  return header;
}

std::string format_npy_header(const NpyHeader& header) {
  if (header.dtype == DType::bf16) fail("NumPy has no bfloat16");
  return fmt::format("{{'descr': '{}f{}', 'fortran_order': {}, 'shape': {}, }}",
                     kLittleEndian ? '<' : '>', size_of(header.dtype),
                     header.fortran_order ? "True" : "False", format_shape(header.shape));
}

std::string describe(const NpyHeader& header) {
  return fmt::format("float{} {}", 8 * size_of(header.dtype), format_shape(header.shape));
}

// As in NumPy, an empty axis does not excuse the others: their product makes the strides.
std::size_t data_bytes(const NpyHeader& header) {
  std::int64_t bytes = size_of(header.dtype);
  bool empty = false;
  for (const std::int64_t size : header.shape) {
    empty |= size == 0;
    if (size != 0 && __builtin_mul_overflow(bytes, size, &bytes)) {
      fail("the size of {} overflows 64 bits", describe(header));
    }
  }
  return empty ? 0 : bytes;
}

}  // namespace tools
