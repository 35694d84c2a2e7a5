#include "tests/support/stand_in/driver/cubin.hpp"

#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace rowjit::stand_in {
namespace {

template <class T>
T read_at(const char* bytes, std::size_t index = 0) {
  T value;
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;
}

/// A record of .nv.info. With the format kSized, `value` bytes follow it.
struct Attribute {
  static constexpr std::uint8_t kSized = 4;
  static constexpr std::uint8_t kRegisterCount = 0x2f;  // Followed by a symbol and its count.

  std::uint8_t format;
  std::uint8_t kind;
  std::uint16_t value;
};

}  // namespace

bool is_cubin(const char* image) { return std::strncmp(image, ELFMAG, SELFMAG) == 0; }

Cubin read_cubin(const char* image) {
  const auto header = read_at<Elf64_Ehdr>(image);
  const auto section_at = [&](std::size_t i) {
    return read_at<Elf64_Shdr>(image + header.e_shoff, i);
  };
  Cubin cubin;
  if (header.e_machine != EM_CUDA) return cubin;
  cubin.arch =
      static_cast<int>(header.e_flags >> (header.e_ident[EI_ABIVERSION] < 8 ? 0 : 8) & 0xff);
  // The two tables of headers follow the sections.
  cubin.bytes = std::max(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
                         header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr section = section_at(i);
    const std::string_view name = image + section_at(header.e_shstrndx).sh_offset + section.sh_name;
    const char* bytes = image + section.sh_offset;
    if (name == ".nv_debug_ptx_txt") {
      cubin.ptx.assign(bytes, section.sh_size);
      std::ranges::replace(cubin.ptx, '\0', '\n');
    }
    if (name != ".nv.info") continue;
    const Elf64_Shdr symbols = section_at(section.sh_link);
    for (const char* end = bytes + section.sh_size; bytes < end;) {
      const auto attribute = read_at<Attribute>(bytes);
      bytes += sizeof attribute;
      if (attribute.format != Attribute::kSized) continue;
      if (attribute.kind == Attribute::kRegisterCount) {
        const auto symbol =
            read_at<Elf64_Sym>(image + symbols.sh_offset, read_at<std::uint32_t>(bytes));
        cubin.registers[image + section_at(symbols.sh_link).sh_offset + symbol.st_name] =
            read_at<std::int32_t>(bytes, 1);
      }
      bytes += attribute.value;
    }
  }
  return cubin;
}

}  // namespace rowjit::stand_in
