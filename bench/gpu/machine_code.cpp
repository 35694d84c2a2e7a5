#include "bench/gpu/machine_code.hpp"

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "bench/gpu/subprocess.hpp"

namespace bench {
namespace {

using rowjit::stand_in::LaunchProfile;
using rowjit::stand_in::LineProfile;

/// "LDG" of "LDG.E.128".
std::string_view name_of(const MachineInstruction& instruction) {
  return std::string_view(instruction.opcode).substr(0, instruction.opcode.find('.'));
}

/// One kernel of nvdisasm's text.
class KernelReader {
 public:
  void read(const std::string& text) {
    std::istringstream words(text);
    std::string first;
    words >> first;
    if (first == "//##") {
      line_ = std::stoi(text.substr(text.rfind(' ')));
    } else if (first.ends_with(':')) {
      if (!blocks_.back().instructions.empty()) blocks_.emplace_back();
      labels_[first.substr(0, first.size() - 1)] = blocks_.size() - 1;
    } else if (first.starts_with("/*")) {
      MachineInstruction instruction;
      instruction.line = line_;
      words >> instruction.opcode;
      instruction.guarded = instruction.opcode.starts_with('@');
      if (instruction.guarded) words >> instruction.opcode;
      if (instruction.opcode.ends_with(';')) instruction.opcode.pop_back();
      std::getline(words, instruction.operands);
      const bool ends_block = name_of(instruction) == "BRA" || name_of(instruction) == "EXIT";
      blocks_.back().instructions.push_back(std::move(instruction));
      if (ends_block) blocks_.emplace_back();
    }
  }

  /// The blocks that its entry leads to.
  MachineKernel finish() {
    std::vector<bool> reached(blocks_.size());
    for (std::vector<std::size_t> pending = {0}; !pending.empty();) {
      const std::size_t index = pending.back();
      pending.pop_back();
      if (reached[index] || blocks_[index].instructions.empty()) continue;
      reached[index] = true;
      const MachineInstruction& last = blocks_[index].instructions.back();
      if (name_of(last) == "BRX") throw std::runtime_error("cannot follow an indirect branch");
      const bool branches = name_of(last) == "BRA";
      if (branches && !last.opcode.starts_with("BRA.DIV")) {
        const std::size_t open = last.operands.find('(') + 1;
        pending.push_back(labels_.at(last.operands.substr(open, last.operands.find(')') - open)));
        blocks_[index].branches_back = pending.back() <= index;
        for (std::size_t i = pending.back(); i <= index; ++i) blocks_[i].is_in_loop = true;
      }
      const bool leaves = branches || name_of(last) == "EXIT";
      const bool is_conditional = last.guarded || last.operands.find(',') != std::string::npos;
      const bool is_rare_next = last.opcode.starts_with("BRA.CONV");
      if ((!leaves || is_conditional) && !is_rare_next) pending.push_back(index + 1);
    }
    MachineKernel kernel;
    for (std::size_t index = 0; index < blocks_.size(); ++index) {
      if (reached[index]) kernel.push_back(std::move(blocks_[index]));
    }
    return kernel;
  }

 private:
  MachineKernel blocks_{1};
  std::map<std::string, std::size_t> labels_;
  int line_ = 0;
};

/// Arithmetic on floats, and accesses. The compiler makes up others, and gives them any line.
bool is_from_its_line(const MachineInstruction& instruction) {
  const std::string_view name = name_of(instruction);
  return name.starts_with('F') || name == "MUFU" || name == "LDG" || name == "STG" ||
         name == "LDS" || name == "STS" || name == "SHFL";
}

/// How often the compiler has copied each line, inside loops or outside them, as it does when it
/// unrolls one. A line may also become several instructions, but seldom two of every kind.
std::map<int, int> copies_of_lines(const MachineKernel& kernel, bool in_loops) {
  std::map<std::tuple<int, bool, std::string>, int> by_opcode;
  for (const BasicBlock& block : kernel) {
    if (block.is_in_loop != in_loops) continue;
    for (const MachineInstruction& each : block.instructions)
      ++by_opcode[{each.line, is_from_its_line(each), each.opcode}];
  }
  std::map<int, int> copies, surely;
  for (const auto& [key, count] : by_opcode) {
    const auto& [line, is_sure, opcode] = key;
    int& fewest = (is_sure ? surely : copies).try_emplace(line, count).first->second;
    fewest = std::min(fewest, count);
  }
  surely.merge(copies);
  return surely;
}

/// For each block, the median of what its instructions say. A guarded one has no vote, since it may
/// stand for a branch that the PTX seldom took.
std::vector<double> runs_of_blocks(const MachineKernel& kernel, const LaunchProfile& launch) {
  std::map<int, int> inside = copies_of_lines(kernel, true);
  std::map<int, int> outside = copies_of_lines(kernel, false);
  const auto warps = static_cast<double>(launch.blocks * ((launch.threads + 31) >> 5));
  // A copy outside all loops runs at most once in each warp. Those inside share the rest.
  const auto runs_of_copy = [&](int line, bool in_loop) {
    const auto found = launch.lines.find(line);
    const double all = found == launch.lines.end() ? 0 : static_cast<double>(found->second.runs);
    return in_loop ? std::max(all - warps * outside[line], 0.0) / inside[line]
                   : std::min(all / outside[line], warps);
  };
  std::vector<double> runs;
  for (const BasicBlock& block : kernel) {
    const bool all_guarded = std::ranges::all_of(block.instructions, &MachineInstruction::guarded);
    std::vector<double> votes;
    for (const MachineInstruction& instruction : block.instructions) {
      if (all_guarded || !instruction.guarded)
        votes.push_back(runs_of_copy(instruction.line, block.is_in_loop));
    }
    std::ranges::sort(votes);
    runs.push_back(all_guarded ? votes.back() : votes[votes.size() / 2]);
  }
  return runs;
}

struct Registers {
  int written = -1;
  std::vector<int> read;
};

Registers registers_of(const MachineInstruction& instruction) {
  const std::string& text = instruction.operands;
  Registers registers;
  for (std::size_t i = 1; i + 1 < text.size(); ++i) {
    if (text[i] != 'R' || std::isalpha(text[i - 1]) != 0 || std::isdigit(text[i + 1]) == 0)
      continue;
    const auto number = static_cast<int>(std::strtol(&text[i + 1], nullptr, 10));
    if (i == text.find_first_not_of(' ')) {
      registers.written = number;
    } else {
      registers.read.push_back(number);
    }
  }
  return registers;
}

/// The loads of a warp, from when each is issued until its value is first used.
class Loads {
 public:
  void issue(const MachineInstruction& instruction, double bytes, double runs) {
    const auto has = [&](const char* width) {
      return instruction.opcode.find(width) != std::string::npos;
    };
    const int first = registers_of(instruction).written;
    pending_.push_back({first, first + (has(".128") ? 4 : has(".64") ? 2 : 1), bytes, runs});
    double all = 0;
    for (const Load& load : pending_) all += load.bytes;
    for (Load& load : pending_) load.most_beside = std::max(load.most_beside, all);
  }

  /// Ends the loads that `is_awaited` picks, and those before them. A block that runs less than
  /// half as often as a load is not on the way from that to its use.
  template <class Test>
  void wait(double runs, Test is_awaited) {
    const auto last = std::find_if(pending_.rbegin(), pending_.rend(), [&](const Load& load) {
      return 2 * runs >= load.runs && is_awaited(load.first_register, load.end_register);
    });
    for (auto load = last; load != pending_.rend(); ++load) {
      bytes_ += load->bytes * load->runs;
      weighted_ += load->bytes * load->runs * load->most_beside;
    }
    pending_.erase(pending_.begin(), last.base());
  }

  [[nodiscard]] double mean_in_flight() const { return bytes_ == 0 ? 0 : weighted_ / bytes_; }

 private:
  struct Load {
    int first_register, end_register;
    double bytes, runs;
    double most_beside = 0;
  };

  std::vector<Load> pending_;
  double bytes_ = 0;
  double weighted_ = 0;
};

}  // namespace

std::map<std::string, MachineKernel> disassemble(std::string_view cubin) {
  const std::optional<std::string> listing =
      output_of("nvdisasm --print-code --print-line-info-ptx --no-dataflow", cubin);
  if (!listing)
    throw std::runtime_error("nvdisasm failed, or is not on the path; ./dev bench installs it");
  constexpr std::string_view kSection = ".text.";
  std::map<std::string, KernelReader> readers;
  KernelReader* reader = nullptr;
  std::istringstream lines(*listing);
  for (std::string text; std::getline(lines, text);) {
    if (text.starts_with(kSection))
      reader = &readers[text.substr(kSection.size(), text.size() - kSection.size() - 1)];
    if (reader != nullptr) reader->read(text);
  }
  std::map<std::string, MachineKernel> kernels;
  for (auto& [name, own] : readers) kernels[name] = own.finish();
  return kernels;
}

int count_spills(const MachineKernel& kernel) {
  int count = 0;
  for (const BasicBlock& block : kernel) {
    for (const MachineInstruction& each : block.instructions)
      count += name_of(each) == "LDL" || name_of(each) == "STL" ? 1 : 0;
  }
  return count;
}

double count_instructions(const MachineKernel& kernel, const LaunchProfile& launch) {
  const std::vector<double> runs = runs_of_blocks(kernel, launch);
  double count = 0;
  for (std::size_t index = 0; index < kernel.size(); ++index)
    count += runs[index] * static_cast<double>(kernel[index].instructions.size());
  return count;
}

double bytes_in_flight(const MachineKernel& kernel, const LaunchProfile& launch,
                       const std::function<double(const LineProfile&)>& loaded) {
  const std::vector<double> runs = runs_of_blocks(kernel, launch);
  const auto any = [](int /*first*/, int /*end*/) { return true; };
  Loads loads;
  for (std::size_t index = 0; index < kernel.size(); ++index) {
    for (const MachineInstruction& instruction : kernel[index].instructions) {
      const auto line = launch.lines.find(instruction.line);
      if (line == launch.lines.end()) continue;
      for (const int number : registers_of(instruction).read)
        loads.wait(runs[index],
                   [&](int first, int end) { return first <= number && number < end; });
      const double bytes = loaded(line->second) / static_cast<double>(line->second.runs);
      if (bytes > 0 && (name_of(instruction) == "LDG" || name_of(instruction) == "LD"))
        loads.issue(instruction, bytes, runs[index]);
    }
    // What a loop loads for its next turn, the code before it has loaded for the first.
    if (kernel[index].branches_back) loads.wait(runs[index], any);
  }
  return loads.mean_in_flight();
}

}  // namespace bench
