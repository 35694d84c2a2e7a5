#include "runtime/kernels/store/manifest.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/format.hpp"
#include "base/home.hpp"
#include "base/lines.hpp"
#include "base/words.hpp"
#include "runtime/api/program.hpp"
#include "runtime/api/program_access.hpp"
#include "runtime/call/call.hpp"
#include "runtime/call/names.hpp"
#include "runtime/kernels/backend.hpp"
#include "runtime/kernels/steps/needs.hpp"
#include "runtime/kernels/store/kernels.hpp"

namespace rowjit::runtime {
namespace {

[[noreturn]] void refuse_line(const std::string& fault) {
  throw Error(ErrorCode::invalid_argument, fault);
}

/// Up to a comment. Blanks beside `=`, `,` and `..` part no words.
std::vector<std::string> words_of_line(std::string_view line) {
  std::vector<std::string> words;
  for (const std::string_view word : split_words(line)) {
    const bool joins =
        words.size() > 1 && (word[0] == '=' || word[0] == ',' || word.starts_with("..") ||
                             words.back().ends_with('=') || words.back().ends_with(',') ||
                             (words.back().ends_with("..") && word[0] >= '0' && word[0] <= '9'));
    (joins ? words.back() : words.emplace_back()) += word;
  }
  return words;
}

/// "a=x" and "a=y" for "a=x,y".
std::vector<std::string> alternatives_of(const std::string& word) {
  const std::size_t values = word.find('=') + 1;
  if (values == 0) return {word};
  std::vector<std::string> words;
  for (std::size_t start = values; start != 0; start = word.find(',', start) + 1)
    words.push_back(word.substr(0, values) + word.substr(start, word.find(',', start) - start));
  return words;
}

ManifestEntry entry_of(const ir::Op& op, std::span<const std::string_view> words) {
  std::string text;
  bool any = false, has_layout = false;
  for (const std::string_view word : words) {
    has_layout = has_layout || word.starts_with("layout=");
    any = any || word == "cols=any";
    (text += word != "cols=any" ? word : has_columns(op) ? "cols=0.." : "") += ' ';
  }
  const Descriptor descriptor = parse_descriptor(op, text, 0);
  if (op.has_steps ? step_kernels(descriptor, false).empty()
                   : std::ranges::none_of(program_of(descriptor).operands, &ir::Operand::output))
    refuse_no_output(op);
  return {descriptor, hold(op), any && !has_layout};
}

class Parser {
 public:
  Parser(std::string_view text, std::string folder) : rest_(text), folder_(std::move(folder)) {}

  std::vector<ManifestEntry> run(std::string_view name) {
    try {
      if (const int binary = first_binary_line(rest_); binary != 0) {
        line_ = binary;
        refuse_line(std::string(kBinaryFault));
      }
      for (; !rest_.empty(); line_ += lines_taken_) read_line();
    } catch (const Error& error) {
      throw Error(error.code(), formatted("{}:{}: {}", name, line_, error.what()));
    }
    return std::move(entries_);
  }

 private:
  void read_line() {
    lines_taken_ = 1;
    const std::vector<std::string> words = words_of_line(take_line(rest_));
    if (words.empty()) return;
    const std::string first = lower_case(words[0]), second = words.size() == 2 ? words[1] : "";
    if (first == "rowjit-manifest") {
      if (first + " " + second == kManifestHeader) return;
      refuse_line(
          formatted("expected '{}'; a later version needs a later release", kManifestHeader));
    }
    if (first == "define") return define(second);
    add(first.starts_with('@') ? own_op(words[0]) : find_op(first), std::span(words).subspan(1));
  }

  void define(const std::string& name) {
    if (!name.starts_with('@')) refuse_line("expected a line such as 'define @my_norm'");
    // Blank lines ahead make an error give the manifest's line.
    std::string text(std::min<std::size_t>(line_, ir::kMaxTextBytes / 2), '\n');
    for (; !rest_.empty(); ++lines_taken_) {
      const std::string line = take_line(rest_);
      const std::vector<std::string> words = words_of_line(line);
      if (words.size() == 1 && lower_case(words[0]) == "end") {
        ++lines_taken_;
        programs_.insert_or_assign(name, Program::parse(text));
        return;
      }
      (text += line) += '\n';
    }
    refuse_line(formatted("expected a line 'end' after the text of {}", name));
  }

  /// Logs and errors call an op @NAME.rjir, so that also stands for one that is defined above.
  const ir::Op& own_op(const std::string& name) {
    auto found = programs_.find(name);
    if (found == programs_.end()) {
      const std::filesystem::path path =
          std::filesystem::path(folder_) / expand_home(name.substr(1));
      const auto is_so_called = [&](const auto& known) {
        return "@" + known.second.name() + ".rjir" == name;
      };
      std::error_code ignored;
      found = !exists(path, ignored) && std::ranges::count_if(programs_, is_so_called) == 1
                  ? std::ranges::find_if(programs_, is_so_called)
                  : programs_.emplace(name, read_program(path.string())).first;
    }
    return detail::IrAccess::op(found->second).op;
  }

  void add(const ir::Op& op, std::span<const std::string> words) {
    if (words.size() > 2 * ir::kMaxOperands) refuse_line("expected one descriptor on a line");
    std::vector<std::vector<std::string>> lists;
    std::size_t count = 1;
    for (const std::string& word : words) {
      if (word.find('=') > ir::kMaxNameLength && word.size() > ir::kMaxNameLength)
        refuse_line(formatted("expected a short word, got '{}...'", word.substr(0, 20)));
      count *= lists.emplace_back(alternatives_of(lower_case(word))).size();
      if (count + entries_.size() > kMaxWarmed) {
        refuse_line(
            formatted("expected at most {} descriptors once lists are multiplied out, got "
                      "more; a range such as cols=1..4096 counts as one",
                      kMaxWarmed));
      }
    }
    std::vector<std::string_view> chosen(lists.size());
    for (std::size_t number = 0; number < count; ++number) {
      for (std::size_t i = 0, rest = number; i < lists.size(); rest /= lists[i++].size())
        chosen[i] = lists[i][rest % lists[i].size()];
      entries_.push_back(entry_of(op, chosen));
    }
  }

  std::string_view rest_;
  std::string folder_;
  std::size_t line_ = 1, lines_taken_ = 1;
  std::map<std::string, Program> programs_;
  std::vector<ManifestEntry> entries_;
};

}  // namespace

std::vector<ManifestEntry> parse_manifest(std::string_view text, std::string_view name,
                                          const std::string& folder) {
  return Parser(text, folder).run(name);
}

bool starts_as_manifest(std::string_view text) {
  if (first_binary_line(text) != 0) return false;
  std::vector<std::string> words;
  while (words.empty() && !text.empty()) words = words_of_line(take_line(text));
  if (words.empty()) return true;
  const std::string first = lower_case(words[0]);
  return first == "rowjit-manifest" || first == "define" || first.starts_with('@') ||
         std::ranges::count(ir::all_ops(), first, &ir::Op::name) > 0;
}

ManifestEntry manifest_entry_of(const cache::Entry& entry) {
  const std::vector<std::string_view> words = split_words(entry.descriptor);
  if (words.empty() || words[0].starts_with('@') == entry.program.empty())
    refuse_line("its descriptor is not whole");
  const std::span fields = std::span(words).subspan(1);
  ManifestEntry parsed =
      entry.program.empty()
          ? entry_of(find_op(words[0]), fields)
          : entry_of(detail::IrAccess::op(Program::parse(entry.program)).op, fields);
  parsed.target = parse_target(entry.target);
  parsed.of_this_build = entry.build == build_id();
  return parsed;
}

}  // namespace rowjit::runtime
