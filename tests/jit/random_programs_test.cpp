// Random programs, shapes, layouts and dtypes, on every back end against the interpreter.
//
// For a long run, set TEST_RANDOM_PROGRAMS to how many, and TEST_RANDOM_SEED to the first one's
// seed. A failure prints its seed, which with a count of 1 runs it alone.
#include <cmath>
#include <cstdlib>
#include <map>
#include <sstream>

#include "base/elements.hpp"
#include "ir/error_bound.hpp"
#include "ir/interpret/interpreter.hpp"
#include "ir/text.hpp"
#include "runtime/call/by_name.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/kernels/run.hpp"
#include "tests/jit/random_formula.hpp"
#include "tests/support/backend.hpp"
#include "tests/support/cases.hpp"
#include "tests/support/sanitizer.hpp"

namespace rowjit::test {
namespace {

using ir::Reduces;
using ByParameter = std::map<int, Values>;

template <class Item>
Item any_of(Random& random, std::initializer_list<Item> items) {
  return items.begin()[random.below(std::ssize(items))];
}

/// Every trial has this output.
bool is_main_output(const ir::Parameter& parameter) {
  return parameter.name == "y" || parameter.name == "dx";
}

/// One op, with the arguments of one call.
struct Trial {
  Trial(std::uint64_t seed, Purpose purpose, DType data);

  DType precision;
  Recipe recipe;
  const ir::Op* op;
  int axis = 1;
  bool has_nan = false;
  ir::Signature dtypes;
  std::map<int, Dims> shapes;
  ByParameter inputs;

 private:
  Dims draw_shape(Random& random) const;
  Values draw_values(Random& random, int index, std::int64_t cols) const;
};

Trial::Trial(std::uint64_t seed, Purpose purpose, DType data) : precision(data) {
  Random random(seed);
  recipe.seed = random.bits();
  recipe.purpose = purpose;
  recipe.reduces = any_of(random, {Reduces::kTrailingAxes, Reduces::kOneAxis});
  recipe.flushes = random.below(4) == 0;
  recipe.steps = 1 + static_cast<int>(random.below(any_of(random, {4, 12, 30})));
  if (purpose == Purpose::kAnyNodes) {
    if (random.below(5) == 0) recipe.reduces = Reduces::kByGroup;
    recipe.limited = recipe.reduces == Reduces::kOneAxis && random.below(2) == 0;
    recipe.crowd = random.below(6) == 0 ? any_of(random, {10, 20, 40}) : 0;
    has_nan = random.below(8) == 0;
  } else {
    recipe.steps = 1 + recipe.steps % 8;  // What is made of these is far larger.
  }
  op = &random_op(recipe);

  const Tensor shaped(nullptr, DType::f32, draw_shape(random));
  runtime::Call call = runtime::usual_call(*op);
  call.tensors[0] = &shaped;
  call.axis = axis;
  runtime::Checked checked;
  find_space(call, checked);
  const bool mixed = random.below(2) == 0;
  for (int index = 0; index < call.size(); ++index) {
    const ir::Parameter& parameter = op->parameters[index];
    const bool left_out = !is_main_output(parameter) && random.below(2) == 0;
    if (parameter.is_written() && (left_out || (recipe.limited && parameter.name == "by_column")))
      continue;
    dtypes[index] = mixed ? any_of(random, {DType::f32, DType::f16, DType::bf16}) : precision;
    if (precision == DType::f64 && (index == 0 || is_main_output(parameter)))
      dtypes[index] = precision;
    if (mixed && index > 0 && parameter.precision == ir::Precision::kReal && random.below(4) == 0)
      dtypes[index] =
          any_of(random, {DType::i8, DType::u8, DType::i16, DType::i32, DType::u32, DType::i64});
    if (parameter.precision == ir::Precision::kBoolean) dtypes[index] = DType::boolean;
    if (parameter.precision == ir::Precision::kKey)
      dtypes[index] = any_of(random, {DType::i32, DType::i64});
    shapes[index] = expected_shape(call, checked, index);
    if (!parameter.is_written()) inputs[index] = draw_values(random, index, checked.cols);
  }
}

/// Axis 1 is along the row, or for groups the channels. Most shapes have a few thousand elements.
Dims Trial::draw_shape(Random& random) const {
  const bool is_huge = random.below(100) == 0 && recipe.steps < 8 && recipe.crowd == 0;
  const std::int64_t cols =
      is_huge ? 140'000 + random.below(100)
              : 1 + random.below(any_of(random, {4, 16, 40, 130, 300, 1100, 2200, 9000}));
  const std::int64_t most =
      std::clamp<std::int64_t>(any_of(random, {3000, 3000, 20'000}) / cols, 2, 200);
  const std::int64_t rows = 1 + random.below(most),
                     inner = 1 + random.below(std::min<std::int64_t>(rows, 40));
  if (recipe.reduces == Reduces::kByGroup) {
    const std::int64_t channels = 2 * (1 + inner / 2);
    return {1 + rows / channels, channels, cols};
  }
  if (random.below(2) == 0) return {rows, cols};
  if (recipe.reduces == Reduces::kOneAxis) return {rows / inner, cols, inner};
  return {rows, 1 + cols / 3, 3};
}

Values Trial::draw_values(Random& random, int index, std::int64_t cols) const {
  Values values(element_count(shapes.at(index)));
  const DType dtype = *dtypes[index];
  // Coarse values make ties. A start unlike the rest of a row makes a first guess at its mean bad.
  const bool coarse = random.below(4) == 0, offset = index == 0 && random.below(2) == 0;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (dtype == DType::boolean) {
      values[i] = any_of(random, {0, 1, 1, 255});
    } else if (is_integer(dtype) && op->parameters[index].precision == ir::Precision::kReal) {
      values[i] = round_to(dtype, random.uniform(-3, 3));
    } else if (is_integer(dtype)) {
      values[i] = static_cast<double>(random.below(cols + 3) - 1);
    } else {
      const double value = random.uniform(-1, 1) + (offset && i % (3 * cols) < 64 ? 3 : 0);
      values[i] = round_to(dtype, coarse ? std::round(4 * value) / 4 : value);
    }
  }
  if (has_nan && index == 0) values[random.below(std::ssize(values))] = kNan;
  return values;
}

/// Dense, padded, with the axes in another order, with gaps, or with one axis backwards.
Dims strides_for(const Dims& shape, std::uint64_t style) {
  Random random(style);
  const std::int64_t kind = random.below(7);
  Dims strides = shape;
  std::int64_t stride = kind == 3 ? 2 : 1;
  const int rank = shape.size(), turn = kind >= 5 ? static_cast<int>(kind) - 4 : 0;
  for (int i = rank - 1; i >= 0; --i) {
    const int axis = (i + turn) % rank;
    strides[axis] = kind == 4 && axis == 0 ? -stride : stride;
    stride = stride * shape[axis] + (kind == 2 ? 3 : 0);
  }
  return strides;
}

/// A trial's tensors in memory. The seed picks their strides, and whether y takes the place of x.
class Placed {
 public:
  /// `exact`: the outputs are f64.
  Placed(const Trial& trial, std::uint64_t seed, bool exact)
      : call(runtime::usual_call(*trial.op)) {
    call.axis = trial.axis;
    Random random(seed);
    const bool alike = random.below(4) != 0, in_place = random.below(3) == 0 && !exact;
    const std::uint64_t style = random.bits();
    for (const auto& [index, shape] : trial.shapes) {
      const ir::Parameter& parameter = trial.op->parameters[index];
      const DType dtype = exact && parameter.is_written() ? DType::f64 : *trial.dtypes[index];
      const Dims strides = exact || (alike && parameter.axes != ir::kPerElement)
                               ? Dims()
                               : strides_for(shape, alike ? style : random.bits());
      const Edge edge = any_of(random, {Edge::start, Edge::end});
      const Array& array = arrays_.try_emplace(index, dtype, shape, strides, edge).first->second;
      const bool replaces = in_place && is_main_output(parameter) && dtype == trial.dtypes[0];
      call.tensors[index] = replaces ? call.tensors[0] : &array.tensor();
      if (parameter.is_written()) {
        outputs_.push_back(index);
      } else if (const Values& values = trial.inputs.at(index); is_integer(dtype)) {
        write_integers(array.tensor(), Integers(values.begin(), values.end()));
      } else {
        write(array.tensor(), values);
      }
    }
  }

  [[nodiscard]] ByParameter results() const {
    ByParameter all;
    for (const int index : outputs_) all[index] = read(*call.tensors[index]);
    return all;
  }
  [[nodiscard]] bool intact() const {
    return std::ranges::all_of(arrays_, [](const auto& pair) { return pair.second.gaps_intact(); });
  }
  [[nodiscard]] std::string describe() const {
    std::string text = "shape " + to_string(call.data().shape()) + ", strides";
    for (const auto& [index, array] : arrays_)
      text += " " + to_string(call.tensors[index]->strides());
    return text;
  }

  runtime::Call call;

 private:
  std::map<int, Array> arrays_;
  std::vector<int> outputs_;
};

/// What the interpreter gives in f64, and how far from that a kernel may be.
struct Expected {
  explicit Expected(const Trial& trial) {
    const ScopedDevice on_the_cpu({});
    const Placed placed(trial, 0, true);
    const ir::Binding binding = bind(placed.call, check(placed.call));
    const ir::Program program = build_program(*trial.op, signature_of(placed.call));
    ir::interpret(program, binding);
    bounds = values = placed.results();
    if (trial.recipe.purpose == Purpose::kIdentities) {
      for (const auto& [index, misses] : values) CHECK(misses == Values(misses.size(), 0));
      return;
    }
    ir::interpret(error_bound(program, ir::Bound::kDistance, trial.precision), binding);
    bounds = placed.results();
  }

  ByParameter values, bounds;
};

/// Counts the results whose bound is tight enough to show a wrong one.
struct Coverage {
  std::int64_t outputs = 0;
  double tight = 0;  ///< The sum of each output's share.

  void add(const Expected& expected) {
    for (const auto& [index, values] : expected.values) {
      std::int64_t count = 0;
      for (std::size_t i = 0; i < values.size(); ++i) {
        count += std::isnan(values[i]) ||
                 expected.bounds.at(index)[i] < 1e-3 * std::max(1.0, std::abs(values[i]));
      }
      tight += static_cast<double>(count) / static_cast<double>(values.size());
      ++outputs;
    }
  }
};

/// A result must be the rounding of some number within the bound.
std::string compare(const Values& actual, const Values& exact, const Values& bounds, DType dtype) {
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const bool right =
        !std::isfinite(exact[i])
            ? same_bits(actual[i], exact[i])
            : !std::isfinite(bounds[i]) || (actual[i] >= round_to(dtype, exact[i] - bounds[i]) &&
                                            actual[i] <= round_to(dtype, exact[i] + bounds[i]));
    if (right) continue;
    std::ostringstream text;
    text.precision(9);
    text << "at " << i << ": " << actual[i] << " for " << exact[i] << " +- " << bounds[i];
    return text.str();
  }
  return "";
}

ByParameter run_and_compare(const Trial& trial, const Expected& expected, std::uint64_t seed,
                            const Context& context) {
  const Placed placed(trial, seed, false);
  CAPTURE(placed.describe());
  runtime::run(placed.call, {.context = &context});
  ByParameter results = placed.results();
  for (const auto& [index, values] : results) {
    CAPTURE(trial.op->parameters[index].name);
    CHECK(compare(values, expected.values.at(index), expected.bounds.at(index),
                  *trial.dtypes[index]) == "");
  }
  CHECK(placed.intact());
  return results;
}

void run_trial(std::uint64_t seed, Purpose purpose, const std::vector<Backend>& backends,
               Coverage& coverage) {
  CAPTURE(seed);
  const Trial trial(seed, purpose,
                    seed % 5 == 4 && !backends[0].on_gpu() ? DType::f64 : DType::f32);
  const Expected expected(trial);
  coverage.add(expected);
  INFO(print(build_program(*trial.op, trial.dtypes)));
  for (const Backend& backend : backends) {
    CAPTURE(backend.name());
    const ScopedDevice device(backend.device);
    const bool exact_on_gpu = backend.on_gpu() && seed % 4 == 0;
    const Context first = backend.context(exact_on_gpu ? Specialize::always : Specialize::never);
    const ByParameter results = run_and_compare(trial, expected, 2 * seed, first);
    CHECK(first.stats().interpreted_calls == 0);
    if (backend.on_gpu()) continue;
    // On the CPU, other strides, an exact kernel and more threads change no bit.
    const Context second = backend.context(Specialize::always, backend.emulated ? 1 : 2);
    for (const auto& [index, values] : run_and_compare(trial, expected, 2 * seed + 1, second)) {
      CAPTURE(trial.op->parameters[index].name);
      CHECK(compare_bits(values, results.at(index)) == "");
    }
  }
}

void run_trials(Purpose purpose, const std::vector<Backend>& backends, std::uint64_t usual_count) {
  const auto setting = [](const char* name, std::uint64_t usual) {
    const char* const text = std::getenv(name);
    return text == nullptr ? usual : std::stoull(text);
  };
  const std::uint64_t first = setting("TEST_RANDOM_SEED", 0);
  const std::uint64_t count = setting("TEST_RANDOM_PROGRAMS", usual_count);
  Coverage coverage;
  std::uint64_t refused = 0;
  CAPTURE(purpose);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    INFO("seed " << seed);
    try {
      run_trial(seed, purpose, backends, coverage);
    } catch (const Error& error) {
      // A few are past a stated limit of the compiler.
      if (!contains(error.what(), "a stage of more than")) FAIL_CHECK(error.what());
      ++refused;
    }
  }
  CHECK(refused <= 1 + count / 20);
  if (count >= 50) CHECK(coverage.tight > 0.9 * static_cast<double>(coverage.outputs));
}

void run_on_the_cpu(Purpose purpose, std::uint64_t count) {
  run_trials(purpose, native_jit_backends(), is_short_run() ? count * 3 / 10 : count);
  std::vector<Backend> emulated = cpu_jit_backends();
  std::erase_if(emulated, [](const Backend& backend) { return !backend.emulated; });
  if (!emulated.empty()) run_trials(purpose, emulated, count / 10);
}

}  // namespace

TEST_CASE("Random programs agree with the interpreter on the CPU", "[random]") {
  run_on_the_cpu(Purpose::kAnyNodes, 200);
}

TEST_CASE("Random values equal their own reductions in any stage", "[random]") {
  run_on_the_cpu(Purpose::kIdentities, 100);
}

TEST_CASE("Gradients of random programs agree with the interpreter", "[random]") {
  run_on_the_cpu(Purpose::kGradient, 100);
}

TEST_CASE("Random programs agree with the interpreter on a GPU", "[formulas][random]") {
  ON_THE_GPU(backend) {
    run_trials(Purpose::kAnyNodes, {backend}, 6);
    run_trials(Purpose::kIdentities, {backend}, 2);
    run_trials(Purpose::kGradient, {backend}, 2);
  }
}

}  // namespace rowjit::test
