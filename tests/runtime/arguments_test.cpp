// A bad argument is refused by name, with what was expected and what was given, before any write.
#include <limits>

#include "tests/support/check.hpp"

namespace rowjit::test {
namespace {

constexpr std::int64_t kHuge = std::int64_t{1} << 62;

/// A valid call of shape [3, 5], to be spoiled in one way at a time.
class Spoiler {
 public:
  explicit Spoiler(std::string_view op, DType dtype = DType::f32)
      : problem_(op, {3, 5}, dtype), operands_(problem_) {}

  [[nodiscard]] const Call& call() const { return operands_.call(); }
  [[nodiscard]] void* data(std::string_view arg) const { return call().tensors[arg].data(); }
  [[nodiscard]] Dims shape(std::string_view arg) const { return problem_.shape(arg); }
  [[nodiscard]] Span span(std::string_view arg) const { return problem_.at(arg).span; }
  /// The input whose shape and dtype the other operands must follow.
  [[nodiscard]] std::string_view leader() const { return problem_.data().name; }

  void check(const Call& spoiled, const std::vector<std::string>& words,
             ErrorCode code = ErrorCode::invalid_argument) const {
    const Exec exec = {.context = &context_};
    const std::string message = error_of([&] { run(spoiled, exec); }, code);
    CAPTURE(message);
    CHECK(message.starts_with(std::string(spoiled.op) + ": "));
    CHECK(contains(message, "expected"));
    CHECK(contains(message, "got"));
    for (const std::string& word : words) {
      CAPTURE(word);
      CHECK(has_word(message, word));
    }
    CHECK(error_of([&] { PreparedOp(spoiled, exec); }, code) == message);
    CHECK(operands_.unwritten());
    REQUIRE_NO_DIFFERENCE(operands_.damage(problem_));
  }

  void check(std::string_view arg, const Tensor& replacement, std::vector<std::string> words = {},
             ErrorCode code = ErrorCode::invalid_argument) const {
    INFO("spoiling " << arg);
    Call spoiled = call();
    spoiled.tensors[arg] = replacement;
    words.emplace_back(arg);
    check(spoiled, words, code);
  }

 private:
  /// "x" is not found in "expected", nor "f16" in "bf16".
  static bool has_word(const std::string& text, const std::string& word) {
    const auto is_letter = [&](std::size_t i) {
      return i < text.size() && text[i] >= 'a' && text[i] <= 'z';
    };
    for (std::size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) {
      if (!is_letter(at - 1) && !is_letter(at + word.size())) return true;
    }
    return false;
  }

  Problem problem_;
  Operands operands_;
  Context context_;
};

TEST_CASE("a shape that disagrees is refused", "[runtime][arguments]") {
  FOR_EACH_PLAIN_OP(op) {
    const Spoiler spoiler(op);
    for (const std::string_view arg : args_of(op)) {
      if (arg == spoiler.leader()) continue;
      Dims shorter = spoiler.shape(arg);
      shorter[0] -= 1;
      spoiler.check(arg, Tensor(spoiler.data(arg), DType::f32, shorter),
                    {to_string(spoiler.shape(arg)), to_string(shorter)});
      Dims deeper = spoiler.shape(arg);
      deeper.push_back(1);
      spoiler.check(arg, Tensor(spoiler.data(arg), DType::f32, deeper), {to_string(deeper)});
    }
    const std::string_view output = outputs_of(op).front();
    spoiler.check(output, Tensor(spoiler.data(output), DType::f32, {5, 3}), {"[3, 5]", "[5, 3]"});
  }
}

TEST_CASE("statistics, weights and their gradients are refused in a wrong dtype",
          "[runtime][arguments]") {
  FOR_EACH_OP_IN(op, kNorms) {
    const Spoiler half(op, DType::f16);
    const Spoiler wide(op, DType::f64);
    for (const std::string_view arg : args_of(op)) {
      if (half.span(arg) == Span::element) continue;
      half.check(arg, Tensor(half.data(arg), DType::bf16, half.shape(arg)), {"f32", "bf16"});
      wide.check(arg, Tensor(wide.data(arg), DType::f32, wide.shape(arg)), {"f64", "f32"});
      if (arg == "weight" || arg == "bias") continue;
      half.check(arg, Tensor(half.data(arg), DType::f16, half.shape(arg)), {"f32", "f16"});
    }
  }
}

TEST_CASE("an axis out of range is refused", "[runtime][arguments]") {
  FOR_EACH_PLAIN_OP(op) {
    const Spoiler spoiler(op);
    for (const int axis :
         {2, -3, std::numeric_limits<int>::min(), std::numeric_limits<int>::max()}) {
      Call call = spoiler.call();
      call.options["axis"] = axis;
      spoiler.check(call, {"axis", std::to_string(axis)});
    }
  }
}

TEST_CASE("a tensor of rank 0 has no axis to reduce", "[runtime][arguments]") {
  const Spoiler spoiler("softmax");
  Call call = spoiler.call();
  for (const std::string_view arg : {"x", "y"})
    call.tensors[arg] = Tensor(spoiler.data(arg), DType::f32, {});
  spoiler.check(call, {});
}

TEST_CASE("a negative or NaN eps is refused", "[runtime][arguments]") {
  for (const std::string_view op : {"layer_norm", "rms_norm"}) {
    const Spoiler spoiler(op);
    Call call = spoiler.call();
    call.options["eps"] = -0.5;
    spoiler.check(call, {"eps", "-0.5"});
    call.options["eps"] = kNan;
    spoiler.check(call, {"eps", "nan"});
  }
}

TEST_CASE("a required input cannot be left out", "[runtime][arguments]") {
  FOR_EACH_PLAIN_OP(op) {
    const Spoiler spoiler(op);
    for (const std::string_view arg : inputs_of(op)) {
      if (spoiler.span(arg) != Span::column) spoiler.check(arg, Tensor());
    }
  }
}

TEST_CASE("a call without any output is refused", "[runtime][arguments]") {
  FOR_EACH_PLAIN_OP(op) {
    const Spoiler spoiler(op);
    Call call = spoiler.call();
    for (const std::string_view arg : outputs_of(op)) call.tensors[arg] = {};
    spoiler.check(call, {std::string(outputs_of(op).front())});
  }
}

TEST_CASE("a null pointer is refused where there are elements", "[runtime][arguments]") {
  FOR_EACH_PLAIN_OP(op) {
    const Spoiler spoiler(op);
    for (const std::string_view arg : args_of(op))
      spoiler.check(arg, Tensor(nullptr, DType::f32, spoiler.shape(arg)), {"null"});
  }
}

TEST_CASE("a view of const cannot be an output", "[runtime][arguments]") {
  FOR_EACH_PLAIN_OP(op) {
    const Spoiler spoiler(op);
    for (const std::string_view arg : outputs_of(op)) {
      spoiler.check(arg, Tensor(static_cast<const float*>(spoiler.data(arg)), spoiler.shape(arg)));
    }
  }
}

TEST_CASE("tensors on a GPU may not stand beside tensors on the CPU", "[runtime][arguments]") {
  FOR_EACH_PLAIN_OP(op) {
    const Spoiler spoiler(op);
    for (const std::string_view arg : args_of(op)) {
      const Tensor tensor(spoiler.data(arg), DType::f32, spoiler.shape(arg), {},
                          {.kind = Device::Kind::cuda});
      Call spoiled = spoiler.call();
      spoiled.tensors[arg] = tensor;
      INFO("spoiling " << arg);
      spoiler.check(spoiled, {std::string(arg)});
    }
  }
}

TEST_CASE("negative extents and sizes that overflow are refused", "[runtime][arguments]") {
  const Spoiler spoiler("softmax");
  for (const Dims& shape :
       {Dims{-3, 5}, Dims{3, -5}, Dims{-3, -5}, Dims{0, -5}, Dims{kHuge, 4}, Dims{kHuge, kHuge},
        Dims{kHuge / 4, 2}, Dims{1 << 22, 1 << 21, 1 << 21}}) {
    INFO(to_string(shape));
    Call call = spoiler.call();
    for (const std::string_view arg : {"x", "y"})
      call.tensors[arg] = Tensor(spoiler.data(arg), DType::f32, shape);
    spoiler.check(call, {"x"});
  }
}

TEST_CASE("strides that overflow are refused", "[runtime][arguments]") {
  using Limits = std::numeric_limits<std::int64_t>;
  const Spoiler spoiler("layer_norm");
  for (const std::string_view arg : {"x", "y"}) {
    for (const Dims& strides : {Dims{kHuge, 1}, Dims{-kHuge, 1}, Dims{1, kHuge / 4},
                                Dims{Limits::min(), 1}, Dims{Limits::max(), Limits::max()}}) {
      INFO(to_string(strides));
      spoiler.check(arg, Tensor(spoiler.data(arg), DType::f32, {3, 5}, strides));
    }
  }
}

TEST_CASE("an output that overlaps itself is refused", "[runtime][arguments]") {
  FOR_EACH_PLAIN_OP(op) {
    const Spoiler spoiler(op);
    for (const std::string_view arg : outputs_of(op)) {
      const auto check = [&](const Dims& strides) {
        spoiler.check(arg, Tensor(spoiler.data(arg), DType::f32, spoiler.shape(arg), strides));
      };
      check(spoiler.span(arg) == Span::column ? Dims{0} : Dims{0, 1});
      if (spoiler.span(arg) != Span::element) continue;
      for (const Dims& strides : {Dims{5, 0}, Dims{4, 1}, Dims{1, 2}, Dims{1, 1}}) check(strides);
    }
  }
}

TEST_CASE("an output that partly overlaps an input is refused", "[runtime][arguments]") {
  FOR_EACH_PLAIN_OP(op) {
    const Spoiler spoiler(op);
    const std::string_view output = outputs_of(op).front();
    for (const std::string_view input : inputs_of(op)) {
      auto* start = static_cast<float*>(spoiler.data(input));
      const std::vector<std::string> words = {std::string(input)};
      // They share one element: the last of the output.
      spoiler.check(output, Tensor(start - 14, {3, 5}), words);
      if (spoiler.span(input) != Span::element) continue;
      spoiler.check(output, Tensor(start - 1, {3, 5}), words);
      spoiler.check(output, Tensor(start, {3, 5}, {1, 3}), words);
      spoiler.check(output, Tensor(start + 10, {3, 5}, {-5, 1}), words);
      spoiler.check(output, Tensor(start, DType::f16, {3, 5}), words);
    }
  }
}

TEST_CASE("small outputs may overlap neither an input nor each other", "[runtime][arguments]") {
  const Spoiler forward("layer_norm");
  forward.check("rstd", forward.call().tensors["mean"], {"mean"});
  forward.check("mean", Tensor(forward.data("y"), DType::f32, {3, 1}), {"y"});
  forward.check("mean", Tensor(forward.data("x"), DType::f32, {3, 1}), {"x"});
  const Spoiler backward("layer_norm_backward");
  backward.check("dbias", backward.call().tensors["dweight"], {"dweight"});
  backward.check("dweight", Tensor(backward.data("dy"), DType::f32, {5}), {"dy"});
}

TEST_CASE("views that interleave without sharing an element are accepted", "[runtime][arguments]") {
  const Problem problem("softmax", {3, 5});
  const Context context;
  const Results expected = solve_and_check(problem, context);
  const Array matrix(DType::f32, {3, 10});
  auto* start = static_cast<float*>(matrix.tensor().data());
  const auto check = [&](const Tensor& x, const Tensor& y) {
    write(x, problem.input("x"));
    softmax({.x = x, .y = y}, {.context = &context});
    REQUIRE_NO_DIFFERENCE(compare_bits(read(y), expected["y"]));
    REQUIRE_NO_DIFFERENCE(compare_bits(read(x), problem.input("x")));
  };
  check({start, {3, 5}}, {start + 15, {3, 5}});
  check({start, {3, 5}, {10, 1}}, {start + 5, {3, 5}, {10, 1}});
  check({start + 5, {3, 5}, {10, 1}}, {start, {3, 5}, {10, 1}});
  check({start, {3, 5}, {10, 2}}, {start + 1, {3, 5}, {10, 2}});
  // These two column slices share a column.
  error_of([&] {
    softmax({.x = {start, {3, 5}, {10, 1}}, .y = {start + 4, {3, 5}, {10, 1}}},
            {.context = &context});
  });
}

TEST_CASE("inputs may overlap each other", "[runtime][arguments]") {
  Problem problem("rms_norm_backward", {3, 5});
  problem.set("dy", problem.input("x"));
  const Operands operands(problem);
  Call call = operands.call();
  call.tensors["dy"] = call.tensors["x"];
  const Context context;
  run(call, {.context = &context});
  REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, operands.results()));
}

TEST_CASE("a tensor refuses more than 8 axes, and strides of another rank",
          "[runtime][arguments]") {
  CHECK(contains(error_of([] { Dims(1, 1, 1, 1, 1, 1, 1, 1, 1); }), "at most 8"));
  CHECK(contains(error_of([] { Tensor(nullptr, DType::f32, {0, 2}, {1}); }), "expected 2 strides"));
}

}  // namespace
}  // namespace rowjit::test
