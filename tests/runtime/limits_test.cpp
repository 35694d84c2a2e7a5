// Calls at the edge of what is valid.
#include <cmath>
#include <rowjit/rowjit.hpp>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

template <class Call>
std::string message_of(Call call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace

TEST_CASE("an eps that f32 cannot hold is refused, unless the data is f64", "[runtime]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Context context = backend.context();
    std::array<float, 4> row = {5, 5, 5, 5};
    float rstd = 0;
    const auto with = [&](double eps) {
      return LayerNormArgs{.x = {row.data(), {4}}, .rstd = {&rstd, {1}}, .eps = eps};
    };
    const auto prepared = prepare(with(1e-5), {.context = &context});
    for (const double eps : {1e-46, 1e-40, 1e39}) {
      const char* const fault = "layer_norm: eps: expected 0 or a magnitude that f32 can hold";
      CHECK(contains(message_of([&] { layer_norm(with(eps), {.context = &context}); }), fault));
      CHECK(contains(message_of([&] { prepared(with(eps)); }), fault));
    }
    prepared(with(0x1p-126));
    CHECK(rstd == 0x1p63F);

    std::array<double, 4> wide = {5, 5, 5, 5};
    double wide_rstd = 0;
    layer_norm({.x = {wide.data(), {4}}, .rstd = {&wide_rstd, {1}}, .eps = 0x1p-200},
               {.context = &context});
    CHECK(wide_rstd == 0x1p100);
  }
}

TEST_CASE("any number of empty rows takes no memory", "[runtime]") {
  const Tensor empty(nullptr, DType::f32, {std::int64_t{1} << 40, 0});
  CHECK(message_of([&] { softmax({.x = empty, .y = empty}); }) == "no error");
  CHECK(message_of([&] { layer_norm({.x = empty, .y = empty}); }) == "no error");
}

TEST_CASE("a workspace over a tensor is refused", "[runtime]") {
  std::vector<float> arena(20'000, 1);
  const auto at = [&](std::size_t start) { return Tensor(arena.data() + start, {4, 300}); };
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(arena).subspan(2000, 10'000));
  const SoftmaxArgs apart = {.x = at(0), .y = at(12'000)}, over = {.x = at(0), .y = at(11'999)};
  const std::string fault =
      "softmax: workspace: expected memory apart from y, got memory that overlaps it";
  CHECK(message_of([&] { softmax(over, {.workspace = bytes}); }) == fault);
  CHECK(message_of([&] { prepare(over, {.workspace = bytes}); }) == fault);
  CHECK(message_of([&] { prepare(over)({.workspace = bytes}); }) == fault);
  CHECK(message_of([&] { prepare(apart, {.workspace = bytes})(over); }) == fault);
  CHECK(std::ranges::count(arena, 1) == std::ssize(arena));
  CHECK(message_of([&] { softmax(apart, {.workspace = bytes}); }) == "no error");
}

TEST_CASE("a workspace for a whole sequence serves one position of it", "[runtime]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    for (const std::int64_t cols : {64, 1000}) {
      std::vector<float> x(8 * 64 * cols, 3), y(x.size()), rstd(8 * 64);
      const auto first = [&](std::int64_t positions) {
        const Dims shape = {8, positions, cols}, strides = {64 * cols, cols, 1};
        return LayerNormArgs{.x = {x.data(), shape, strides},
                             .y = {y.data(), shape, strides},
                             .rstd = {rstd.data(), {8, positions}, {64, 1}},
                             .eps = 0.25};
      };
      std::vector<std::byte> workspace(workspace_bytes(first(64), {.context = &context}));
      REQUIRE(!workspace.empty());
      layer_norm(first(1), {.context = &context, .workspace = workspace});
      CHECK(std::ranges::count(rstd, 2) == 8);
    }
  }
}

}  // namespace rowjit::test
