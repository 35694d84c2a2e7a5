// The `rowjit` command. It exits with 1 when it fails, and 2 when it cannot parse its options.
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "call.hpp"
#include "dump.hpp"
#include "failure.hpp"
#include "request.hpp"
#include "run.hpp"
#include "runtime/api/info.hpp"
#include "selftest/selftest.hpp"
#include "store.hpp"

namespace rowjit::tools {
namespace {

constexpr char kRunHelp[] = R"(
Inputs and outputs are .npy files of float16, float32 or float64; any integers for keys, targets
and lengths; bool for masks. '-' is standard input or output. Name at least one output: the others
are not computed. If anything fails, no file changes.

Outputs for each distinct key are cut to their count, unless padded=1. segment_sum needs segments.
The optimizers need lr, and sparse_adam step: each is a number, or a file that holds one.
With offsets, the keys are in bags, and rows or grads has a row for each bag.

Examples:
  rowjit run layer_norm x=x.npy weight=w.npy eps=1e-6 y=y.npy
  rowjit run softmax x=scores.npy axis=1 y=scores.npy
  rowjit run rms_norm x=x.npy y=y.npy --device cuda
  rowjit run softmax x=scores.npy scale=0.125 mask=keep.npy causal=1 y=y.npy
  rowjit run cross_entropy logits=z.npy target=t.npy top_k=5 loss=loss.npy topk_hits=hits.npy
  rowjit run top_k x=x.npy k=5 largest=false values=values.npy indices=indices.npy
  rowjit run unique keys=ids.npy sorted=1 values=values.npy counts=counts.npy
  rowjit run sparse_adam table=t.npy m=m.npy v=v.npy keys=ids.npy grads=g.npy step=1 lr=0.01)";

constexpr char kDumpHelp[] = R"(Examples:
  rowjit dump layer_norm dtype=bf16 cols=768 weight bias --stage plan
  rowjit dump 'softmax cols=200 layout=strided' --stage asm --target avx512
  rowjit dump rms_norm dtype=f16 cols=4096 weight --stage cuda --target sm_90
  rowjit dump cross_entropy cols=32768 reduction=sum grad --stage plan
  rowjit dump unique dtype=i32 key_bound inverse --stage plan
  rowjit dump sparse_adam cols=128 keys=i64 --stage ir)";

constexpr char kSelftestHelp[] = R"(
Each op runs in f32, f16 and bf16, on shapes and strides that reach each kind of kernel, with AVX2,
AVX-512 and every GPU. Integers must be exact. It exits with 1 if a result is wrong, or if there is
nothing to check.)";

constexpr char kWarmHelp[] = R"(
A manifest has a descriptor on each line, such as those that ROWJIT_RECORD=FILE writes:
  layer_norm dtype=bf16 cols=768 weight bias
  softmax dtype=f32,f16 cols=1..512    # lists and ranges
  @my_norm.rjir cols=any               # every length, in every layout

Given a store, it compiles that store's kernels again for this build: in place, unless --dir or
ROWJIT_CACHE_DIR names another folder.)";

constexpr char kCacheHelp[] = R"(
list    shows each kernel
verify  fails if the store or one of its kernels cannot be used
prune   removes damaged files, and then the oldest beyond ROWJIT_DISK_BYTES
clear   removes every kernel, and no other file)";

void show_info() {
  const auto lines = rowjit::runtime::describe(rowjit::default_context());
  std::size_t width = 0;
  for (const auto& line : lines) width = std::max(width, line.first.size());
  for (const auto& [label, value] : lines) fmt::print("{:<{}}  {}\n", label, width, value);
}

CLI::Validator one_of(const std::vector<std::string>& words) {
  return CLI::IsMember(words, CLI::ignore_case);
}

std::string check_target(std::string& text) {
  text = CLI::detail::to_lower(text);
  if (text == "avx2" || text == "avx512" || parse_arch(text)) return "";
  return text + " not in {avx2,avx512,sm_NN}; sm_90 is an H100";
}

std::string check_device(const std::string& text) {
  return parse_device(text) ? "" : text + " not in {cpu,cuda,cuda:N}";
}

int run_command(int argc, char** argv) {
  CLI::App app(
      "Runs and inspects rowjit's normalization, softmax, loss, top-k, sampling and dedup kernels.",
      "rowjit");
  app.set_version_flag("--version", fmt::format("rowjit {}", rowjit::runtime::version()));
  app.require_subcommand(0, 1);
  app.footer(describe_ops() + "\nSee also: rowjit SUBCOMMAND --help");

  CLI::App* const info = app.add_subcommand(
      "info", "Show the CPU's features, the back end chosen, the GPUs and the settings");
  info->footer("");

  const CLI::Validator is_device(check_device, "{cpu,cuda,cuda:N}");
  std::string device;
  std::string op;
  std::vector<std::string> arguments;
  CLI::App* const run = app.add_subcommand("run", "Run an op on .npy files");
  run->add_option("OP", op, "One of the ops below")->required()->type_name("");
  run->add_option("ARGUMENTS", arguments, "NAME=FILE.npy for a tensor, NAME=VALUE for an option")
      ->type_name("");
  run->add_option("--device", device, "Where to run it; the default is cpu")->check(is_device);
  run->footer(describe_ops() + kRunHelp);

  DumpOptions options;
  CLI::App* const dumper = app.add_subcommand("dump", "Show what is generated for a kernel");
  dumper->add_option("DESCRIPTOR", options.descriptor, "An op and its key, in one or more words")
      ->required()
      ->type_name("");
  dumper
      ->add_option("--stage", options.stage,
                   "The formula, its schedule, or code: by default asm for a CPU, cuda for a GPU")
      ->transform(one_of({"ir", "plan", "asm", "cuda", "ptx"}));
  dumper->add_option("--target", options.target, "Need not be this machine's, which is the default")
      ->transform(CLI::Validator(check_target, "{avx2,avx512,sm_NN}"));
  dumper->footer(kDumpHelp);

  CLI::App* const explainer = app.add_subcommand("explain", "Say which kernel would run, and why");
  explainer->add_option("DESCRIPTOR", options.descriptor, "An op and its key, in one or more words")
      ->required()
      ->type_name("");
  explainer->add_option("--device", device, "The default is cpu")->check(is_device);
  explainer->footer("");

  rowjit::WarmArgs warming;
  CLI::App* const warmer = app.add_subcommand("warm", "Compile kernels ahead, into the disk store");
  warmer->add_option("MANIFEST", warming.manifest, "A file, '-' or a store")
      ->required()
      ->type_name("");
  warmer->add_option("--target", warming.targets, "May be repeated; the default is this machine's")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->transform(CLI::Validator(check_target, "{avx2,avx512,sm_NN}"));
  warmer->add_option("--dir", warming.dir, "The store; the default is ROWJIT_CACHE_DIR");
  warmer->add_flag("--any-cols", warming.any_cols, "Also every other length and layout");
  warmer->add_flag("--check", warming.check, "Compile nothing, and fail if any is missing");
  warmer->footer(kWarmHelp);

  CacheOptions upkeep;
  CLI::App* const keeper = app.add_subcommand("cache", "Look after the disk store");
  keeper->add_option("ACTION", upkeep.action)
      ->required()
      ->transform(one_of({"list", "verify", "prune", "clear"}));
  keeper->add_option("--dir", upkeep.dir, "The store; the default is ROWJIT_CACHE_DIR");
  keeper->add_flag("--other-builds", upkeep.other_builds, "Prune also the kernels of other builds");
  keeper->footer(kCacheHelp);

  selftest::Options checks;
  CLI::App* const tester = app.add_subcommand(
      "selftest", "Check every op on this machine's hardware against the interpreter");
  tester->add_option("--device", device, "Check only this one")->check(is_device);
  tester->add_option("--op", checks.ops, "Check only these")->type_name("OP");
  tester->add_flag("--quick", checks.quick, "A few shapes, each in one dtype");
  tester->footer(kSelftestHelp);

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
  if (*run) run_op(op, arguments, parse_device(device).value_or(rowjit::Device{}));
  if (*dumper) dump(options);
  if (*explainer) {
    fmt::print("{}", rowjit::explain(fmt::format("{}", fmt::join(options.descriptor, " ")),
                                     parse_device(device).value_or(rowjit::Device{})));
  }
  if (*warmer) tools::warm(warming);
  if (*keeper) look_after_store(upkeep);
  if (*tester) {
    checks.device = parse_device(device);
    selftest::run(checks);
  }
  if (std::fflush(stdout) != 0) fail_with_errno("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace rowjit::tools

int main(int argc, char** argv) {
  try {
    return rowjit::tools::run_command(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rowjit: error: %s\n", error.what());
    return 1;
  }
}
