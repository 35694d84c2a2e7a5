#include "cache/entry.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <charconv>
#include <rowjit/error.hpp>

namespace rowjit::cache {
namespace {

constexpr std::string_view kMagic = "rowjit-kernel ";

[[noreturn]] void refuse_entry(const std::string& fault) {
  throw Error(ErrorCode::invalid_data, fault);
}

std::string identity_of(const Entry& entry) {
  return "build " + entry.build + "\ntarget " + entry.target + "\ndescriptor " + entry.descriptor +
         "\nprogram " + std::to_string(entry.program.size()) + "\n" + entry.program;
}

/// What follows `label` on the next line.
std::string_view take_line(std::string_view& bytes, std::string_view label) {
  const std::size_t end = bytes.find('\n');
  if (end == std::string_view::npos || !bytes.starts_with(label)) refuse_entry("it is damaged");
  const std::string_view value = bytes.substr(label.size(), end - label.size());
  bytes.remove_prefix(end + 1);
  return value;
}

std::size_t take_number(std::string_view& bytes, std::string_view label) {
  const std::string_view text = take_line(bytes, label);
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) refuse_entry("it is damaged");
  return number;
}

}  // namespace

std::string digest(std::string_view bytes) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(bytes.data(), bytes.size()));
  std::string text;
  for (const unsigned char byte : hash.digest)
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return text;
}

std::string Entry::file_name() const { return digest(identity_of(*this)) + ".rjk"; }

std::string encode(const Entry& entry) {
  const std::string body = identity_of(entry) + entry.code;
  return std::string(kMagic) + std::to_string(kEntryVersion) + "\nchecksum " + digest(body) + "\n" +
         body;
}

Entry decode(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) refuse_entry("it is not a kernel of rowjit's");
  if (const std::size_t version = take_number(bytes, kMagic); version != kEntryVersion) {
    throw Error(ErrorCode::unsupported, "it has version " + std::to_string(version) +
                                            " of the format, which needs a later release");
  }
  const std::string_view checksum = take_line(bytes, "checksum ");
  if (checksum != digest(bytes)) refuse_entry("it is damaged: its checksum is wrong");
  Entry entry;
  entry.build = take_line(bytes, "build ");
  entry.target = take_line(bytes, "target ");
  entry.descriptor = take_line(bytes, "descriptor ");
  const std::size_t size = take_number(bytes, "program ");
  if (size > bytes.size()) refuse_entry("it is damaged");
  entry.program = bytes.substr(0, size);
  entry.code = bytes.substr(size);
  return entry;
}

}  // namespace rowjit::cache
