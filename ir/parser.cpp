#include <algorithm>
#include <limits>
#include <map>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "base/lines.hpp"
#include "base/words.hpp"
#include "ir/text.hpp"
#include "ir/user/cast.hpp"
#include "ir/user/definition.hpp"
#include "ir/verifier.hpp"

namespace rowjit::ir {
namespace {

class Parser {
 public:
  /// `own`: the text is a user's op.
  explicit Parser(bool own) : own_(own) {}

  Definition parse(std::string_view text) {
    if (text.size() > kMaxTextBytes)
      refuse_program("ir", formatted("more than {} bytes of text", kMaxTextBytes));
    if (const int binary = first_binary_line(text); binary != 0) {
      line_ = binary;
      fail(std::string(kBinaryFault));
    }
    bool started = false;
    while (!text.empty() || line_ == 0) {
      const std::string line = take_line(text);
      words_ = split_words(line);
      next_ = 0;
      ++line_;
      if (words_.empty()) continue;
      started ? statement() : header();
      started = true;
      if (next_ < words_.size()) expected("the end of the line", words_[next_]);
    }
    if (!started) fail("expected 'rowjit-ir', got no text");
    verify(program_, own_ ? Purpose::kDefinition : Purpose::kToRun);
    if (!own_) return std::move(definition_);
    find_ranks();
    return finish(std::move(definition_),
                  [&](NodeId id) { return formatted("line {}", lines_[id]); });
  }

 private:
  [[noreturn]] void fail(const std::string& fault) const {
    throw Error(ErrorCode::invalid_program, formatted("ir: line {}: {}", line_, fault));
  }
  [[noreturn]] void expected(std::string_view what, std::string_view got) const {
    fail(formatted("expected {}, got '{}'", what, got.substr(0, 2 * kMaxNameLength)));
  }
  void check_own(const std::string& fault) const {
    if (own_ && !fault.empty()) fail(fault);
  }

  std::string_view take(std::string_view what) {
    if (next_ == words_.size()) fail(formatted("expected {}, got the end of the line", what));
    return words_[next_++];
  }

  template <class Items, class Name>
  int find(const Items& items, Name name, std::string_view word, std::string_view what) const {
    const int index = index_of(items, word, name);
    if (index < 0) expected(what, word);
    return index;
  }

  void header() {
    if (const auto word = take("'rowjit-ir'"); word != "rowjit-ir") expected("'rowjit-ir'", word);
    const std::string_view version = take("a version");
    if (parse_number<int>(version) != kTextVersion) {
      expected(formatted("version {}", kTextVersion), version);
    }
  }

  void statement() {
    const std::string_view word = take("a statement");
    if (word.starts_with('%')) {
      node(word);
    } else if (word == "row_axis" || word == "column_axis") {
      if (program_.axes.size() == kMaxAxes) fail(formatted("more than {} axes", kMaxAxes));
      program_.axes.push_back({std::string(take("a name")), word == "column_axis"});
    } else if (word == "rank_axis" && own_) {
      if (program_.axes.size() != 2) fail("expected one rank_axis, after the other two axes");
      program_.axes.push_back({std::string(take("a name"))});
      ranks_ = take("an option or a number");
      ranks_line_ = line_;
    } else if (word == "input" || word == "output") {
      const std::string name(take("a name"));
      const std::string_view type = take("a dtype");
      const DType held = type == "float" ? DType::f32 : type == "int" ? DType::i64 : dtype(type);
      any_float_.push_back(type == "float");
      Operand operand = {name, held, axes(), word == "output"};
      check_own(operand_fault(program_, operand));
      program_.operands.push_back(std::move(operand));
    } else if (word == "scalar") {
      scalar();
    } else if (word == "op") {
      definition_.name = take("a name");
      check_own(name_fault(definition_.name));
    } else if (word == "one_axis") {
      definition_.one_axis = true;
    } else if (word == "flush_subnormals") {
      program_.flush_subnormals = true;
    } else {
      expected("a declaration or a node", word);
    }
  }

  /// The option that a rank_axis names is declared after it.
  void find_ranks() {
    if (ranks_line_ == 0) {
      if (program_.axes.size() > 2)
        refuse_program(definition_.name, "expected one row_axis, and then one column_axis");
      return;
    }
    line_ = ranks_line_;
    const int option = index_of(program_.scalars, ranks_);
    const std::optional<double> count = parse_number<double>(ranks_);
    if (option < 0 && !count) expected("an option or a number", ranks_);
    definition_.ranks =
        option < 0 ? Node{.number = *count} : Node{.opcode = Opcode::kScalar, .index = option};
  }

  [[nodiscard]] DType dtype(std::string_view word) const {
    const std::optional<DType> found = parse_dtype(word);
    if (!found) expected("a dtype", word);
    return *found;
  }

  double number() {
    const std::string_view word = take("a number");
    const std::optional<double> value = parse_number<double>(word);
    if (!value) expected("a number", word);
    return *value;
  }

  void scalar() {
    const std::string_view name = take("a name");
    const bool has_default = next_ < words_.size();
    const double usual = has_default ? number() : std::numeric_limits<double>::quiet_NaN();
    check_own(scalar_fault(program_, name, usual));
    program_.scalars.emplace_back(name);
    definition_.defaults.push_back(usual);
  }

  AxisSet axes() {
    std::string_view word = take("'['");
    if (!word.starts_with('[')) expected("'['", word);
    word.remove_prefix(1);
    for (AxisSet set = 0;; word = take("']'")) {
      const bool last = word.ends_with(']');
      if (last) word.remove_suffix(1);
      if (!word.empty()) {
        const unsigned bit = 1U << find(program_.axes, &Axis::name, word, "an axis");
        // Or [col row] would look like a transpose.
        if (set >= bit) expected("each axis once, in the order of their declarations", word);
        set |= bit;
      }
      if (last) return set;
    }
  }

  void attribute(Node& node) {
    switch (info(node.opcode).attribute) {
      case Attribute::kNumber:
        node.number = number();
        break;
      case Attribute::kScalar:
        node.index = find(program_.scalars, std::identity(), take("a scalar"), "a scalar");
        break;
      case Attribute::kInput:
      case Attribute::kOutput:
      case Attribute::kOperand:
        node.index = find(program_.operands, &Operand::name, take("an operand"), "an operand");
        break;
      case Attribute::kAxes:
        node.axes = axes();
        break;
      case Attribute::kDType:
        node.index = static_cast<int>(dtype(take("a dtype")));
        break;
      case Attribute::kSlot:
        take("a slot");
        break;
      case Attribute::kNone:
        break;
    }
  }

  void node(std::string_view label) {
    const int most = own_ ? kMaxUserNodes : kMaxNodes;
    if (program_.size() == most) fail(formatted("more than {} nodes", most));
    if (const auto word = take("'='"); word != "=") expected("'='", word);
    const std::string_view name = take("an opcode");
    Node node = {.opcode = kOpcodes[find(kOpcodes, &OpcodeInfo::name, name, "an opcode")].opcode};
    if (own_ && !is_public(node.opcode)) fail(formatted("{}: only built-in ops may use it", name));
    attribute(node);
    for (int i = 0; i < info(node.opcode).arity(); ++i) {
      const std::string_view word = take("a value");
      const auto found = labels_.find(word);
      if (found == labels_.end()) expected("a value defined above", word);
      node.args[i] = found->second;
    }
    const std::string fault = find_fault(program_, node, program_.size());
    if (!fault.empty()) fail(formatted("{}: {}", name, fault));
    if (!labels_.emplace(label, program_.size()).second) {
      fail(formatted("{} is defined twice", label));
    }
    if (node.opcode == Opcode::kStore) {
      Operand& output = program_.operands[node.index];
      output.is_cast =
          cast_dtype(program_[node.args[0]]) == output.dtype && !any_float_[node.index];
    }
    node.varies = infer_varies(program_, node);
    program_.nodes.push_back(node);
    lines_.push_back(line_);
  }

  bool own_;
  Definition definition_;
  Program& program_ = definition_.program;
  std::vector<bool> any_float_;  // Of the operands: whether the type is `float`.
  std::vector<int> lines_;       // Of the nodes.
  std::map<std::string, NodeId, std::less<>> labels_;
  std::vector<std::string_view> words_;
  std::size_t next_ = 0;
  int line_ = 0;
  std::string ranks_;
  int ranks_line_ = 0;
};

}  // namespace

Program parse(std::string_view text) { return Parser(false).parse(text).program; }
Definition parse_definition(std::string_view text) { return Parser(true).parse(text); }

}  // namespace rowjit::ir
