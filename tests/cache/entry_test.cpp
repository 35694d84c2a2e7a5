#include "cache/entry.hpp"

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

const cache::Entry kEntry = {"0.1.0-abc", "avx2", "@f.rjir dtype=f32 cols=8", "rowjit-ir 1\n",
                             std::string("\0\n\xff", 3)};

bool decodes(std::string_view bytes) {
  try {
    cache::decode(bytes);
  } catch (const Error&) {
    return false;
  }
  return true;
}

TEST_CASE("An entry comes back whole") {
  const cache::Entry entry = cache::decode(encode(kEntry));
  CHECK(entry.build == kEntry.build);
  CHECK(entry.target == kEntry.target);
  CHECK(entry.descriptor == kEntry.descriptor);
  CHECK(entry.program == kEntry.program);
  CHECK(entry.code == kEntry.code);
}

TEST_CASE("An entry that is cut short or has any bit flipped is refused") {
  const std::string bytes = encode(kEntry);
  int accepted = decodes(bytes + '\0');
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    accepted += decodes(bytes.substr(0, at));
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = bytes;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << bit);
      accepted += decodes(flipped);
    }
  }
  CHECK(accepted == 0);
}

TEST_CASE("An entry's name depends on all but its code") {
  using cache::Entry;
  for (const auto field :
       {&Entry::build, &Entry::target, &Entry::descriptor, &Entry::program, &Entry::code}) {
    Entry other = kEntry;
    other.*field += "x";
    CHECK((other.file_name() == kEntry.file_name()) == (field == &Entry::code));
  }
}

}  // namespace
}  // namespace rowjit::test
