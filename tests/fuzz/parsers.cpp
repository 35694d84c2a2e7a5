// libFuzzer's target for every parser. The first byte of an input picks one.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <rowjit/ir.hpp>
#include <stdexcept>

#include "jit/cpu/compile.hpp"
#include "runtime/cuda/backend.hpp"
#include "runtime/kernels/store/kernels.hpp"
#include "runtime/kernels/store/manifest.hpp"
#include "tools/npy.hpp"

namespace {

using namespace rowjit;
using runtime::Target;

constexpr std::array kTargets = {Target{Isa::avx2}, Target{Isa::avx512}, Target{.arch = 90}};

void require(bool holds) {
  if (!holds) std::abort();
}

/// What a parser has taken must work, so no error from here on is a refusal.
template <class Action>
void without_fail(Action action) noexcept {
  action();
}

void use(const runtime::ManifestEntry& wanted, std::size_t choice) {
  const Target target = kTargets[choice % kTargets.size()];
  const std::vector<runtime::Descriptor> kernels = kernels_for(wanted, target);
  if (kernels.empty()) return;
  const runtime::Descriptor& kernel = kernels[choice / kTargets.size() % kernels.size()];
  const cache::Entry entry = cache::decode(encode(entry_for(kernel, target)));
  require(print(runtime::manifest_entry_of(entry).descriptor) == entry.descriptor);
  if (target.is_gpu()) return void(runtime::cuda::plan_of(kernel, target));
  const std::string code = compile_for_store(kernel, target);
  require(save_code(jit::cpu::restore(program_of(kernel), {target.isa, kernel.layout, kernel.cols},
                                      code)) == code);
}

void read_descriptor(std::string_view text) {
  const std::string printed = print(runtime::parse_descriptor(text));
  without_fail([&] { require(print(runtime::parse_descriptor(printed)) == printed); });
}

void read_manifest(std::string_view text) {
  // No file lies below that one.
  const std::vector<runtime::ManifestEntry> all =
      runtime::parse_manifest(text, "text", "/dev/null");
  if (!all.empty()) without_fail([&] { use(all.back(), text.size()); });
}

void read_ir(std::string_view text) {
  const Program program = Program::parse(text);
  without_fail([&] {
    require(Program::parse(program.text()).text() == program.text());
    const std::string manifest = "define @f\n" + program.text() + "end\n@f cols=any";
    use(runtime::parse_manifest(manifest, "text", "").at(0), text.size());
  });
  grad(program);
}

void read_entry(std::string_view body) {
  // With a right checksum too, which no fuzzer would find.
  const cache::Entry entry =
      cache::decode(body.starts_with("build") ? "rowjit-kernel 1\nchecksum " + cache::digest(body) +
                                                    "\n" + std::string(body)
                                              : std::string(body));
  const runtime::ManifestEntry wanted = runtime::manifest_entry_of(entry);
  if (wanted.target->is_gpu()) return void(runtime::cuda::restore_binary(entry.code));
  for (const runtime::Descriptor& kernel : kernels_for(wanted, *wanted.target))
    jit::cpu::restore(program_of(kernel), {wanted.target->isa, kernel.layout, kernel.cols},
                      entry.code);
}

void read_array(std::string_view bytes) {
  static const int file = memfd_create("input", MFD_CLOEXEC);
  require(ftruncate(file, 0) == 0 &&
          pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  tools::Array array =
      tools::read_npy("/proc/self/fd/" + std::to_string(file), tools::Contents::numbers);
  require(array.data.size() == data_bytes(array.header));
  static_cast<void>(array.view());
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  const std::string_view text(reinterpret_cast<const char*>(data) + 1, size - 1);
  // It is not for a fuzzer to open this machine's files.
  const bool names_a_file = text.find(data[0] == 'd' ? "@" : "@/") != std::string_view::npos;
  try {
    if (data[0] == 'd' && !names_a_file) read_descriptor(text);
    if (data[0] == 'm' && !names_a_file) read_manifest(text);
    if (data[0] == 'i') read_ir(text);
    if (data[0] == 'e') read_entry(text);
    if (data[0] == 'n') read_array(text);
  } catch (const std::runtime_error& refusal) {
    require(refusal.what()[0] != '\0');
  }
  return 0;
}
