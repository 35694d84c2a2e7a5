#include "runtime/kernels/descriptor.hpp"

#include "tests/support/catch.hpp"

namespace rowjit::test {
namespace {

std::string reprinted(std::string_view text) {
  try {
    return print(runtime::parse_descriptor(text));
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

TEST_CASE("A descriptor prints as it parses") {
  for (const char* text :
       {"layer_norm dtype=bf16 cols=768 weight bias",
        "layer_norm dtype=f16 cols=129..512 weight=f32 y=f32 mean rstd",
        "layer_norm_backward dtype=f32 cols=1048577.. layout=split dx=none dbias",
        "softmax dtype=f32 cols=9..16 layout=general",
        "softmax dtype=f32 cols=100 layout=strided"}) {
    CHECK(reprinted(text) == text);
  }
  CHECK(reprinted(" RMS_norm\tweight COLS=8 dtype=Float16 # a comment") ==
        "rms_norm dtype=f16 cols=8 weight");
}

TEST_CASE("A wrong descriptor is told what was expected") {
  for (const auto& [text, fault] : std::initializer_list<std::pair<const char*, const char*>>{
           {"", "op: expected one of layer_norm,"},
           {"softmax", "softmax: cols: expected the row length"},
           {"softmax cols=0", "softmax: cols: expected a length from 1"},
           {"softmax cols=9..3", "got '9..3'"},
           {"softmax cols=8 cols=9", "softmax: cols: expected it once"},
           {"softmax cols=8 dtype=i4",
            "softmax: dtype: expected f32, f16, bf16, f64, i32, i64, bool, i8, u8, i16, u16, u32 "
            "or u64, got 'i4'"},
           {"softmax cols=8 layout=tiled",
            "softmax: layout: expected contiguous, strided, split or general"},
           {"softmax cols=8 weight",
            "softmax: weight: there is no such tensor; expected one of x, scale, bias,"},
           {"rms_norm cols=8 eps=0", "rms_norm: eps: expected no option in a descriptor"},
           {"layer_norm cols=8 mean=f16", "layer_norm: mean: expected dtype f32"}}) {
    const std::string message = reprinted(text);
    CAPTURE(message);
    CHECK(contains(message, fault));
  }
}

}  // namespace rowjit::test
