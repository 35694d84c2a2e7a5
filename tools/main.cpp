// The `rowjit` command. It exits with 1 when it fails, and 2 when it cannot parse its options.
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <rowjit/detail/tooling.hpp>
#include <string>
#include <vector>

#include "disassemble.hpp"
#include "failure.hpp"
#include "run.hpp"

namespace tools {
namespace {

using rowjit::Isa;

constexpr char kRunHelp[] = R"(
Inputs and outputs are .npy files of float16, float32 or float64; '-' is standard input or output.
Name at least one output: the others are not computed. If anything fails, no file changes.

Examples:
  rowjit run layer_norm x=x.npy weight=w.npy eps=1e-6 y=y.npy
  rowjit run softmax x=scores.npy axis=1 y=scores.npy)";

constexpr char kDumpHelp[] = R"(Examples:
  rowjit dump layer_norm dtype=bf16 cols=768 weight bias --stage plan
  rowjit dump 'softmax cols=200 layout=strided' --stage asm --target avx512)";

void show_info() {
  const auto lines = rowjit::detail::describe(rowjit::default_context());
  std::size_t width = 0;
  for (const auto& line : lines) width = std::max(width, line.first.size());
  for (const auto& [label, value] : lines) fmt::print("{:<{}}  {}\n", label, width, value);
}

void print_text(const std::string& text) {
  fmt::print("{}{}", text, text.ends_with('\n') ? "" : "\n");
}

struct DumpOptions {
  std::vector<std::string> descriptor;
  std::string stage = "asm";
  std::string target;
};

void dump(const DumpOptions& options) {
  const Isa target = options.target.empty() ? rowjit::default_context().isa()
                                            : rowjit::detail::parse_isa(options.target).value();
  const auto listing = rowjit::detail::compile_listing(
      fmt::format("{}", fmt::join(options.descriptor, " ")), target);
  if (options.stage == "ir") return print_text(listing.ir);
  if (target == Isa::portable) {
    fail("the back end here is the interpreter, which has no {}; add --target avx2 or avx512",
         options.stage);
  }
  if (options.stage == "plan") return print_text(listing.plan);
  for (const auto& function : listing.functions) {
    fmt::print("{}{}", &function == &listing.functions.front() ? "" : "\n", disassemble(function));
  }
}

CLI::Validator one_of(const std::vector<std::string>& words) {
  return CLI::IsMember(words, CLI::ignore_case);
}

int run_command(int argc, char** argv) {
  CLI::App app("Runs and inspects rowjit's normalization and softmax kernels.", "rowjit");
  app.set_version_flag("--version", fmt::format("rowjit {}", rowjit::detail::version()));
  app.require_subcommand(0, 1);
  app.footer("Ops:\n" + describe_ops() + "\nSee also: rowjit SUBCOMMAND --help");

  CLI::App* const info =
      app.add_subcommand("info", "Show the CPU's features, the back end chosen and the settings");
  info->footer("");

  std::string op;
  std::vector<std::string> arguments;
  CLI::App* const run = app.add_subcommand("run", "Run an op on .npy files");
  run->add_option("OP", op, "One of the ops below")->required()->type_name("");
  run->add_option("ARGUMENTS", arguments, "NAME=FILE.npy for a tensor, NAME=NUMBER for an option")
      ->type_name("");
  run->footer("Ops:\n" + describe_ops() + kRunHelp);

  DumpOptions options;
  CLI::App* const dumper = app.add_subcommand("dump", "Show what is generated for a kernel");
  dumper->add_option("DESCRIPTOR", options.descriptor, "An op and its key, in one or more words")
      ->required()
      ->type_name("");
  dumper->add_option("--stage", options.stage, "The formula, its schedule, or the machine code")
      ->transform(one_of({"ir", "plan", "asm"}))
      ->capture_default_str();
  dumper->add_option("--target", options.target, "Need not be this machine's, which is the default")
      ->transform(one_of({"avx2", "avx512"}));
  dumper->footer(kDumpHelp);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return 2;
  }
  if (*info) show_info();
  if (*run) run_op(op, arguments);
  if (*dumper) dump(options);
  if (std::fflush(stdout) != 0) fail_with_errno("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace tools

int main(int argc, char** argv) {
  try {
    return tools::run_command(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rowjit: error: %s\n", error.what());
    return 1;
  }
}
