#include "dump.hpp"

#include <fmt/ranges.h>

#include <charconv>
#include <rowjit/error.hpp>

#include "disassemble.hpp"
#include "failure.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/cuda/tooling.hpp"
#include "runtime/kernels/listing.hpp"

namespace rowjit::tools {
namespace {

using runtime::ListingDepth;

constexpr int kArchWithoutGpu = 90;

void print_text(const std::string& text) {
  fmt::print("{}{}", text, text.ends_with('\n') ? "" : "\n");
}

int default_arch() {
  try {
    return runtime::list_gpus().front().arch;
  } catch (const Error&) {
    return kArchWithoutGpu;
  }
}

void dump_gpu(const std::string& descriptor, const std::string& stage, int arch) {
  if (stage == "asm") {
    fail("--stage asm is x86 code, and sm_{} is a GPU; expected cuda, ptx, plan or ir", arch);
  }
  const auto listing = runtime::compile_listing(
      descriptor, {.arch = arch}, stage == "ptx" ? ListingDepth::kBinary : ListingDepth::kSource);
  if (stage == "ir") return print_text(listing.ir);
  if (stage == "plan") return print_text(listing.plan);
  print_text(stage == "ptx" ? listing.ptx : listing.source);
}

void dump_cpu(const std::string& descriptor, const std::string& stage, Isa target) {
  const auto listing = runtime::compile_listing(descriptor, {target});
  if (stage == "ir") return print_text(listing.ir);
  if (target == Isa::portable) {
    fail("the back end here is the interpreter, which has no {}; add --target avx2 or avx512",
         stage);
  }
  if (stage == "plan") return print_text(listing.plan);
  for (const auto& function : listing.functions) {
    fmt::print("{}{}", &function == &listing.functions.front() ? "" : "\n", disassemble(function));
  }
}

}  // namespace

std::optional<int> parse_arch(std::string_view target) {
  if (!target.starts_with("sm_")) return std::nullopt;
  const char* const end = target.data() + target.size();
  int arch = 0;
  const auto [stop, error] = std::from_chars(target.data() + 3, end, arch);
  if (error != std::errc() || stop != end || arch < 10 || arch > 999) return std::nullopt;
  return arch;
}

void dump(const DumpOptions& options) {
  const auto& [words, stage, target] = options;
  const std::string descriptor = fmt::format("{}", fmt::join(words, " "));
  if (const std::optional<int> arch = parse_arch(target)) return dump_gpu(descriptor, stage, *arch);
  if (stage == "cuda" || stage == "ptx") {
    if (!target.empty()) {
      fail("--stage {} is GPU code, and {} is a CPU; expected a target such as sm_90", stage,
           target);
    }
    return dump_gpu(descriptor, stage, default_arch());
  }
  dump_cpu(descriptor, stage.empty() ? "asm" : stage,
           target.empty() ? default_context().isa() : runtime::parse_isa(target).value());
}

}  // namespace rowjit::tools
