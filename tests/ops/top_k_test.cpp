// top_k and argmax, against a stable sort of each row.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <rowjit/rowjit.hpp>

#include "runtime/cuda/tooling.hpp"
#include "tests/support/allocations.hpp"
#include "tests/support/array.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/check.hpp"
#include "tests/support/mxcsr.hpp"
#include "tests/support/random.hpp"

namespace rowjit::test {
namespace {

constexpr std::array kDtypes = {DType::f32, DType::f16, DType::bf16};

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

struct Case {
  Dims shape;
  Integers ks;
  int axis = 1;
  Dims strides = {};
  int first_pattern = 0;  ///< Each row takes the next.
};

/// An input, and the order of each of its rows.
class Sample {
 public:
  Sample(const Case& form, DType dtype, bool largest, Edge edge = Edge::end)
      : form_(form), largest_(largest), x_(dtype, form.shape, form.strides, edge) {
    for (int axis = form.axis + 1; axis < form.shape.size(); ++axis) inner_ *= form.shape[axis];
    values_.resize(element_count(form.shape));
    Random random(values_.size());
    for (std::int64_t row = 0; row < rows(); ++row) {
      std::vector<Entry>& order = orders_.emplace_back(cols());
      for (std::int64_t column = 0; column < cols(); ++column) {
        const double value = round_to(dtype, element(form.first_pattern + row, column, random));
        values_[at(row, column, cols())] = value;
        order[column] = {value, column};
      }
      std::stable_sort(order.data(), order.data() + cols(), largest ? is_above : is_below);
    }
    write(x_.tensor(), values_);
  }

  [[nodiscard]] TopKArgs args(std::int64_t k, const Array& values, const Array& indices) const {
    return {x_.tensor(), values.tensor(), indices.tensor(), k, form_.axis, largest_};
  }

  /// With `spaced`, its axes are in reverse order in memory, and it has gaps.
  [[nodiscard]] Array output(std::int64_t k, bool of_indices, bool spaced = false) const {
    Dims shape = form_.shape, strides = shape;
    shape[form_.axis] = k;
    for (std::int64_t axis = 0, stride = 2; axis < shape.size(); stride *= shape[axis++])
      strides[axis] = stride;
    return {of_indices ? DType::i64 : x_.tensor().dtype(), shape, spaced ? strides : Dims()};
  }

  void expect(std::int64_t k, const Array* values, const Array* indices) const {
    Values best(rows() * k);
    Integers columns(rows() * k);
    for (std::int64_t row = 0; row < rows(); ++row) {
      for (std::int64_t rank = 0; rank < k; ++rank) {
        best[at(row, rank, k)] = orders_[row][rank].value;
        columns[at(row, rank, k)] = orders_[row][rank].column;
      }
    }
    INFO(name_of(x_.tensor().dtype())
         << to_string(form_.shape) << " with strides " << to_string(x_.tensor().strides())
         << ", axis " << form_.axis << ", k " << k << ", largest " << largest_);
    if (indices != nullptr) {
      const Integers found = read_integers(indices->tensor());
      const auto first_wrong = std::ranges::mismatch(found, columns).in1 - found.begin();
      REQUIRE(first_wrong == std::ssize(found));
      REQUIRE(indices->gaps_intact());
    }
    REQUIRE(
        (values == nullptr || (same_bits(read(values->tensor()), best) && values->gaps_intact())));
  }

  void check(const Context& context, bool spaced = false) const {
    for (const std::int64_t k : form_.ks) {
      if (k > cols()) continue;
      const Array values = output(k, false, spaced), indices = output(k, true, spaced);
      top_k(args(k, values, indices), {.context = &context});
      expect(k, &values, &indices);
    }
    // A GPU would compile a kernel for each dtype.
    if (!largest_ || (is_gpu(current_device()) && x_.tensor().dtype() != DType::f32)) return;
    const Array indices = output(1, true, spaced);
    argmax({x_.tensor(), indices.tensor(), form_.axis}, {.context = &context});
    expect(1, nullptr, &indices);
  }

 private:
  struct Entry {
    double value;
    std::int64_t column;
  };
  static bool is_above(const Entry& a, const Entry& b) {
    return std::isnan(a.value) ? !std::isnan(b.value) : a.value > b.value;
  }
  static bool is_below(const Entry& a, const Entry& b) { return is_above(b, a); }

  [[nodiscard]] std::int64_t cols() const { return form_.shape[form_.axis]; }
  [[nodiscard]] std::int64_t rows() const { return std::ssize(values_) / cols(); }
  [[nodiscard]] std::int64_t at(std::int64_t row, std::int64_t column, std::int64_t length) const {
    return (row / inner_ * length + column) * inner_ + row % inner_;
  }

  Case form_;
  bool largest_;
  Array x_;
  std::int64_t inner_ = 1;
  Values values_;
  std::vector<std::vector<Entry>> orders_;
};

std::vector<Backend> fast_backends() { return with_gpu(native_backends()); }

TEST_CASE("top_k puts NaN first, and of equal values the first", "[top-k]") {
  struct Row {
    Values x;
    Integers largest, smallest;
  };
  const std::vector<Row> rows = {{Values(8, 0), {0, 1, 2}, {0, 1, 2}},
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
      const Array x(DType::f32, {std::ssize(row)}), first(DType::i64, {});
      write(x.tensor(), row);
      for (const Integers* expected : {&largest, &smallest}) {
        const std::int64_t k = std::ssize(*expected);
        const Array values(DType::f32, {k}), indices(DType::i64, {k});
        top_k({x.tensor(), values.tensor(), indices.tensor(), k, -1, expected == &largest},
              {.context = &context});
        CHECK(read_integers(indices.tensor()) == *expected);
        CHECK(same_bits(read(values.tensor())[0], row[expected->front()]));
      }
      argmax({.x = x.tensor(), .indices = first.tensor()}, {.context = &context});
      CHECK(read_integers(first.tensor())[0] == largest[0]);
      CHECK(same_bits(read(x.tensor()), row));
    }
  }
}

TEST_CASE("top_k is a stable sort's head in each dtype and order", "[top-k]") {
  const std::vector<Case> cases = {
      {{41, 8}, {1, 2, 8}}, {{19, 37}, {3, 37}}, {{8, 2600}, {2, 5, 50}}, {{70, 21}, {1, 4}, 0}};
  FOR_EACH_BACKEND(backend) {
    const Context context = backend.context();
    for (const Case& form : cases) {
      for (const DType dtype : kDtypes) {
        for (const bool largest : {true, false}) Sample(form, dtype, largest).check(context);
      }
      if (!backend.on_gpu()) Sample(form, DType::f64, true).check(context);
    }
  }
}

TEST_CASE("top_k stays within its buffers at every length", "[top-k]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context classes = backend.context(), exact = backend.context(Specialize::always);
    for (std::int64_t cols = 1; cols <= 68; ++cols) {
      const std::int64_t length = cols <= 65 ? cols : std::array{320, 513, 769}[cols - 66];
      for (const DType dtype : kDtypes) {
        const bool largest = (cols + static_cast<int>(dtype)) % 2 == 0;
        const Edge edge = cols % 3 == static_cast<int>(dtype) ? Edge::start : Edge::end;
        const Sample sample({{17, length}, {2, length}, 1, {length + cols % 2, 1}}, dtype, largest,
                            edge);
        sample.check(classes);
        sample.check(exact);
        Sample({{3, length}, {1, 2}, 0}, dtype, largest, edge).check(classes);
      }
    }
  }
}

TEST_CASE("top_k takes any k, and rows as long as a vocabulary", "[top-k]") {
  const std::vector<Case> cases = {{{40, 300}, {1, 8, 21, 22, 32, 33, 150, 256, 257, 300}},
                                   {{8, 1025}, {2, 3, 240, 1025}},
                                   {{8, 9001}, {1, 5, 64, 200, 513, 1024, 1025}},
                                   {{2, 20000}, {4097, 20000}, 1, {}, kAscending},
                                   {{1, 256000}, {1, 5, 50, 1000}},
                                   {{2, 140001}, {2, 7, 300}, 1, {}, kAscending}};
  FOR_EACH_BACKEND_IN(backend, fast_backends()) {
    const Context context = backend.context();
    for (const Case& form : cases) Sample(form, DType::f32, true).check(context);
    Sample({{40, 1100}, {1, 3, 40}}, DType::bf16, false).check(context);
  }
}

TEST_CASE("top_k takes any axis and strides", "[top-k]") {
  const std::vector<Case> cases = {{{3, 21, 50}, {1, 2, 17}},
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
    for (const Case& form : cases) {
      Sample(form, DType::f32, true).check(context, true);
      Sample(form, DType::f16, false, Edge::start).check(context);
    }
  }
}

TEST_CASE("top_k has 64-bit offsets, and reads a broadcast input", "[top-k]") {
  FOR_EACH_BACKEND_IN(backend, fast_backends()) {
    const Context context = backend.context();
    constexpr std::int64_t kFar = std::int64_t{1} << 31;
    if (backend.on_gpu() && !gpu_has_room(5 * kFar)) continue;
    constexpr std::size_t kBytes = 4 * kFar + 80;
    const std::shared_ptr<void> memory =
        backend.on_gpu()
            ? runtime::gpu_allocate(0, kBytes)
            : std::shared_ptr<void>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                                    [](void* mapping) { munmap(mapping, kBytes); });
    REQUIRE(memory.get() != MAP_FAILED);
    auto* const start = static_cast<std::byte*>(memory.get());
    const Tensor far(start, DType::f16, {3, 40}, {kFar, 1}, backend.device);
    const Array indices(DType::i64, {3, 2});
    for (int row = 0; row < 3; ++row) {
      Values values(40, 0);
      values[30 + row] = 2 + row;
      write(Tensor(start + 2 * kFar * row, DType::f16, {40}, {}, backend.device), values);
    }
    const Array values(DType::f16, {3, 2}), across(DType::i64, {2, 40}), tops(DType::f16, {2, 40});
    top_k({far, values.tensor(), indices.tensor(), 2}, {.context = &context});
    CHECK(read_integers(indices.tensor()) == Integers{30, 0, 31, 0, 32, 0});
    top_k({far, tops.tensor(), across.tensor(), 2, 0}, {.context = &context});
    CHECK(read_integers(across.tensor())[32] == 2);
    CHECK(read(tops.tensor())[32] == 4);
    const Tensor repeated(start + 60, DType::f16, {3, 600}, {0, 0}, backend.device);
    top_k({repeated, values.tensor(), indices.tensor(), 2}, {.context = &context});
    CHECK(read_integers(indices.tensor()) == Integers{0, 1, 0, 1, 0, 1});
    CHECK(read(values.tensor()) == Values(6, 2));
  }
}

TEST_CASE("top_k takes more rows than 65535", "[top-k]") {
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_jit_backends())) {
    Sample({{70000, 4}, {2}}, DType::f32, true).check(backend.context(Specialize::never, 2));
  }
}

TEST_CASE("threads share the rows of top_k, or one long row", "[top-k]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Context context = backend.context(Specialize::automatic, 3);
    for (const Case& form : {Case{{1, 400000}, {1, 50, 140000}, 1, {}, kFew},
                             Case{{1, 270000}, {9}, 1, {2, 2}}, Case{{8, 50, 700}, {1, 30}}}) {
      Sample(form, DType::f32, true).check(context);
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
      const Sample sample({shape, {}}, DType::f32, true);
      const Array values = sample.output(3, false), indices = sample.output(3, true);
      for (Tensor TopKArgs::* left_out : {&TopKArgs::values, &TopKArgs::indices}) {
        TopKArgs args = sample.args(3, values, indices);
        args.*left_out = {};
        top_k(args, {.context = &context});
      }
      sample.expect(3, &values, &indices);
    }
  }
}

TEST_CASE("a prepared top_k takes other k, rows and strides, and allocates nothing", "[top-k]") {
  const std::vector<std::vector<Case>> families = {
      {{{40, 100}, {9, 1}}, {{1, 100}, {9}}},
      {{{3, 9000}, {1100, 50, 1}}, {{1, 9000}, {1100, 3}}},
      {{{20, 5000}, {2, 1}, 1, {1, 20}}, {{1, 5000}, {2}, 1, {1, 20}}, {{3, 5000}, {2}}}};
  FOR_EACH_BACKEND_IN(backend, with_gpu(native_jit_backends())) {
    const Context context = backend.context(Specialize::automatic);
    for (const std::vector<Case>& family : families) {
      const Sample first(family[0], DType::f32, true);
      const std::int64_t most = family[0].ks[0];
      const Array first_values = first.output(most, false),
                  first_indices = first.output(most, true);
      const TopKArgs args = first.args(most, first_values, first_indices);
      const auto bytes = static_cast<std::int64_t>(workspace_bytes(args, {.context = &context}));
      const Array memory(DType::boolean, {std::max<std::int64_t>(bytes, 1)}, {}, Edge::start, 1);
      const std::span workspace(static_cast<std::byte*>(memory.tensor().data()), bytes);
      const Prepared<TopKArgs> prepared =
          prepare(args, {.context = &context, .workspace = workspace});
      prepared();
      first.expect(most, &first_values, &first_indices);
      const Stats before = context.stats();
      for (const Case& form : family) {
        const Sample sample(form, DType::f32, true);
        for (const std::int64_t k : form.ks) {
          const Array values = sample.output(k, false), indices = sample.output(k, true);
          const TopKArgs other = sample.args(k, values, indices);
          CHECK(allocations_outside_driver([&] { prepared(other); }) == 0);
          sample.expect(k, &values, &indices);
        }
      }
      CHECK(memory.gaps_intact());
      CHECK(kernels_made(context) == before.compiles + before.disk_hits);
      CHECK(context.stats().interpreted_calls == 0);
      if (bytes == 0) continue;
      const Exec cramped = {.context = &context, .workspace = workspace.first(8)};
      CHECK(error_of([&] { top_k(args, cramped); }).starts_with("top_k: workspace: "));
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
