#include "tests/support/family_check.hpp"

#include <algorithm>
#include <cmath>

#include "tests/support/random.hpp"

namespace rowjit::test {
namespace {

Dims strides_of(const FamilyOperand& operand, const FamilyPlacement& placement) {
  if (placement.strides.contains(operand.name)) return placement.strides.at(operand.name);
  const Order order = placement.order;
  const int rank = operand.shape.size();
  if (rank == 0 || (operand.span != Span::element && order != Order::scattered)) return {};
  Dims strides = operand.shape;
  std::int64_t step = order == Order::scattered ? 2 : 1;
  for (int turn = 0; turn < rank; ++turn) {
    int axis = order == Order::transposed ? turn : rank - 1 - turn;
    if (order == Order::channels_last && axis > 0) axis = turn == 0 ? 1 : axis + 1;
    strides[axis] = step;
    step *= std::max<std::int64_t>(operand.shape[axis], 1);
    if (order == Order::scattered || (order == Order::gapped && turn == 0)) step += 3;
  }
  if (order == Order::scattered) strides[0] = -strides[0];
  return strides;
}

Values read_any(const Tensor& tensor) {
  if (tensor.dtype() <= DType::f64) return read(tensor);
  const Integers integers = read_integers(tensor);
  return {integers.begin(), integers.end()};
}

std::string describe(const FamilyProblem& problem, const Context& context,
                     const FamilyPlacement& placement) {
  const std::array orders = {"dense", "gapped", "transposed", "channels last", "scattered"};
  return problem.describe() + "\n" + orders.at(static_cast<std::size_t>(placement.order)) +
         ", in place " + std::to_string(placement.in_place) + ", shift " +
         std::to_string(placement.shift) +
         (context.config().specialize == Specialize::always ? ", exact, threads " : ", threads ") +
         std::to_string(context.config().num_threads);
}

void check_words(const FamilyProblem& problem, const std::string& message,
                 const std::vector<std::string>& words) {
  INFO(message);
  CHECK(message.starts_with(std::string(problem.op) + ": "));
  for (const std::string& word : words) {
    INFO(word);
    CHECK(contains(message, word));
  }
}

}  // namespace

FamilyOperands::FamilyOperands(const FamilyProblem& problem, const FamilyPlacement& placement)
    : call{.op = problem.op, .options = problem.options} {
  std::vector<const FamilyOperand*> replaceable;
  for (const FamilyOperand& operand : problem.operands) {
    const bool is_full = operand.span == Span::element && operand.dtype <= DType::f64 &&
                         operand.shape == problem.operands.front().shape;
    if (operand.is_output) outputs_.push_back(operand.name);
    if (is_full && !operand.is_output) replaceable.push_back(&operand);
    if (is_full && operand.is_output && placement.in_place > 0) {
      const FamilyOperand& input =
          *replaceable[(placement.in_place + outputs_.size() - 2) % replaceable.size()];
      if (size_of(input.dtype) == size_of(operand.dtype)) {
        const Tensor& view = call.tensors[input.name];
        call.tensors[operand.name] =
            Tensor(view.data(), operand.dtype, view.shape(), view.strides(), view.device());
        replaced_.push_back(input.name);
        continue;
      }
    }
    const Tensor& view =
        arrays_
            .try_emplace(operand.name, operand.dtype, operand.shape, strides_of(operand, placement),
                         placement.edge, placement.shift)
            .first->second.tensor();
    call.tensors[operand.name] = operand.is_output
                                     ? view
                                     : Tensor(static_cast<const void*>(view.data()), view.dtype(),
                                              view.shape(), view.strides(), view.device());
  }
  load(problem);
}

void FamilyOperands::load(const FamilyProblem& problem) const {
  for (const FamilyOperand& operand : problem.operands) {
    if (operand.is_output) continue;
    const Tensor& tensor = arrays_.at(operand.name).tensor();
    if (operand.dtype <= DType::f64) {
      write(tensor, operand.values);
    } else {
      write_integers(tensor, Integers(operand.values.begin(), operand.values.end()));
    }
  }
}

FamilyResults FamilyOperands::results() const {
  FamilyResults results;
  for (const std::string_view name : outputs_) results[name] = read_any(call.tensors.at(name));
  return results;
}

std::string FamilyOperands::damage(const FamilyProblem& problem, bool failed) const {
  for (const auto& [name, array] : arrays_) {
    if (!array.gaps_intact()) return "a write fell beside the elements of " + std::string(name);
    if (problem.at(name).is_output || (!failed && std::ranges::count(replaced_, name) > 0))
      continue;
    if (!same_bits(read_any(array.tensor()), problem.input(name)))
      return "the input " + std::string(name) + " changed";
  }
  return {};
}

bool FamilyOperands::outputs_are(double of_floats, double of_others) const {
  for (const auto& [name, values] : results()) {
    if (!arrays_.contains(name)) continue;
    const double wanted = call.tensors.at(name).dtype() <= DType::f64 ? of_floats : of_others;
    if (!same_bits(values, Values(values.size(), wanted))) return false;
  }
  return true;
}

void FamilyOperands::fill_outputs_with_ones() const {
  for (const std::string_view name : outputs_) {
    if (!arrays_.contains(name)) continue;
    const Tensor& tensor = call.tensors.at(name);
    const std::int64_t size = element_count(tensor.shape());
    tensor.dtype() <= DType::f64 ? write(tensor, Values(size, 1))
                                 : write_integers(tensor, Integers(size, 1));
  }
}

FamilyResults solve(const FamilyProblem& problem, const Context& context,
                    const FamilyPlacement& placement) {
  const FamilyOperands operands(problem, placement);
  INFO(describe(problem, context, placement));
  const bool on_gpu = is_gpu(current_device());
  const std::uint64_t interpreted_before = context.stats().interpreted_calls;
  REQUIRE_NOTHROW(run(operands.call, {.context = &context}));
  if (on_gpu) REQUIRE_NOTHROW(check());
  if ((on_gpu || context.isa() != Isa::portable) && problem.data().dtype != DType::f64 &&
      !problem.data().values.empty()) {
    REQUIRE(context.stats().interpreted_calls == interpreted_before);
  }
  REQUIRE_NO_DIFFERENCE(operands.damage(problem));
  return operands.results();
}

FamilyResults solve_and_check(const FamilyProblem& problem, const Context& context,
                              const FamilyPlacement& placement) {
  FamilyResults results = solve(problem, context, placement);
  INFO(describe(problem, context, placement));
  REQUIRE_NO_DIFFERENCE(compare_with_formula(problem, results));
  return results;
}

void check_same_bits(const FamilyProblem& problem, const FamilyResults& expected,
                     const Context& context, const FamilyPlacement& placement) {
  const FamilyResults results = solve(problem, context, placement);
  INFO(describe(problem, context, placement));
  REQUIRE_NO_DIFFERENCE(compare_bits(results, expected));
}

FamilyResults solve_every_way(const FamilyProblem& problem, const Backend& backend) {
  const Context context = backend.context();
  FamilyResults results = solve_and_check(problem, context);
  check_same_bits(problem, results, context, {.in_place = 1, .edge = Edge::start, .shift = 1});
  if (backend.on_gpu()) return results;
  // On the emulator the other ways take turns, by a number that the problem alone decides.
  Random random(problem.data().values.size() + (problem.op.size() << 32));
  std::int64_t turn = random.below(3);
  const auto is_tried = [&] { return !backend.emulated || in_sample(turn++, 3); };
  if (is_tried())
    check_same_bits(problem, results, context, {.order = Order::scattered, .in_place = 2});
  if (!backend.compiles()) return results;
  if (is_tried()) {
    check_same_bits(problem, results, backend.context(Specialize::always),
                    {.order = Order::gapped, .in_place = 3, .edge = Edge::start});
  }
  const Order across = problem.data().shape.size() == 2 ? Order::transposed : Order::channels_last;
  if (is_tried() || problem.is("group"))
    check_same_bits(problem, results, context, {.order = across});
  return results;
}

void check_values(const FamilyProblem& problem, const Backend& backend,
                  const std::vector<Expected>& expected) {
  const FamilyResults results = solve_every_way(problem, backend);
  for (const auto& [name, values, tolerance] : expected) {
    INFO(problem.describe() << '\n' << name);
    REQUIRE_NO_DIFFERENCE(compare_near(results.at(name), values, tolerance));
  }
}

void check_refused(const FamilyProblem& problem, const Backend& backend,
                   const std::vector<std::string>& words) {
  INFO(problem.describe());
  const Context context = backend.context();
  const FamilyOperands operands(problem);
  const std::string message = error_of([&] { run(operands.call, {.context = &context}); });
  check_words(problem, message, words);
  CHECK(error_of([&] { prepare_op(operands.call, {.context = &context}); }) == message);
  CHECK(operands.unwritten());
}

void check_bad_data(const FamilyProblem& problem, const Context& context,
                    const std::vector<std::string>& words, Order order) {
  const bool on_gpu = is_gpu(current_device());
  for (const int in_place : {1, 0}) {
    const FamilyPlacement placement = {.order = order, .in_place = in_place};
    INFO(describe(problem, context, placement));
    const FamilyOperands operands(problem, placement);
    operands.fill_outputs_with_ones();
    const auto call = [&] { run(operands.call, {.context = &context}); };
    if (on_gpu) REQUIRE_NOTHROW(call());
    check_words(problem, error_of([&] { on_gpu ? check() : call(); }, ErrorCode::invalid_data),
                words);
    REQUIRE_NO_DIFFERENCE(operands.damage(problem, true));
    if (!on_gpu) return;
    REQUIRE(operands.outputs_are(kNan, 0));
  }
}

}  // namespace rowjit::test
