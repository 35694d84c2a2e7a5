// A sample of the generated code, which needs no GPU. The benchmark checks every op and class.
#include "runtime/kernels/listing.hpp"

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

TEST_CASE("GPU kernels have 16-byte loads, no spills and no atomics", "[cuda]") {
  ON_THE_GPU(backend) {
    for (const auto& [descriptor, arch] : std::initializer_list<std::pair<const char*, int>>{
             {"layer_norm dtype=bf16 cols=4096 weight bias mean rstd", 90},
             {"layer_norm_backward dtype=f16 cols=4097..8192 weight dweight dbias", 80},
             {"rms_norm_backward dtype=f32 cols=16385..32768 weight dweight", 90},
             {"softmax dtype=f32 cols=131073..", 90},
             {"log_softmax_backward dtype=bf16 cols=65..128 layout=strided", 80}}) {
      const runtime::Listing listing =
          runtime::compile_listing(descriptor, {.arch = arch}, runtime::ListingDepth::kBinary);
      CAPTURE(descriptor, arch, listing.log);
      CHECK_FALSE(listing.cubin.empty());
      CHECK(occurrences(listing.ptx, ".entry") == listing.kernels.size());
      CHECK(occurrences(listing.log, " 0 bytes stack frame, 0 bytes spill stores") ==
            listing.kernels.size());
      CHECK(occurrences(listing.ptx, ".v4.") > 0);
      for (const char* instruction : {"atom.", "red.", "ld.local"}) {
        CAPTURE(instruction);
        CHECK(occurrences(listing.ptx, std::string("\t") + instruction) +
                  occurrences(listing.ptx, std::string(" ") + instruction) ==
              0);
      }
    }
  }
}

}  // namespace
}  // namespace rowjit::test
