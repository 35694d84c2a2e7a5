#include "disassemble.hpp"

#include <Zydis/Zydis.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <vector>

#include "failure.hpp"

namespace rowjit::tools {
namespace {

using Function = runtime::Listing::Function;
using Labels = std::map<std::uint64_t, std::string>;

constexpr std::size_t kWordsPerLine = 8;

/// Addresses count from the start of the function's bytes.
struct Instruction {
  std::uint64_t address = 0;
  ZydisDecodedInstruction decoded = {};
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands = {};
  std::optional<std::uint64_t> target = {};  ///< Of a jump, or of an operand relative to rip.
};

std::vector<Instruction> decode(const Function& function) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  std::vector<Instruction> code;
  for (std::size_t at = function.entry; at < function.bytes.size();) {
    Instruction& next = code.emplace_back(Instruction{.address = at});
    if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, function.bytes.data() + at,
                                           function.bytes.size() - at, &next.decoded,
                                           next.operands.data()))) {
      fail("{}: no valid instruction at byte {:#x} of its code", function.name,
           at - function.entry);
    }
    for (std::size_t i = 0; i < next.decoded.operand_count_visible; ++i) {
      ZyanU64 target = 0;
      if ((next.decoded.attributes & ZYDIS_ATTRIB_IS_RELATIVE) &&
          ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(&next.decoded, &next.operands[i], at, &target))) {
        next.target = target;
      }
    }
    at += next.decoded.length;
  }
  return code;
}

/// The target of a backward jump is called a loop, which is where a reader wants to look first.
Labels make_labels(const std::vector<Instruction>& code, std::size_t entry) {
  std::map<std::uint64_t, bool> is_loop;
  for (const Instruction& instruction : code) {
    if (instruction.target && *instruction.target >= entry) {
      is_loop[*instruction.target] |= *instruction.target <= instruction.address;
    }
  }
  Labels labels;
  int number = 0;
  for (const auto& [address, loop] : is_loop) {
    labels[address] = fmt::format(".{}{}", loop ? "loop" : "L", ++number);
  }
  return labels;
}

ZydisFormatter make_formatter() {
  ZydisFormatter formatter;
  ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_INTEL);
  ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
  for (const auto padding : {ZYDIS_FORMATTER_PROP_DISP_PADDING, ZYDIS_FORMATTER_PROP_IMM_PADDING}) {
    ZydisFormatterSetProperty(&formatter, padding, ZYDIS_PADDING_DISABLED);
  }
  return formatter;
}

std::string format_instruction(const ZydisFormatter& formatter, const Instruction& instruction,
                               const Labels& labels) {
  std::array<char, 512> buffer = {};
  ZydisFormatterTokenConst* token = nullptr;
  if (ZYAN_FAILED(ZydisFormatterTokenizeInstruction(
          &formatter, &instruction.decoded, instruction.operands.data(),
          instruction.decoded.operand_count_visible, buffer.data(), buffer.size(),
          instruction.address, &token, nullptr))) {
    return ZydisMnemonicGetString(instruction.decoded.mnemonic);
  }
  std::string text;
  do {
    ZydisTokenType type = ZYDIS_TOKEN_INVALID;
    ZyanConstCharPointer value = nullptr;
    ZydisFormatterTokenGetValue(token, &type, &value);
    if (type != ZYDIS_TOKEN_ADDRESS_ABS || !instruction.target) {
      text += value;
    } else if (const auto label = labels.find(*instruction.target); label != labels.end()) {
      text += label->second;
    } else {
      text += fmt::format("constants+{:#x}", *instruction.target);
    }
  } while (ZYAN_SUCCESS(ZydisFormatterTokenNext(&token)));
  return text;
}

/// The whole 32-bit words of constants from `address` on, up to a line of them.
std::vector<std::uint32_t> words_at(const Function& function, std::size_t address) {
  std::vector<std::uint32_t> words(std::min(kWordsPerLine, (function.entry - address) / 4));
  for (std::size_t i = 0; i < words.size(); ++i) {
    std::memcpy(&words[i], function.bytes.data() + address + 4 * i, 4);
  }
  return words;
}

/// As a float, unless it looks like a mask or a small integer.
std::string format_word(std::uint32_t word) {
  const auto value = std::bit_cast<float>(word);
  const bool number = std::isnormal(value) || std::isinf(value) || word == 0;
  return number ? fmt::format("{}", value) : fmt::format("{:#x}", word);
}

std::string format_constants(const Function& function) {
  std::string text = function.entry == 0 ? "" : "constants:\n";
  for (std::size_t address = 0; address + 4 <= function.entry; address += 4 * kWordsPerLine) {
    text += fmt::format("  {:04x}  {:08x}\n", address, fmt::join(words_at(function, address), " "));
  }
  return text;
}

}  // namespace

std::string disassemble(const Function& function) {
  const std::vector<Instruction> code = decode(function);
  const Labels labels = make_labels(code, function.entry);
  const ZydisFormatter formatter = make_formatter();

  std::string text =
      fmt::format("{}:  ; {} instructions in {} bytes, and {} bytes of constants\n", function.name,
                  code.size(), function.bytes.size() - function.entry, function.entry);
  for (const Instruction& instruction : code) {
    if (const auto label = labels.find(instruction.address); label != labels.end()) {
      text += label->second + ":\n";
    }
    std::string line = format_instruction(formatter, instruction, labels);
    if (instruction.target && *instruction.target < function.entry) {
      const std::vector<std::uint32_t> words = words_at(function, *instruction.target);
      if (!words.empty()) line = fmt::format("{:<54}  ; {}", line, format_word(words.front()));
    }
    text += fmt::format("  {:04x}  {}\n", instruction.address - function.entry, line);
  }
  return text + format_constants(function);
}

}  // namespace rowjit::tools
