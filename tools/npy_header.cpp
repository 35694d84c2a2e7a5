#include "npy_header.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <set>
#include <vector>

#include "base/elements.hpp"
#include "failure.hpp"

namespace rowjit::tools {
namespace {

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

[[noreturn]] void refuse_dtype(Contents contents, std::string_view got, std::string_view advice) {
  constexpr std::array kExpected = {"float16, float32 or float64", "integers", "integers",
                                    "float16, float32, float64 or integers", "bool"};
  fail("expected {}, got {}; {}", kExpected[static_cast<std::size_t>(contents)], got, advice);
}

[[noreturn]] void refuse_descr(Contents contents, std::string_view descr, std::string_view code) {
  const bool keys = contents == Contents::keys;
  const bool whole = keys || contents == Contents::integers;
  const bool boolean = contents == Contents::booleans;
  std::string advice = fmt::format("save array.astype(np.{}) instead", whole ? "int64" : "float32");
  if (boolean) advice = "save array.astype(bool) instead";
  std::string_view kind = "another type";
  switch (code.empty() ? '?' : code.front()) {
    case 'f':
      if (whole || boolean) kind = "floats";
      if (keys) advice = "keys are integers only. If these are whole numbers, " + advice;
      // An additive mask is 0 where it keeps, so converting it would turn it around.
      if (boolean) advice = "save a comparison instead, or give what is to be added as bias";
      break;
    case 'i':
    case 'u':
      if (code.size() == 2 && !whole) kind = "integers";
      break;
    case 'b':
      kind = "booleans";
      break;
    case 'c':
      kind = "complex numbers";
      if (!whole && !boolean) advice = "save array.real or abs(array) instead";
      break;
    case 'O':
      kind = "pickled Python objects";
      if (boolean) break;
      advice =
          fmt::format("save one rectangular array of {} instead", whole ? "integers" : "floats");
      break;
    case 'S':
    case 'U':
      kind = "strings";
      break;
    case 'V':
      kind = "raw bytes, as bfloat16 is saved";
      break;
    default:
      break;
  }
  refuse_dtype(contents, fmt::format("{} ('{}')", kind, descr), advice);
}

bool may_hold(Contents contents, DType dtype) {
  if (contents == Contents::booleans) return dtype == DType::boolean;
  if (dtype == DType::boolean) return false;
  return contents == Contents::numbers || is_integer(dtype) != (contents == Contents::floats);
}

/// Empty if NumPy has no such dtype.
std::string code_of(DType dtype) {
  switch (info(dtype).code) {
    case DTypeCode::kInt:
      return fmt::format("i{}", size_of(dtype));
    case DTypeCode::kUnsigned:
      return fmt::format("u{}", size_of(dtype));
    case DTypeCode::kFloat:
      return fmt::format("f{}", size_of(dtype));
    case DTypeCode::kBool:
      return "b1";
    case DTypeCode::kBrainFloat:
      break;
  }
  return {};
}

void parse_descr(Cursor& cursor, Contents contents, NpyHeader& header) {
  if (cursor.accept("[")) {
    refuse_dtype(contents, "a structured array", "save one of its fields instead");
  }
  const std::string_view descr = cursor.string();
  const bool has_order = descr.find_first_of("<>=|") == 0;
  const std::string_view code = descr.substr(has_order ? 1 : 0);
  const auto* const entry =
      std::ranges::find(kDTypes, code, [](const DTypeInfo& other) { return code_of(other.dtype); });
  if (code.empty() || entry == kDTypes.end() || !may_hold(contents, entry->dtype))
    refuse_descr(contents, descr, code);
  header.dtype = entry->dtype;
  header.foreign_byte_order = descr.starts_with(kLittleEndian ? '>' : '<');
}

Dims parse_shape(Cursor& cursor) {
  std::vector<std::int64_t> sizes;
  cursor.sequence("(", ")", [&] { sizes.push_back(cursor.size()); });
  if (sizes.size() > kMaxRank) {
    fail("expected at most {} axes, got {}; reshape the array to merge some", kMaxRank,
         sizes.size());
  }
  return sizes;
}

std::string format_shape(const Dims& shape) {
  return fmt::format("({}{})", fmt::join(shape.begin(), shape.end(), ", "),
                     shape.size() == 1 ? "," : "");
}

}  // namespace

NpyHeader parse_npy_header(std::string_view text, Contents contents) {
  NpyHeader header;
  Cursor cursor(text);
  std::set<std::string_view> missing = {"descr", "fortran_order", "shape"};
  cursor.sequence("{", "}", [&] {
    const std::string_view key = cursor.string();
    if (missing.erase(key) == 0) fail("damaged header: unknown or repeated key '{}'", key);
    cursor.expect(":");
    if (key == "descr") parse_descr(cursor, contents, header);
    if (key == "fortran_order") header.fortran_order = cursor.boolean();
    if (key == "shape") header.shape = parse_shape(cursor);
  });
  cursor.expect_end();
  if (!missing.empty()) fail("damaged header: no key '{}'", *missing.begin());
  return header;
}

std::string format_npy_header(const NpyHeader& header) {
  if (code_of(header.dtype).empty()) fail("NumPy has no {}", info(header.dtype).long_name);
  const char order = kLittleEndian ? '<' : '>';
  return fmt::format("{{'descr': '{}{}', 'fortran_order': {}, 'shape': {}, }}",
                     size_of(header.dtype) == 1 ? '|' : order, code_of(header.dtype),
                     header.fortran_order ? "True" : "False", format_shape(header.shape));
}

std::string describe(const NpyHeader& header) {
  return fmt::format("{} {}", info(header.dtype).long_name, format_shape(header.shape));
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

}  // namespace rowjit::tools
