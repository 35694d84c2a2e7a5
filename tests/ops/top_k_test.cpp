// top_k and argmax, on rows that would defeat a careless selection.
#include <algorithm>

#include "tests/support/allocations.hpp"
#include "tests/support/far_apart.hpp"
#include "tests/support/mxcsr.hpp"
#include "tests/support/workspace.hpp"

namespace rowjit::test {
namespace {

enum Pattern : std::uint8_t {
  kRandom,
  kAscending,
  kFew,
  kSpecial,
  kEqual,
  kDescending,
  kPeriodic,
  kMasked
};
constexpr int kPatterns = 8;

double element(int pattern, std::int64_t column, Random& random) {
  constexpr double kSpecials[] = {kNan, -kNan, kInfinity, -kInfinity, 0.0, -0.0, 1e-40, -6e-8};
  switch (pattern % kPatterns) {
    case kAscending:
      return (column - 100) * 0.125;
    case kDescending:
      return (100 - column) * 0.125;
    case kFew:
      return random.below(3) - 1;
    case kSpecial:
      return kSpecials[random.below(8)];
    case kEqual:
      return kSpecials[pattern / kPatterns % 5];
    case kPeriodic:
      return (column % 16 == 3 ? 50 : column % 16 == 4 ? -50 : 0) + random.uniform(-1, 1);
    case kMasked:
      return random.below(200) == 0 ? kSpecials[random.below(8)] : column % 2 ? kNan : -kInfinity;
    default:
      return random.below(5000) == 0 ? kNan : random.uniform(-9, 9);
  }
}

struct Ranking {
  Dims shape;
  Integers ks;
  int axis = 1;
  Dims strides = {};
  int first_pattern = 0;  ///< Each row takes the next.

  [[nodiscard]] Problem make(std::string_view op, std::int64_t k, DType dtype = DType::f32,
                             bool largest = true) const {
    Problem problem(op, shape, dtype, {{"axis", axis}, {"k", k}, {"largest", largest}});
    Values& x = problem.at("x").values;
    Random random(x.size());
    for (std::int64_t row = 0; row < problem.rows(); ++row) {
      for (std::int64_t col = 0; col < problem.cols(); ++col)
        x[problem.place(row, col)] = round_to(dtype, element(first_pattern + row, col, random));
    }
    return problem;
  }

  /// With `spaced`, the axes of the outputs are in reverse order in memory, and have gaps.
  [[nodiscard]] Placement place(const Problem& problem, Edge edge = Edge::end,
                                bool spaced = false) const {
    Placement placement = {.edge = edge, .data_strides = strides};
    for (const Operand& output : problem.operands) {
      if (!spaced || !output.is_output) continue;
      Dims& own = placement.strides[output.name] = strides_of(output.shape, Order::transposed);
      for (int i = 0; i < own.size(); ++i) own[i] *= 2;
    }
    return placement;
  }

  void check(const Context& context, DType dtype = DType::f32, bool largest = true,
             Edge edge = Edge::end, bool spaced = false) const {
    Problem problem = make("top_k", 1, dtype, largest);
    Dims ranks = shape;
    for (const std::int64_t k : ks) {
      if (k > shape[axis]) continue;
      ranks[axis] = k;
      problem.set_option("k", k).reshape("values", ranks).reshape("indices", ranks);
      solve_and_check(problem, context, place(problem, edge, spaced));
    }
    // A GPU would compile a kernel for each dtype.
    if (!largest || (is_gpu(current_device()) && dtype != DType::f32)) return;
    ranks[axis] = 1;
    problem = make("argmax", 1, dtype).reshape("indices", ranks);
    solve_and_check(problem, context, place(problem, edge, spaced));
  }
};

std::vector<Backend> fast_backends() { return with_gpu(native_backends()); }

TEST_CASE("top_k puts NaN first, and of equal values the first", "[top-k]") {
  struct Example {
    Values x;
    Integers largest, smallest;
  };
  const std::vector<Example> rows = {{Values(8, 0), {0, 1, 2}, {0, 1, 2}},
                                     {{1, 2, 5, 4, 5}, {2, 4, 3}, {0, 1, 3}},
                                     {{-0.0, 0.0}, {0}, {0}},
                                     {{0.0, -0.0}, {0}, {0}},
                                     {{kNan, 1, 2, 3}, {0, 3, 2}, {1, 2, 3}},
                                     {{1, 2, 3, -kNan}, {3, 2, 1}, {0, 1, 2}},
                                     {{1, -kNan, kInfinity, 2}, {1, 2}, {0, 3}},
                                     {{-kNan, kNan, -kNan, kNan}, {0, 1}, {0, 1}},
                                     {Values(4, -kInfinity), {0, 1}, {0, 1}}};
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    for (const auto& [row, largest, smallest] : rows) {
      CAPTURE(row);
      const auto indices_of = [&, &x = row](std::string_view op, const Options& options) {
        Problem problem(op, {x.size()}, DType::f32, options);
        return solve_and_check(problem.set("x", x), context).integers["indices"];
      };
      CHECK(indices_of("top_k", {{"k", largest.size()}}) == largest);
      CHECK(indices_of("top_k", {{"k", smallest.size()}, {"largest", false}}) == smallest);
      CHECK(indices_of("argmax", {}) == Integers{largest[0]});
    }
  }
}

TEST_CASE("top_k is a stable sort's head in each dtype and order", "[top-k]") {
  const std::vector<Ranking> cases = {
      {{41, 8}, {1, 2, 8}}, {{19, 37}, {3, 37}}, {{8, 2600}, {2, 5, 50}}, {{70, 21}, {1, 4}, 0}};
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    for (const Ranking& form : cases) {
      for (const DType dtype : kNarrowDTypes) {
        for (const bool largest : {true, false}) form.check(context, dtype, largest);
      }
      if (!backend.on_gpu()) form.check(context, DType::f64);
    }
  }
}

TEST_CASE("top_k tells apart the f64 that f32 cannot", "[top-k]") {
  const std::vector<Ranking> cases = {
      {{37, 3}, {1, 3}},     {{41, 13}, {1, 2}},  {{19, 37}, {1, 5}}, {{6, 2601}, {1, 50, 2601}},
      {{70, 21}, {1, 4}, 0}, {{5000, 6}, {1}, 0}, {{40, 70}, {1}},    {{1, 280000}, {1, 9}}};
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context(Specialize::never, 2);
    const Context exact = backend.context(Specialize::always);
    for (const Ranking& form : cases) {
      for (const std::int64_t k : form.ks) {
        for (const double size : {1.0, 1e300, -1e-300}) {
          Problem problem = form.make("top_k", k, DType::f64, k != 5 && k != 9);
          Random random(k);
          for (double& x : problem.at("x").values) {
            const double near = size * static_cast<double>(1 + random.below(40));
            x = random.below(900) == 0
                    ? kNan
                    : near * (1 + 0x1p-52 * static_cast<double>(random.below(9)));
          }
          solve_and_check(problem, size == 1 ? exact : context, form.place(problem));
        }
      }
    }
    CHECK(context.stats().interpreted_calls == 0);
  }
}

TEST_CASE("top_k stays within its buffers at every length", "[top-k]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context classes = backend.context(), exact = backend.context(Specialize::always);
    for (std::int64_t cols = 1; cols <= 68; ++cols) {
      const std::int64_t length = cols <= 65 ? cols : std::array{320, 513, 769}[cols - 66];
      for (const DType dtype : kNarrowDTypes) {
        const bool largest = (cols + static_cast<int>(dtype)) % 2 == 0;
        const Edge edge = cols % 3 == static_cast<int>(dtype) ? Edge::start : Edge::end;
        const Ranking form = {{17, length}, {2, length}, 1, {length + cols % 2, 1}};
        form.check(classes, dtype, largest, edge);
        form.check(exact, dtype, largest, edge);
        Ranking{{3, length}, {1, 2}, 0}.check(classes, dtype, largest, edge);
      }
    }
  }
}

TEST_CASE("the single best of a row is the first of its equals, at any length", "[top-k]") {
  FOR_EACH_CPU_BACKEND(backend) {
    const Context context = backend.context();
    for (const std::int64_t cols : {63, 64, 127, 128, 129, 191, 1000, 16385}) {
      if (backend.emulated && cols != 129) continue;
      const std::int64_t rows = cols == 129 ? 70 : cols > 1000 ? 8 : 40;
      for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f64}) {
        for (const bool largest : {true, false})
          Ranking{{rows, cols}, {1}}.check(context, dtype, largest,
                                           largest ? Edge::end : Edge::start);
      }
    }
  }
}

TEST_CASE("the single best of rows that lie side by side is the first of its equals", "[top-k]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context();
    const std::vector<Ranking> cases = {{{19, 1024 + 37}, {1}, 0},
                                        {{300, 43}, {1}, 0, {-50, 1}},
                                        {{3000, 3}, {1}, 0, {}, kFew},
                                        {{2, 9, 16}, {1}}};
    for (const Ranking& form : cases) {
      for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f64}) {
        form.check(context, dtype, true, Edge::end);
        form.check(context, dtype, false, Edge::start, true);
      }
    }
  }
}

TEST_CASE("top_k takes any k, and rows as long as a vocabulary", "[top-k]") {
  const std::vector<Ranking> cases = {{{40, 300}, {1, 8, 21, 22, 32, 33, 150, 256, 257, 300}},
                                      {{8, 1025}, {2, 3, 240, 1025}},
                                      {{8, 9001}, {1, 5, 64, 200, 513, 1024, 1025}},
                                      {{2, 20000}, {4097, 20000}, 1, {}, kAscending},
                                      {{1, 256000}, {1, 5, 50, 1000}},
                                      {{2, 140001}, {2, 7, 300}, 1, {}, kAscending}};
  FOR_EACH_BACKEND_IN(backend, fast_backends()) {
    const Context context = backend.context();
    for (const Ranking& form : cases) form.check(context);
    Ranking{{40, 1100}, {1, 3, 40}}.check(context, DType::bf16, false);
  }
}

// Each row of an odd length starts at another place in its 16 bytes.
TEST_CASE("top_k finds the best at the ends of rows of any alignment", "[top-k]") {
  FOR_EACH_BACKEND_IN(backend, fast_backends()) {
    const Context context = backend.context();
    for (const auto& [cols, k] : {std::pair(5, 5),
                                  {13, 1},
                                  {197, 1},
                                  {197, 8},
                                  {197, 14},
                                  {197, 20},
                                  {4099, 14},
                                  {9001, 50}}) {
      for (const DType dtype : {DType::bf16, DType::f32}) {
        Problem problem("top_k", {9, cols}, dtype, {{"k", k}});
        Values& x = problem.at("x").values;
        for (std::size_t i = 0; i < x.size(); ++i) {
          const int column = i % cols, inward = std::min(column, cols - 1 - column);
          x[i] = -static_cast<double>((inward + i / cols) % 8 + std::min(inward / 8, 9) * 8);
        }
        for (const Edge edge : {Edge::start, Edge::end})
          solve_and_check(problem, context, {.edge = edge});
      }
    }
    Ranking{{8, 50257}, {1, 5, 50}}.check(context, DType::bf16);
    Ranking{{8, 20001}, {2, 50, 200}}.check(context, DType::f16, false);
  }
}

TEST_CASE("top_k takes any axis and strides", "[top-k]") {
  const std::vector<Ranking> cases = {{{3, 21, 50}, {1, 2, 17}},
                                      {{5000, 19}, {1, 2, 20}, 0},
                                      {{300, 3}, {1, 40}, 0},
                                      {{9, 2, 300}, {1, 3}, 0},
                                      {{3, 5, 7, 11}, {1, 3}, 2, {1, 3, 200, 17}},
                                      {{4, 5, 33}, {1, 2, 33}, 2, {400, -70, 1}},
                                      {{20, 700}, {1, 6}, 1, {-1500, -2}},
                                      {{1, 40, 1}, {1, 40}, 1, {1, 3, 1}},
                                      {{20, 1}, {1}, 1, {3, 9}}};
  FOR_EACH_BACKEND_IN(backend, fast_backends()) {
    const Context context = backend.context();
    for (const Ranking& form : cases) {
      form.check(context, DType::f32, true, Edge::end, true);
      form.check(context, DType::f16, false, Edge::start);
    }
  }
}

TEST_CASE("top_k has 64-bit offsets, and reads a broadcast input", "[top-k]") {
  FOR_EACH_BACKEND_IN(backend, fast_backends()) {
    const Context context = backend.context();
    Problem problem("top_k", {3, 40}, DType::f16, {{"k", 2}});
    check_far_apart(problem, context, Dims{kFar, 1});
    check_far_apart(Problem("top_k", {3, 40}, DType::f16, {{"k", 2}, {"axis", 0}}), context,
                    Dims{kFar, 1});
    problem.set("x", {2}).reshape("x", {3, 600});
    const Results repeated = solve(problem, context, {.data_strides = {0, 0}});
    CHECK(repeated.integers["indices"] == Integers{0, 1, 0, 1, 0, 1});
    CHECK(repeated["values"] == Values(6, 2));
  }
}

TEST_CASE("top_k takes more rows than 65535", "[top-k]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_jit_backends())) {
    Ranking{{70000, 4}, {2}}.check(backend.context(Specialize::never, 2));
  }
}

TEST_CASE("threads share the rows of top_k, or one long row", "[top-k]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context(Specialize::automatic, 3);
    for (const Ranking& form :
         {Ranking{{1, 400000}, {1, 50, 140000}, 1, {}, kFew}, Ranking{{1, 270000}, {9}, 1, {2, 2}},
          Ranking{{8, 50, 700}, {1, 30}}}) {
      form.check(context);
    }
    for (const Pattern pattern : {kRandom, kAscending, kFew, kDescending, kMasked}) {
      const Ranking form = {{1, 400001}, {1}, 1, {}, pattern};
      form.check(context, DType::bf16, pattern % 2 == 0);
      form.check(context, DType::f64, pattern % 2 != 0);
    }
  }
}

TEST_CASE("top_k of nothing succeeds, and bad arguments write nothing", "[top-k]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    const Exec exec = {.context = &context};
    const auto none = [&](DType dtype, const Dims& shape) {
      return Tensor(static_cast<void*>(nullptr), dtype, shape, {}, backend.device);
    };
    const Array x(DType::f32, {2, 4}), values(DType::f32, {2, 5}), indices(DType::i64, {2, 5});
    top_k({x.tensor(), none(DType::f32, {2, 0}), none(DType::i64, {2, 0}), 0}, exec);
    top_k({none(DType::f32, {0, 4}), none(DType::f32, {0, 2}), none(DType::i64, {0, 2}), 2}, exec);
    top_k({none(DType::f32, {2, 0}), none(DType::f32, {2, 0}), none(DType::i64, {2, 0}), 0}, exec);
    argmax({none(DType::f32, {0, 4}), none(DType::i64, {0})}, exec);
    const auto refuses = [&](const TopKArgs& args, std::string_view start) {
      const std::string message = error_of([&] { top_k(args, exec); });
      CAPTURE(message);
      CHECK(message.starts_with(start));
    };
    refuses({x.tensor(), values.tensor(), indices.tensor(), 5}, "top_k: k: ");
    refuses({x.tensor(), values.tensor(), indices.tensor(), -1}, "top_k: k: ");
    refuses({x.tensor(), values.tensor(), indices.tensor()}, "top_k: k: ");
    refuses({x.tensor(), values.tensor(), indices.tensor(), 4}, "top_k: values: ");
    refuses({x.tensor(), x.tensor(), {}, 4}, "top_k: values: ");
    const Array first(DType::i64, {2});
    CHECK(error_of([&] {
            argmax({none(DType::f32, {2, 0}), first.tensor()}, exec);
          }).starts_with("argmax: "));
    CHECK(read_integers(indices.tensor()) == Integers(10, -1));
    CHECK(read_integers(first.tensor()) == Integers(2, -1));
  }
}

TEST_CASE("top_k gives either output alone", "[top-k]") {
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    for (const Dims& shape : {Dims{20, 8}, Dims{2, 700}}) {
      for (const char* output : {"values", "indices"})
        solve_and_check(Ranking{shape, {}}.make("top_k", 3).drop_outputs_but(output), context);
    }
  }
}

TEST_CASE("a prepared top_k takes other k, rows and strides, and allocates nothing", "[top-k]") {
  const std::vector<std::vector<Ranking>> series = {
      {{{40, 100}, {9, 1}}, {{1, 100}, {9}}},
      {{{3, 9000}, {1100, 50, 1}}, {{1, 9000}, {1100, 3}}},
      {{{20, 5000}, {2, 1}, 1, {1, 20}}, {{1, 5000}, {2}, 1, {1, 20}}, {{3, 5000}, {2}}}};
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_jit_backends())) {
    const Context context = backend.context(Specialize::automatic);
    for (const std::vector<Ranking>& forms : series) {
      const Problem problem = forms[0].make("top_k", forms[0].ks[0]);
      const Operands first(problem, forms[0].place(problem));
      const Workspace workspace(workspace_bytes_of(first.call(), {.context = &context}),
                                Edge::start);
      const PreparedOp prepared(first.call(),
                                {.context = &context, .workspace = workspace.bytes()});
      prepared();
      check_results(problem, first);
      const std::uint64_t compiles = kernels_made(context);
      for (const Ranking& form : forms) {
        for (const std::int64_t k : form.ks) {
          const Problem other = form.make("top_k", k);
          const Operands operands(other, form.place(other));
          CHECK(allocations_outside_driver([&] { prepared(operands.call()); }) == 0);
          check_results(other, operands);
        }
      }
      CHECK(workspace.surroundings_intact());
      CHECK(kernels_made(context) == compiles);
      CHECK(context.stats().interpreted_calls == 0);
      if (workspace.bytes().empty()) continue;
      const Exec cramped = {.context = &context, .workspace = workspace.bytes().first(8)};
      CHECK(error_of([&] { run(first.call(), cramped); }).starts_with("top_k: workspace: "));
    }
  }
}

TEST_CASE("top_k tells subnormals apart whatever the host's mode", "[top-k]") {
  FOR_EACH_NATIVE_BACKEND(backend) {
    const Context context = backend.context();
    const Array x(DType::f32, {2000}), first(DType::i64, {});
    Values row(2000, 0);
    row[3] = 1e-44, row[700] = 2e-44;
    write(x.tensor(), row);
    {
      const ScopedMxcsr flushing(0x9fc0);
      argmax({x.tensor(), first.tensor()}, {.context = &context});
    }
    CHECK(read_integers(first.tensor())[0] == 700);
  }
}

}  // namespace
}  // namespace rowjit::test
