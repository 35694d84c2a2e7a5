// The structure of a PTX module: directives, declarations, scopes, labels and operands.
#include <algorithm>
#include <cctype>
#include <map>

#include "tests/support/stand_in/ptx/statement.hpp"
#include "tests/support/stand_in/text.hpp"

namespace rowjit::stand_in {
namespace {

struct Variable {
  std::string_view name;
  uint32_t alignment = 0;
  uint32_t bytes = 0;
  bool dynamic = false;
};

Variable parse_variable(Lexer& lexer) {
  Variable variable;
  bool pointer = false;  // What follows .ptr describes the memory pointed to.
  while (lexer.peek().starts_with('.')) {
    const std::string_view word = lexer.take();
    if (word == ".align") {
      const auto alignment = static_cast<uint32_t>(lexer.take_number());
      if (!pointer) variable.alignment = alignment;
    } else if (const Type type = type_named(word.substr(1)); type.bits >= 8) {
      variable.bytes = type.bits / (type.pair ? 4 : 8);
    } else if (word == ".ptr" || (pointer && word == ".global")) {
      pointer = true;
    } else {
      lexer.refuse(join("attribute ", word));
    }
  }
  variable.alignment = std::max({variable.alignment, variable.bytes, 1U});
  variable.name = lexer.take();
  while (lexer.accept("[")) {
    variable.dynamic = lexer.peek() == "]";
    variable.bytes *= variable.dynamic ? 0 : static_cast<uint32_t>(lexer.take_number());
    lexer.expect("]");
  }
  return variable;
}

/// Gives its offset.
uint32_t append(const Variable& variable, uint32_t& end) {
  const uint32_t offset = (end + variable.alignment - 1) / variable.alignment * variable.alignment;
  end = offset + variable.bytes;
  return offset;
}

void skip_past(Lexer& lexer, std::string_view token) {
  while (lexer.take() != token) {
  }
}

class KernelParser {
 public:
  KernelParser(Lexer& lexer, Kernel& kernel, const std::vector<Variable>& module_shared)
      : lexer_(lexer), kernel_(kernel), builder_(kernel), module_shared_(module_shared) {}

  void parse() {
    kernel_.name = lexer_.take();
    parse_parameters();
    while (!lexer_.accept("{")) parse_tuning();
    while (!scopes_.empty()) parse_body_item();
    builder_.finish();
  }

 private:
  struct Symbol {
    Slot slot;
    Space space = Space::generic;
  };
  struct Scope {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::map<std::string_view, Width> families;  // %r for %r<30>.
    std::unordered_map<std::string_view, std::size_t> labels;
    std::vector<std::pair<std::size_t, std::string_view>> open_branches;
  };

  void declare(const Variable& variable, Space space, uint64_t address, Scope& scope) {
    scope.symbols[variable.name] = {builder_.constant(address), space};
  }

  void declare_shared(const Variable& variable, Scope& scope) {
    // All dynamic arrays start at the same address.
    auto found = std::ranges::find_if(
        kernel_.shared, [&](const auto& other) { return variable.dynamic && other.dynamic; });
    if (found == kernel_.shared.end()) {
      const uint32_t alignment = std::max(variable.alignment, variable.dynamic ? 16U : 1U);
      found = kernel_.shared.insert(
          found, {std::string(variable.name), alignment, variable.bytes, variable.dynamic});
      append(variable, kernel_.static_shared_bytes);
    }
    // It is aligned as declared, and no better.
    const uint64_t number = found - kernel_.shared.begin() + 1;
    declare(variable, Space::shared, (number << kSharedVariableBits) + found->alignment, scope);
  }

  void parse_parameters() {
    lexer_.expect("(");
    while (lexer_.accept(".param")) {
      const Variable variable = parse_variable(lexer_);
      const uint32_t offset = append(variable, kernel_.parameter_bytes);
      kernel_.parameters.push_back({offset, variable.bytes});
      declare(variable, Space::param, offset, scopes_[0]);
      lexer_.accept(",");
    }
    lexer_.expect(")");
  }

  void parse_tuning() {
    const std::string_view word = lexer_.take();
    if (word == ".minnctapersm") {
      kernel_.min_blocks = std::max(1, static_cast<int>(lexer_.take_number()));
    } else if (word == ".maxnreg") {
      kernel_.max_registers = static_cast<int>(lexer_.take_number());
    } else if (word == ".maxntid" || word == ".reqntid") {
      std::array<uint32_t, 3> extent{1, 1, 1};
      for (uint32_t& threads : extent) {
        threads = static_cast<uint32_t>(lexer_.take_number());
        if (!lexer_.accept(",")) break;
      }
      kernel_.max_threads =
          static_cast<int>(std::clamp(extent[0] * extent[1] * extent[2], 1U, 1024U));
      if (word == ".reqntid") kernel_.required_threads = extent;
    } else {
      lexer_.refuse(join("directive ", word));
    }
  }

  void parse_body_item() {
    const std::string_view word = lexer_.take();
    if (word == "{") {
      scopes_.emplace_back();
    } else if (word == "}") {
      close_scope();
    } else if (word == ".reg" || word.starts_with(".reg.")) {
      parse_registers(word == ".reg" ? lexer_.take() : word.substr(4));
    } else if (word == ".shared") {
      declare_shared(parse_variable(lexer_), scopes_.back());
      lexer_.expect(";");
    } else if (word == ".local") {
      const Variable variable = parse_variable(lexer_);
      declare(variable, Space::local, append(variable, kernel_.local_bytes), scopes_.back());
      lexer_.expect(";");
    } else if (word == ".pragma") {
      skip_past(lexer_, ";");
    } else if (word.starts_with('.')) {
      lexer_.refuse(join("directive ", word));
    } else if (lexer_.accept(":")) {
      scopes_.back().labels[word] = kernel_.code.size();
    } else {
      parse_instruction(word);
    }
  }

  void close_scope() {
    const Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const auto& [position, label] : scope.open_branches) {
      if (const auto found = scope.labels.find(label); found != scope.labels.end()) {
        kernel_.code[position].offset = static_cast<int64_t>(found->second);
      } else if (scopes_.empty()) {
        lexer_.refuse(join("label ", label));
      } else {
        scopes_.back().open_branches.emplace_back(position, label);
      }
    }
  }

  void parse_registers(std::string_view type_name) {
    const Type type = type_named(type_name.substr(1));
    if (type.kind == Type::kNone) lexer_.refuse(join("register type ", type_name));
    Width width = type.bits == 64 ? Width::wide : Width::narrow;
    if (type.kind == Type::kPredicate) width = Width::predicate;
    do {
      const std::string_view name = lexer_.take();
      if (lexer_.accept("<")) {
        scopes_.back().families[name] = width;
        skip_past(lexer_, ">");
      } else {
        scopes_.back().symbols[name] = {builder_.make_register(width)};
      }
    } while (lexer_.accept(","));
    lexer_.expect(";");
  }

  std::optional<Slot> find_special(std::string_view name) {
    // In the order of Special.
    constexpr std::string_view kNames[] = {"%tid",         "%ntid",        "%ctaid",
                                           "%nctaid",      "%laneid",      "%warpid",
                                           "%lanemask_eq", "%lanemask_lt", "%lanemask_le",
                                           "%lanemask_gt", "%lanemask_ge", "%dynamic_smem_size"};
    int axis = 0;
    if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
      axis = name.back() - 'x';
      name.remove_suffix(2);
    }
    const auto* found = std::ranges::find(kNames, name);
    if (found == std::end(kNames)) return std::nullopt;
    return builder_.special(static_cast<Special>(found - kNames), axis);
  }

  Symbol parse_value() {
    if (lexer_.peek() == "-" || (!lexer_.at_end() && std::isdigit(lexer_.peek()[0]) != 0)) {
      return {builder_.constant(lexer_.take_number())};
    }
    const std::string_view name = lexer_.take();
    const std::string_view family = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->symbols.find(name); found != scope->symbols.end()) {
        return found->second;
      }
      if (const auto found = scope->families.find(family); found != scope->families.end()) {
        return scope->symbols[name] = {builder_.make_register(found->second)};
      }
    }
    if (name == "_") return {builder_.make_register(Width::wide)};
    if (name == "WARP_SZ") return {builder_.constant(kLanes)};
    if (const std::optional<Slot> special = find_special(name)) return {*special};
    const auto shared = std::ranges::find(module_shared_, name, &Variable::name);
    if (shared == module_shared_.end()) lexer_.refuse(join("operand ", name));
    declare_shared(*shared, scopes_[0]);
    return scopes_[0].symbols[name];
  }

  Operand parse_operand() {
    Operand operand;
    if (lexer_.accept("[")) {
      const Symbol base = parse_value();
      operand = {.parts = {base.slot}, .is_address = true, .space = base.space};
      if (lexer_.accept("+") || lexer_.peek() == "-") {
        operand.offset = static_cast<int64_t>(lexer_.take_number());
      }
      lexer_.expect("]");
      return operand;
    }
    operand.negated = lexer_.accept("!");
    const bool braced = lexer_.accept("{");
    do {
      operand.parts.push_back(parse_value().slot);
    } while (lexer_.accept(braced ? "," : "|"));
    if (braced) lexer_.expect("}");
    return operand;
  }

  void parse_instruction(std::string_view mnemonic) {
    Instruction shape;
    if (mnemonic == "@") {
      shape.guard_negated = lexer_.accept("!");
      shape.guard = parse_value().slot;
      if (shape.guard < 0) lexer_.refuse("guard");
      mnemonic = lexer_.take();
    }
    shape.line = lexer_.line();
    shape.source_line = lexer_.source_line();
    if (mnemonic == "bra" || mnemonic == "bra.uni") {
      shape.action = Action::branch;
      scopes_.back().open_branches.emplace_back(kernel_.code.size(), lexer_.take());
      kernel_.code.push_back(shape);
      lexer_.expect(";");
      return;
    }
    std::vector<Operand> operands;
    try {
      if (lexer_.peek() != ";") operands.push_back(parse_operand());
      while (lexer_.accept(",")) operands.push_back(parse_operand());
      lexer_.expect(";");
    } catch (const UnsupportedPtx& error) {
      throw UnsupportedPtx(join(error.what(), " in ", mnemonic));
    }
    Statement(builder_, lexer_, mnemonic, std::move(operands), shape).decode();
  }

  Lexer& lexer_;
  Kernel& kernel_;
  Builder builder_;
  const std::vector<Variable>& module_shared_;
  std::vector<Scope> scopes_{1};
};

/// 90 from "sm_90a", and from "9.0".
int digits_of(std::string_view word) {
  int number = 0;
  for (const char c : word.substr(0, 8)) {
    if (std::isdigit(c) != 0) number = number * 10 + (c - '0');
  }
  return number;
}

}  // namespace

Program parse_ptx(std::string text) {
  const auto shared_text = std::make_shared<const std::string>(std::move(text));
  Lexer lexer(*shared_text);
  Program program;
  std::vector<Variable> module_shared;
  lexer.expect(".version");
  program.version = digits_of(lexer.take());
  while (!lexer.at_end()) {
    const std::string_view word = lexer.take();
    if (word == ".target") {
      program.arch_specific = lexer.peek().ends_with('a');
      program.arch = digits_of(lexer.take());
    } else if (word == ".address_size") {
      lexer.expect("64");
    } else if (word == ".shared") {
      module_shared.push_back(parse_variable(lexer));
      lexer.expect(";");
    } else if (word == ".global" || word == ".const") {
      skip_past(lexer, ";");  // NVRTC declares some that nothing uses. A use is refused.
    } else if (word == ".section") {
      break;  // Only debug information follows.
    } else if (word == ".entry") {
      program.kernels.emplace_back().text = shared_text;
      KernelParser(lexer, program.kernels.back(), module_shared).parse();
    } else if (word != ".visible" && word != ".weak" && word != ".extern") {
      lexer.refuse(join("directive ", word));
    }
  }
  return program;
}

}  // namespace rowjit::stand_in
